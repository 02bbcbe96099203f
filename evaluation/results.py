"""`results.json`, and the replay's bookmark beside it."""

import json
from collections.abc import Mapping
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from typing import Any

from evaluation.shapes import ResultsShape, check_runs
from m2a.data.json_files import blaming, read_object
from m2a.errors import DataError
from m2a.files import write_whole

RESULTS, BOOKMARK = "results.json", "unfinished.json"
VERSION = 2  # of both. The first had no detectors
Run = dict[str, Any]
Results = dict[str, Any]


def write_results(folder: Path, kind: str, results: Mapping[str, Any]) -> None:
    write_json(folder / RESULTS, {"format": f"m2a-{kind}", "version": VERSION, **results})


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_whole(path, (json.dumps(content, indent=1) + "\n").encode())


def read_stored(path: Path, kind: str, advice: str) -> dict[str, Any]:
    """A file with finished runs."""
    with blaming(path, advice):
        stored = read_object(path)
        if stored.get("format") != f"m2a-{kind}":
            raise DataError(f"{path} isn't a replay's {kind}; {advice}")
        if stored["version"] > VERSION:
            raise DataError(f"{path} is in format {stored['version']}; upgrade m2a, or {advice}")
        check_runs(stored)
    return stored


def read_results(path: Path) -> Results:
    """Of a replay, from the file or its folder."""
    path, advice = path / RESULTS if path.is_dir() else path, "run its replay again"
    results = read_stored(path, "results", advice)
    with blaming(path, advice):
        ResultsShape.model_validate(results)
    return results


def is_unfinished(path: Path, results: Results) -> bool:
    """By the bookmark beside them, which may also be that of a later replay in their folder."""
    identity = itemgetter("name", "order", "seed", "seconds")
    with suppress(DataError, OSError):  # the results are whole without it
        bookmark = read_stored((path if path.is_dir() else path.parent) / BOOKMARK, "bookmark", "")
        marked, finished = (list(map(identity, each["runs"])) for each in (bookmark, results))
        return marked == finished and len(bookmark.get("settings") or ()) != len(finished)
    return False
