"""The names of a YOLO data set's classes, from its data.yaml or its list of names."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unicodedata import normalize

import yaml

from m2a.data.files import entries
from m2a.data.tables import read_list, read_text
from m2a.errors import DataError

YAML = (".yaml", ".yml")
MOST_CLASSES = 100_000


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...] = ()  # by index
    file: Path | None = None
    has_keypoints: bool = False  # which follow each box, and would pass for a polygon


def find_classes(folders: Iterable[Path]) -> Classes:
    """From the first folder that names any."""
    has_keypoints = False
    for folder in folders:
        files = sorted(filter(Path.is_file, entries(folder)), key=lambda f: f.stem != "data")
        for file in (file for file in files if file.suffix.lower() in YAML):
            content = _read_yaml(file)
            has_keypoints |= "kpt_shape" in content
            if "names" in content:
                return Classes(_names(file, content["names"]), file, has_keypoints)
        for file in filter(is_name_list, files):
            if names := read_list(file):
                return Classes(tuple(normalize("NFC", name) for name in names), file, has_keypoints)
    return Classes(has_keypoints=has_keypoints)


def is_name_list(file: Path) -> bool:
    return file.name.lower() == "classes.txt" or file.suffix.lower() in (".names", ".labels")


def _read_yaml(file: Path) -> dict[Any, Any]:
    text = read_text(file)
    if "names" not in text and "kpt_shape" not in text:
        return {}
    try:
        content = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{file}, line {mark.line + 1}" if mark else file
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise DataError(f"{where} isn't valid YAML: {problem}") from error
    return content if isinstance(content, dict) else {}


def _names(file: Path, listed: Any) -> tuple[str, ...]:
    if isinstance(listed, list):
        listed = dict(enumerate(listed))
    if not (listed and isinstance(listed, dict) and all(map(_is_index, listed))):
        raise DataError(f"{file} needs `names` as a list, or as a name for each index 0, 1, 2, …")
    by_index = {int(index): name for index, name in listed.items()}
    for index, name in by_index.items():
        if type(name) not in (str, int):  # YAML reads a bare `no` as false
            raise DataError(f"{file} names the class {index} {name!r}; put its name in quotes")
    names = (by_index.get(index, index) for index in range(max(by_index) + 1))
    return tuple(normalize("NFC", str(name).strip()) for name in names)


def _is_index(key: object) -> bool:
    return str(key).isdecimal() and int(str(key)) < MOST_CLASSES
