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
class Saved:
    is_merged: bool  # with another server's changes
    is_tidy: bool  # if not, the store refused to remove the files that are no longer used


@dataclass(frozen=True)
class Reviews:
    store: Store
    saves: Saves
    report_damage: Callable[[str], None]

    def load(self, name: str) -> Sample:
        return self._newest(name, self.store.items(_folder(name)))

    def read(self, name: str, frame: ReviewFrame) -> Footage | None:
        image, answers = (self.store.read(key) for key in _keys(name, frame))
        return Footage(image, answers) if image and answers else None

    def catch_up(self, name: str, sample: Sample, base: Sample) -> tuple[Sample, Sample]:
        """`sample` with what other servers have changed since `base`, and the stored one."""
        return self._merged(name, sample, base, self.store.items(_folder(name)))

    def save(
        self, name: str, sample: Sample, base: Sample, unsaved: Mapping[str, Footage]
    ) -> Saved:
        """The files come before the index that names them, and the index before it stays."""
        items = self.store.items(_folder(name))
        merged, _ = self._merged(name, sample, base, items)
        for frame in merged.frames:
            if footage := unsaved.get(frame.id):
                image_key, answers_key = _keys(name, frame)
                self.store.create(image_key, footage.image)
                self.store.create(answers_key, footage.answers)
        self._write_index(name, merged, items)
        kept = {key for frame in merged.frames for key in _keys(name, frame)}
        kept |= {index.key for index in _indexes(items)[-1:]}
        unused = (item for item in items if item.key not in kept)
        return Saved(is_merged=merged != sample, is_tidy=self.saves.remove(unused))

    def delete(self, name: str) -> bool:
        """False if the files can't be removed. An empty index then hides them."""
        items = self.store.items(_folder(name))
        if self.saves.remove(items):
            return True
        if self._newest(name, items).frames:
            self._write_index(name, Sample(), items)
        return False

    def _merged(
        self, name: str, sample: Sample, base: Sample, items: list[Item]
    ) -> tuple[Sample, Sample]:
        """Servers of two models, or two that are handing the stream over, may both write here."""
        stored, present = self._newest(name, items), {item.key for item in items}
        removed = {f.id for f in base.frames if not present.issuperset(_keys(name, f))}
        left = tuple(frame for frame in sample.frames if frame.id not in removed)
        return replace(sample, frames=left).with_labels_of(stored, base), stored

    def _newest(self, name: str, items: list[Item]) -> Sample:
        """The newest index that opens, without the frames whose files are gone."""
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

    def _write_index(self, name: str, sample: Sample, items: list[Item]) -> None:
        revision = max((int(i.key.rpartition(".")[2]) for i in _indexes(items)), default=0) + 1
        key = f"{_folder(name)}/{INDEX}{revision:012d}"
        content = {"format": FORMAT, "version": VERSION, "sample": SAMPLE.dump_python(sample)}
        if not self.store.create(key, json.dumps(content).encode()):
            raise StoreError(f"another server is writing {key}")


def _folder(name: str) -> str:
    return stream_folder(name, under="review")


def _keys(name: str, frame: ReviewFrame) -> tuple[str, str]:
    stem = f"{_folder(name)}/{frame.id.rpartition('-')[2]}"
    return f"{stem}.{frame.image_format}", f"{stem}.json"


def _indexes(items: list[Item]) -> list[Item]:
    """Oldest first."""
    return [item for item in items if item.key.rpartition(f"/{INDEX}")[2].isdigit()]
