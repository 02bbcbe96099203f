"""Users' snapshots, kept until deleted. An id tells a file's stream, time and step."""

import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from m2a.errors import SnapshotError
from m2a.models.model import Model
from m2a.state.snapshot import read_metadata, settings_in
from service.errors import Refusal
from service.schemas import SnapshotInfo
from service.storage.base import Content, Store
from service.storage.saves import HEADER_BYTES

TIME = "%Y%m%dT%H%M%S%f"
ID = re.compile(r"(?P<stream>[\w.-]{1,64})-\d{8}T\d{12}-\d{1,16}-[0-9a-f]{6}", re.ASCII)


@dataclass(frozen=True)
class Snapshots:
    store: Store
    model_with: Callable[[str | None], Model]  # by its fingerprint
    # Files never change, so each one's header is read once.
    _described: dict[str, SnapshotInfo] = field(default_factory=dict)

    def add(self, stream: str, step: int, data: Content) -> SnapshotInfo:
        while True:
            id = f"{stream}-{datetime.now(UTC):{TIME}}-{step}-{secrets.token_hex(3)}"
            if self.store.create(_key(id), data):
                return self._describe(id, len(data), data[:HEADER_BYTES])

    def all(self, stream: str | None = None) -> list[SnapshotInfo]:
        """One stream's or everyone's, oldest first."""
        found = []
        for item in self.store.items("snapshots"):
            id = item.key.removeprefix("snapshots/").removesuffix(".safetensors")
            if (parts := ID.fullmatch(id)) and stream in (None, parts["stream"]):
                found.append(self._described.get(id) or self._describe(id, item.size))
        return sorted(found, key=lambda info: info.created)

    def read(self, id: str, first: int | None = None) -> bytes:
        data = self.store.read(_key(id), first) if ID.fullmatch(id) else None
        if data is None:
            raise Refusal(404, f"there is no snapshot {id!r}; GET /snapshots lists them")
        return data

    def delete(self, id: str) -> None:
        self.read(id, first=1)
        self.store.delete(_key(id))
        self._described.pop(id, None)

    def _describe(self, id: str, size: int, header: bytes | None = None) -> SnapshotInfo:
        stream, time, step, _ = id.rsplit("-", 3)
        created = datetime.strptime(time, TIME).replace(tzinfo=UTC)
        info = SnapshotInfo(id=id, stream=stream, step=int(step), created=created, bytes=size)
        with suppress(SnapshotError):
            metadata = read_metadata(header or self.store.read(_key(id), HEADER_BYTES) or b"")
            info.model, info.note = metadata.get("fingerprint"), metadata.get("note", "")
            info.settings = settings_in(metadata, self.model_with(info.model))
        self._described[id] = info
        return info


def _key(id: str) -> str:
    return f"snapshots/{id}.safetensors"
