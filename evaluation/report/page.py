"""The report as one page that needs no other file."""

import base64
from collections.abc import Sequence
from io import BytesIO

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from evaluation.charts import chart_style
from evaluation.report.comparisons import Comparison, severity_of
from evaluation.report.conclusion import Conclusion
from evaluation.report.formats import grid
from evaluation.report.plots import figures
from evaluation.report.tables import Table


def page(conclusion: Conclusion, compared: Sequence[Comparison], tables: Sequence[Table]) -> str:
    with chart_style():
        pictures = [(chart.get_suptitle(), _data_uri(chart)) for chart in figures(compared)]
    templates = Environment(loader=PackageLoader("evaluation.report", ""), autoescape=True)
    return templates.get_template("page.html").render(
        conclusion=conclusion,
        setups={c.label: (c.results, severity_of(c.results)) for c in compared}.values(),
        tables=[
            (table, grid(table))
            for table in sorted(tables, key=lambda t: not t.name.startswith("summary"))
        ],
        pictures=pictures,
    )


def _data_uri(chart: Figure) -> str:
    svg = BytesIO()
    chart.savefig(svg, format="svg", bbox_inches="tight")
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
