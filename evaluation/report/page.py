"""The report as one page that needs no other file."""

from collections.abc import Sequence

from jinja2 import Environment, PackageLoader

from evaluation.charts import chart_style, data_uri
from evaluation.report.comparisons import Comparison, severity_of
from evaluation.report.conclusion import Conclusion
from evaluation.report.formats import grid
from evaluation.report.plots import figures
from evaluation.report.tables import Table


def page(conclusion: Conclusion, compared: Sequence[Comparison], tables: Sequence[Table]) -> str:
    with chart_style():
        pictures = [(chart.get_suptitle(), data_uri(chart)) for chart in figures(compared)]
    templates = Environment(loader=PackageLoader("evaluation.report", ""), autoescape=True)
    return templates.get_template("page.html").render(
        conclusion=conclusion,
        setups={c.label: (c.results, severity_of(c.results)) for c in compared}.values(),
        tables=[
            (table, grid(table))
            for table in sorted(tables, key=lambda t: not t.name.startswith(("summary", "labels")))
        ],
        pictures=pictures,
    )
