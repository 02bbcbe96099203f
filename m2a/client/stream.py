"""One stream on a server."""

import json
import os
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from numbers import Real
from pathlib import Path
from typing import Any
from urllib.parse import quote

from m2a.arguments import check_options, checked_path, listed_labels, named, shown
from m2a.client.http import Http
from m2a.client.replies import result_of
from m2a.client.uploads import File, Uploads, as_body, as_form
from m2a.errors import (
    ArgumentError,
    DataError,
    ImageError,
    SettingsError,
    SnapshotError,
    file_error,
)
from m2a.files import write_whole
from m2a.media import AnyImage
from m2a.media.frame import LATEST_TIME, Frame
from m2a.media.roi import check_roi

Moment = float | str | datetime


@dataclass(frozen=True)
class RemoteStream:
    server: Http
    name: str

    def predict(
        self,
        images: "AnyImage | Frame | Iterable[AnyImage | Frame]",
        *,
        adapt: bool = True,
        top_k: int = 1,
        **overrides: Any,
    ) -> list[Any]:
        """As `Stream.predict`. Files are sent as they are, and pixels without loss."""
        check_options(adapt, top_k, overrides)
        uploads, times, now = Uploads(self.server.url), list[float | None](), time.time()
        for name, each in named(images):
            uploads.add(name, each)
            times.append(_time_of(each) if isinstance(each, Frame) else None)
        if not uploads.files:
            return []
        query = {"adapt": bool(adapt), "top_k": int(top_k), **_as_query(**overrides)}
        are_timed = any(each is not None for each in times)
        taken = [now if each is None else each for each in times] if are_timed else ()
        reply = uploads.sent(lambda files: self.send(files, taken, query))
        return list(map(result_of, _heeded(reply)["predictions"]))

    def send(
        self, files: Sequence[File], times: Sequence[float] = (), query: Mapping[str, Any] = {}
    ) -> dict[str, Any]:
        """The whole reply of `POST /predict`."""
        query = {**query, "times": ",".join(map(str, times))} if times else query
        reply = self.call("POST", "/predict", query, files=as_form(files), blames=ImageError)
        if not (isinstance(reply, dict) and len(reply.get("predictions", ())) == len(files)):
            raise self.server.stranger()
        return reply

    def teach(self, images: "AnyImage | Iterable[AnyImage]", labels: Any) -> dict[str, Any]:
        """As `Stream.teach`, but no label can be taken back."""
        uploads = Uploads(self.server.url)
        for name, each in named(images):
            uploads.add(name, each)
        if not uploads.files:
            raise ArgumentError("images must be one image or more")
        if None in (labels := listed_labels(labels, len(uploads.files), is_single=False)):
            raise ArgumentError("a server can't take a label back; teach the right one")
        data = {"labels": [each if isinstance(each, str) else ",".join(each) for each in labels]}
        self.change()  # which makes a stream that has had no frames yet

        def send(files: list[File]) -> Any:
            return self.call("POST", "/feedback", files=as_form(files), data=data, blames=DataError)

        try:
            return _heeded(uploads.sent(send))
        except DataError as error:
            raise (ImageError(error) if str(error).startswith("file ") else error) from None

    def add_class(self, name: str) -> None:
        self.call("POST", "/classes", json={"name": name}, blames=SettingsError)

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.call("GET", "/settings"))

    def change(self, **settings: Any) -> None:
        body, kind = json.dumps(settings, default=_listed), {"Content-Type": "application/json"}
        _heeded(self.call("PATCH", "/settings", content=body, headers=kind, blames=SettingsError))

    def unset(self, *names: str) -> None:
        for name in names:
            self.call("DELETE", f"/settings/{quote(name, safe='')}", blames=SettingsError)

    def reset(self) -> None:
        self.call("POST", "/reset")

    def delete(self) -> None:
        """The server forgets it, with its counts and labels."""
        self.call("DELETE", "/streams")

    def state(self) -> dict[str, Any]:
        return dict(self.call("GET", "/state"))

    def counts(
        self,
        since: Moment | None = None,
        until: Moment | None = None,
        every: int | None = None,
        timezone: str | None = None,
    ) -> list[dict[str, Any]]:
        """The rows of `GET /counts`."""
        given = {"since": since, "until": until, "every": every, "timezone": timezone}
        query = {
            name: each.isoformat() if isinstance(each, datetime) else each
            for name, each in given.items()
            if each is not None
        }
        return list(self.call("GET", "/counts", query, blames=SettingsError)["counts"])

    def snapshot(self) -> bytes:
        """Its file, of which the server keeps no copy."""
        route = f"/snapshots/{self.call('POST', '/snapshots')['id']}"
        try:
            return bytes(self.call("GET", route))
        finally:
            self.call("DELETE", route)

    def save(self, path: str | Path) -> None:
        file = checked_path(path)
        try:
            os.stat(f"{file.parent}/")  # or else a mistyped folder would be made
            write_whole(file, self.snapshot())
        except OSError as error:
            raise file_error(error, "save the snapshot", path) from error

    def restore(self, path: str | Path) -> None:
        try:
            content = checked_path(path).read_bytes()
        except OSError as error:
            raise file_error(error, "read the snapshot", path) from error
        self.call("POST", "/restore", blames=SnapshotError, **as_body(content))

    def call(self, method: str, route: str, query: Mapping[str, Any] = {}, **more: Any) -> Any:
        """Any route, for this stream."""
        return self.server.call(method, route, {**query, "stream": self.name}, **more)


def _time_of(frame: Frame) -> float:
    if not (isinstance(frame.time, Real) and 0 <= frame.time < LATEST_TIME):
        raise ArgumentError(f"a frame's time must be in seconds from 0, not {shown(frame.time)}")
    return float(frame.time)


def _as_query(**overrides: Any) -> dict[str, Any]:
    if (roi := overrides.get("roi", ())) is None:
        overrides["roi"] = "null"
    elif "roi" in overrides:
        overrides["roi"] = ",".join(map(str, check_roi(roi)))
    return {name: value for name, value in overrides.items() if value is not None}


def _listed(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, set | frozenset):
        return list(value)
    raise SettingsError(f"a setting can't be {shown(value)}")


def _heeded(reply: dict[str, Any]) -> dict[str, Any]:
    for warning in reply.pop("warnings", ()):
        warnings.warn(warning, stacklevel=3)
    return reply
