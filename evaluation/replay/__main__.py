"""Score a running server on a benchmark, beside its frozen model."""

import argparse
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress

from evaluation.benchmarks import BENCHMARKS
from evaluation.client import Server, play
from evaluation.protocols import ORDERS, PROTOCOLS
from evaluation.replay.bookmark import Bookmark
from evaluation.replay.plan import Planned, plan
from evaluation.replay.scorecard import Scorecard, save_overlays
from evaluation.replay.teaching import Lesson, label_counts, label_if_due
from evaluation.report import report
from evaluation.results import Run, without_clean_severity, write_results
from evaluation.scoring import scorer_for
from evaluation.variants import add_set_flag
from m2a.cli import (
    DEFAULT_URL,
    commas,
    errors_as_one_line,
    plain_console,
    positive,
    several,
    some_of,
)
from m2a.data.archives import unpacking


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="m2a replay", description=__doc__)
    add = parser.add_argument
    add("benchmark", choices=list(BENCHMARKS))
    add("--url", default=DEFAULT_URL, help="the server (%(default)s)")
    add("--data", type=Path, help="the published layout, or clean labelled images to corrupt")
    add("--download", action="store_true", help="without --data, fetch the official files unasked")
    add("--corruptions", type=commas, help="a,b or none; for carla_tta, scenarios (all)")
    add("--severity", type=int, choices=range(1, 6), default=5, help="of corruptions (%(default)s)")
    add("--samples", type=positive, help="images for each corruption")
    add("--ids", type=Path, help="for imagenet_c, a list of wnid/filename, such as RobustBench's")
    add("--batch-size", type=several(positive), help="a,b; by default the benchmark's own")
    add("--protocol", choices=list(PROTOCOLS), help="by default the benchmark's own")
    add("--order", type=some_of(ORDERS), default=["given"], help=f"{','.join(ORDERS)} (given)")
    add(
        "--method",
        type=commas,
        help="a,b or all; also tent+guard, m2a+pixel, cotta+learning_rate=1e-4; `default` shows "
        "what each part buys (m2a; with --teach, m2a+guard,source)",
    )
    add("--family", type=commas, help="a,b (patch)")
    add("--seeds", type=several(int), default=[1], help="1,2,3 (1)")
    add(
        "--teach",
        type=several(positive),
        metavar="N",
        help="label up to N frames of the first half, and score the second; a,b gives just those",
    )
    add_set_flag(parser, "a stream setting; KEY=A,B,C runs each")
    add("--out", type=Path, default=Path("results"), help="folder for the report (%(default)s)")
    options = parser.parse_args()
    benchmark = BENCHMARKS[options.benchmark]
    options.teach = options.teach and label_counts(options.teach)
    options.method = options.method or (["m2a+guard", "source"] if options.teach else ["m2a"])
    options.batch_size = options.batch_size or [benchmark.batch_size]
    options.protocol = options.protocol or benchmark.protocol
    options.corruptions = [name.lower() for name in options.corruptions or benchmark.domains]
    if unknown := [name for name in options.corruptions if name not in benchmark.choices]:
        parser.error(f"--corruptions has no {unknown[0]!r}, only {', '.join(benchmark.choices)}")
    if options.ids and options.benchmark != "imagenet_c":
        parser.error("--ids is for imagenet_c")
    return options


@errors_as_one_line()
def main() -> None:
    options = parse_arguments()
    client = Server(options.url)
    with unpacking(options.data) if options.data else nullcontext() as options.data:
        _replay(options, client, plain_console())


def _replay(options: argparse.Namespace, client: Server, console: Console) -> None:
    runs, reading = plan(options, client, console)
    description: dict[str, Any] = {
        **{key: getattr(options, key) for key in ("benchmark", "protocol", "severity")},
        "batch_size": runs[0].batch_size,
        "data": reading.origin,
        "published_layout": reading.published,
        "id_list": bool(options.ids),
        "model": {key: value for key, value in client.model.items() if key != "labels"},
        **({"teach": options.teach} if options.teach else {}),
    }
    console.print(f"{client.model['name']} on {reading.origin}; {options.protocol} protocol")
    options.out.mkdir(parents=True, exist_ok=True)
    bookmark = Bookmark(options.out, description, runs)
    if bookmark.found:
        console.print(f"Resuming from {bookmark.path}")
    left = runs[len(bookmark.runs) :]
    with Progress(console=plain_console(stderr=True), transient=True) as progress:
        # The bar counts passes, so that it moves evenly. The first batch gives the estimate.
        bar = progress.add_task("", total=(total := sum(planned.passes for planned in left)))

        def show(before: float, passes: float, seconds: float) -> None:
            if not progress.tasks[bar].completed:
                duration = _rough_duration(seconds / passes * (total - passes))
                console.print(f"Estimated time: about {duration}, and more for new corruptions")
            progress.update(bar, completed=before + passes)

        for planned in left:
            progress.update(bar, description=planned.variant.name)
            showing = partial(show, progress.tasks[bar].completed)
            bookmark.finish(_run(client, planned, options, bookmark, showing))
            finished = list(map(without_clean_severity, bookmark.runs))
            write_results(options.out, "results", description | {"runs": finished})
    report([description | {"runs": bookmark.runs}], options.out, console)
    bookmark.path.unlink()


def _run(
    client: Server,
    planned: Planned,
    options: argparse.Namespace,
    bookmark: Bookmark,
    show: Callable[[float, float], None],
) -> Run:
    scorer, crop = scorer_for(client.model, planned.settings), BENCHMARKS[options.benchmark].crop
    scorecard, stages = Scorecard(planned.stages, scorer), planned.stages
    settings = {key: value for key, value in planned.settings.items() if key not in scorer.applies}
    with client.new_stream(settings) as stream:
        bookmark.resume(stream, scorecard)
        for batch in play(stream, scorer, stages, planned.batch_size, crop, scorecard.batches):
            scorecard.add(batch)
            save_overlays(scorer, batch, planned.variant.name, options.out / "overlays")
            label_if_due(stream, batch, client.model["labels"])
            if not isinstance(batch.stage, Lesson):
                bookmark.mark_if_due(stream, scorecard)
            show(planned.cost * scorecard.frames, scorecard.seconds)
        state = stream.state()
    teaching = {"labels": planned.variant.labels, "untaught": planned.variant.untaught}
    return {
        "name": planned.variant.name,
        **{key: planned.settings[key] for key in ("method", "family", "seed")},
        "changes": planned.variant.changes,
        "adds_to": planned.variant.adds_to,
        **(teaching if options.teach else {}),
        "order": planned.order,
        "batch_size": planned.batch_size,
        "trained_values": state["trained_values"],
        "state_bytes": state["memory_bytes"],
        **scorecard.scores(),
        "settings": planned.settings,
    }


def _rough_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 2):.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.0f} hours"


if __name__ == "__main__":
    main()
