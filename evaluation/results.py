"""`results.json`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evaluation.shapes import BoxRunShape, ClassRunShape, ResultsShape
from m2a.data.json_files import blaming, read_object
from m2a.errors import DataError
from m2a.files import write_whole

FORMAT = "m2a-results"
VERSION = 1
BOX_VERSION = 2  # only a detector's, so that earlier releases still open the others
Run = dict[str, Any]
Results = dict[str, Any]


def write_results(folder: Path, results: Mapping[str, Any]) -> None:
    has_boxes = any("mean_ap" in run for run in results.get("runs", ()))
    version = BOX_VERSION if has_boxes else VERSION
    write_json(folder / "results.json", {"format": FORMAT, "version": version, **results})


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_whole(path, (json.dumps(content, indent=1) + "\n").encode())


def read_results(path: Path) -> Results:
    """Of a replay, from the file or its folder."""
    path = path / "results.json" if path.is_dir() else path
    with blaming(path, "run its replay again"):
        results = read_object(path)
        if results.get("format") != FORMAT:
            raise DataError(f"{path} isn't a replay's results.json")
        if results["version"] > BOX_VERSION:
            raise DataError(f"{path} is in format {results['version']}; upgrade m2a to open it")
        has_boxes = results["version"] == BOX_VERSION
        shape = ResultsShape[BoxRunShape] if has_boxes else ResultsShape[ClassRunShape]
        shape.model_validate(results)
    return results
