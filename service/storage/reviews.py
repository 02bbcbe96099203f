"""Frames for review: `review/<name>/` holds two files for each, and numbered indexes of them."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from pydantic import TypeAdapter

from m2a.review.sample import ReviewFrame, Sample
from service.errors import StoreError
from service.storage.base import Item, Store
from service.storage.listing import stream_folder
from service.storage.saves import Saves

FORMAT, VERSION = "m2a-review", 1
SAMPLE = TypeAdapter(Sample)
INDEX = "index."


@dataclass(frozen=True)
class Footage:
    image: bytes
    answers: bytes  # as JSON

    @property
    def size(self) -> int:
        return len(self.image) + len(self.answers)


@dataclass(frozen=True)
class Reviews:
    store: Store
    saves: Saves
    report_damage: Callable[[str], None]

    def load(self, name: str) -> Sample:
        """The newest index that opens, without the frames whose files are gone."""
        items = self.store.items(_folder(name))
        present = {item.key for item in items}
        for index in reversed(_indexes(items)):
            try:
                content = json.loads(self.store.read(index.key) or b"")
                if content["format"] == FORMAT and content["version"] > VERSION:
                    raise StoreError(f"{index.key} is in a later format; upgrade m2a to open it")
                sample = SAMPLE.validate_python(content["sample"])
            except (ValueError, KeyError, TypeError) as error:
                self.report_damage(f"passed over {index.key}: {error!r:.200}")
                continue
            whole = (frame for frame in sample.frames if present.issuperset(_keys(name, frame)))
            return replace(sample, frames=tuple(whole))
        return Sample()

    def read(self, name: str, frame: ReviewFrame) -> Footage | None:
        image, answers = (self.store.read(key) for key in _keys(name, frame))
        return Footage(image, answers) if image and answers else None

    def save(self, name: str, sample: Sample, unsaved: Mapping[str, Footage]) -> None:
        """The files come before the index that names them, and the index before it stays."""
        items = self.store.items(_folder(name))
        for frame in sample.frames:
            if footage := unsaved.get(frame.id):
                image_key, answers_key = _keys(name, frame)
                self.store.create(image_key, footage.image)
                self.store.create(answers_key, footage.answers)
        last = _indexes(items)[-1:]
        revision = int(last[0].key.rpartition(".")[2]) + 1 if last else 1
        content = {"format": FORMAT, "version": VERSION, "sample": SAMPLE.dump_python(sample)}
        key = f"{_folder(name)}/{INDEX}{revision:012d}"
        if not self.store.create(key, json.dumps(content).encode()):
            raise StoreError(f"another server is writing {key}")
        kept = {key for frame in sample.frames for key in _keys(name, frame)}
        self.saves.remove(i for i in items if i.key not in kept and i not in last)

    def delete(self, name: str) -> bool:
        """False if the files can't be removed. An empty index then hides them."""
        items = self.store.items(_folder(name))
        indexes = _indexes(items)
        if self.saves.remove([*(item for item in items if item not in indexes), *indexes]):
            return True
        self.save(name, Sample(), {})
        return False


def _folder(name: str) -> str:
    return stream_folder(name, under="review")


def _keys(name: str, frame: ReviewFrame) -> tuple[str, str]:
    stem = f"{_folder(name)}/{frame.id.rpartition('-')[2]}"
    return f"{stem}.{frame.image_format}", f"{stem}.json"


def _indexes(items: list[Item]) -> list[Item]:
    """Oldest first."""
    return [item for item in items if item.key.rpartition(f"/{INDEX}")[2].isdigit()]
