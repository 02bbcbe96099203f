"""The replay from start to end: plan the runs, score each, and report."""

import argparse
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from rich.console import Console
from rich.progress import Progress

from evaluation.benchmarks import BENCHMARKS
from evaluation.client import Client
from evaluation.play import play
from evaluation.replay.arguments import parse_arguments
from evaluation.replay.bookmark import Bookmark
from evaluation.replay.overlays import save_overlays
from evaluation.replay.plan import Planned, plan
from evaluation.replay.scorecard import Scorecard
from evaluation.report import report
from evaluation.report.severity import without_clean_severity
from evaluation.results import Run, write_results
from evaluation.scoring import scorer_for
from m2a.cli import errors_as_one_line, plain_console
from m2a.data.archives import unpacking


@errors_as_one_line()
def main() -> None:
    options = parse_arguments()
    client = Client(options.url)
    with unpacking(options.data) if options.data else nullcontext() as options.data:
        _replay(options, client, plain_console())


def _replay(options: argparse.Namespace, client: Client, console: Console) -> None:
    runs, reading = plan(options, client, console)
    description: dict[str, Any] = {
        **{key: getattr(options, key) for key in ("benchmark", "protocol", "severity")},
        "batch_size": runs[0].batch_size,
        "data": reading.origin,
        "published_layout": reading.published,
        "id_list": bool(options.ids),
        "model": {key: value for key, value in client.model.items() if key != "labels"},
    }
    console.print(f"{client.model['name']} on {reading.origin}; {options.protocol} protocol")
    options.out.mkdir(parents=True, exist_ok=True)
    bookmark = Bookmark(options.out, description, runs)
    if bookmark.found:
        console.print(f"Resuming from {bookmark.path}")
    left = runs[len(bookmark.runs) :]
    with Progress(console=plain_console(stderr=True), transient=True) as progress:
        show = _progress_reporter(left, progress, console)
        for planned in left:
            bookmark.finish(_run(client, planned, options, bookmark, show))
            finished = list(map(without_clean_severity, bookmark.runs))
            write_results(options.out, "results", description | {"runs": finished})
    report([description | {"runs": bookmark.runs}], options.out, console)
    bookmark.path.unlink()


def _run(
    client: Client,
    planned: Planned,
    options: argparse.Namespace,
    bookmark: Bookmark,
    show: Callable[[Planned, Scorecard], None],
) -> Run:
    scorer, crop = scorer_for(client.model, planned.settings), BENCHMARKS[options.benchmark].crop
    scorecard, stages = Scorecard(planned.stages, scorer), planned.stages
    settings = {key: value for key, value in planned.settings.items() if key not in scorer.applies}
    with client.stream(settings) as stream:
        bookmark.resume(stream, scorecard)
        for batch in play(stream, scorer, stages, planned.batch_size, crop, scorecard.batches):
            scorecard.add(batch)
            save_overlays(scorer, batch, planned.variant.name, options.out / "overlays")
            bookmark.mark_if_due(stream, scorecard)
            show(planned, scorecard)
        state = stream.call("GET", "/state")
    return {
        "name": planned.variant.name,
        **{key: planned.settings[key] for key in ("method", "family", "seed")},
        "changes": planned.variant.changes,
        "adds_to": planned.variant.adds_to,
        "order": planned.order,
        "batch_size": planned.batch_size,
        "trained_values": state["trained_values"],
        "state_bytes": state["memory_bytes"],
        **scorecard.scores(),
        "settings": planned.settings,
    }


def _progress_reporter(
    runs: Sequence[Planned], progress: Progress, console: Console
) -> Callable[[Planned, Scorecard], None]:
    """The bar counts passes, so that it moves evenly. The first batch gives the estimate."""
    costs = [planned.cost * planned.frames for planned in runs]
    before = {id(planned): sum(costs[:place]) for place, planned in enumerate(runs)}
    bar = progress.add_task("", total=sum(costs))

    def show(planned: Planned, scorecard: Scorecard) -> None:
        done = planned.cost * scorecard.frames
        if not progress.tasks[bar].completed:
            seconds = scorecard.seconds / done * (sum(costs) - done)
            console.print(
                f"Estimated time: about {_rough_duration(seconds)}, and more for new corruptions"
            )
        progress.update(bar, description=planned.variant.name, completed=before[id(planned)] + done)

    return show


def _rough_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 2):.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.0f} hours"


if __name__ == "__main__":
    main()
