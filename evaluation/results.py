"""`results.json`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from m2a.errors import DataError

FORMAT = "m2a-results"
VERSION = 1
Run = dict[str, Any]
Results = dict[str, Any]


def write_results(folder: Path, results: Mapping[str, Any]) -> None:
    write_json(folder / "results.json", {"format": FORMAT, "version": VERSION, **results})


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Whole or not at all."""
    partial = path.with_suffix(".part")
    partial.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")
    partial.replace(path)


def read_results(path: Path) -> Results:
    """Of a replay, from the file or its folder."""
    path = path / "results.json" if path.is_dir() else path
    try:
        results: Results = json.loads(path.read_bytes())
        ours, newer = results["format"] == FORMAT and results["runs"], results["version"] > VERSION
    except (ValueError, KeyError, TypeError):
        ours = False
    if not ours:
        raise DataError(f"{path} isn't a replay's results.json")
    if newer:
        raise DataError(f"{path} is in format {results['version']}; upgrade m2a to open it")
    return results
