"""Whether stored results are only the start of a replay."""

from operator import itemgetter
from pathlib import Path

from evaluation.results import Results
from m2a.data.json_files import blaming, read_object
from m2a.errors import DataError


def is_unfinished(path: Path, results: Results) -> bool:
    """By the bookmark beside them, which may also be that of a later replay in their folder."""
    path = (path if path.is_dir() else path.parent) / "unfinished.json"
    identity = itemgetter("name", "order", "seed", "seconds")
    try:
        with blaming(path, "delete it"):
            bookmark = read_object(path)
            same_runs = list(map(identity, bookmark["runs"])) == list(
                map(identity, results["runs"])
            )
            return same_runs and len(bookmark.get("settings", ())) != len(results["runs"])
    except (DataError, OSError):  # the results are whole without it
        return False
