"""Following the file of cameras. An edit touches only the cameras whose lines it changes."""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from m2a.cli import checked_options
from m2a.errors import DataError, M2AError, SettingsError
from m2a.models.hardware import return_freed_memory
from m2a.tracking.periods import time_zone
from m2a.tracking.tally import Key
from service.config import Options
from service.errors import Refusal
from service.feed.cameras import Camera, read_cameras
from service.feed.events.publisher import Publishers
from service.feed.notices import send_notices_to
from service.feed.running import allow_many_files
from service.models.lineup import merged
from service.monitoring.logs import log
from service.runtime.engine import Engine
from service.sessions.overview import a_few_at_once
from service.silence import NOT_EXPECTED, Pace
from service.site.link import Link

LOOK_SECONDS = 0.5
NOTE_SECONDS = 2
LAST_FRAME_SECONDS = 10  # that a camera's last answer may hold up its successor
MOST_CAMERAS = 1000
MOST_BYTES = 4 << 20
STARTS_AT_ONCE = 4


class Site:
    def __init__(self, options: Options) -> None:
        """A mistake in the file or in a flag shows before the models are loaded."""
        assert options.cameras
        self.file = options.cameras
        self._usual = checked_options(Camera, camera_ca=options.camera_ca)
        self.error: str | None = None  # of the last edit
        self._content = self._look()
        self._listed = self._read(self._content)
        send_notices_to(lambda stream, message: log.warning(message, extra={"stream": stream}))
        self._publishers = Publishers(options, options.event_frames, prints=False)
        self._links: dict[str, Link] = {}
        self._tasks: list[asyncio.Task[None]] = []
        allow_many_files()

    async def start(self, engine: Engine) -> None:
        self._engine = engine
        await self._apply(self._checked(self._listed))
        self._tasks = [asyncio.create_task(work) for work in (self._follow(), self._tell())]

    def stop_reading(self) -> None:
        for task in self._tasks:
            task.cancel()
        for link in self._links.values():
            link.stop()

    async def close(self) -> None:
        """Once the last frames are answered, so that their events go out too."""
        for link in self._links.values():
            await asyncio.to_thread(link.join, LAST_FRAME_SECONDS)
        await asyncio.to_thread(self._publishers.close)

    async def _follow(self) -> None:
        """The file must stand still between two looks, since an editor writes it in pieces."""
        seen = self._content
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            earlier, seen = seen, await asyncio.to_thread(self._look)
            if seen == earlier and (seen != self._content or self.error):
                try:
                    await self._take_edit(seen)
                except Exception:
                    log.exception("the file of cameras couldn't be applied")

    async def _take_edit(self, content: bytes | None) -> None:
        """A broken one is read again and again, since the fault may be in a file that it names."""
        try:
            cameras = self._checked(await asyncio.to_thread(self._read, content))
        except M2AError as error:
            sentence = f"The last edit of the file of cameras isn't in use: {error}."
            if sentence != self.error:
                log.error("the file of cameras is broken", extra={"reason": str(error)})
            self.error = sentence
            return
        if await asyncio.to_thread(self._look) == content:
            self._content, self.error = content, None
            await self._apply(cameras)

    def _look(self) -> bytes | None:
        with suppress(OSError), self.file.open("rb") as file:
            return file.read(MOST_BYTES + 1)
        return None

    def _read(self, content: bytes | None) -> list[Camera]:
        if len(content or b"") > MOST_BYTES:
            raise DataError(f"{self.file} is over {MOST_BYTES >> 20} MB; is it a list of cameras?")
        if len(cameras := read_cameras(self.file, self._usual)) > MOST_CAMERAS:
            raise DataError(f"{self.file} lists over {MOST_CAMERAS:,} cameras; use feeders")
        return cameras

    def _checked(self, cameras: list[Camera]) -> list[Camera]:
        for camera in cameras:
            if reason := self._engine.lineup.lacks(merged({}, camera.choice)):
                raise SettingsError(f"{self.file}, stream {camera.stream}: {reason}")
        return cameras

    async def _apply(self, cameras: list[Camera]) -> None:
        engine, wanted = self._engine, {camera.stream: camera for camera in cameras}
        ending = {
            name: link
            for name, link in self._links.items()
            if name not in wanted or dict(wanted[name]) != dict(link.camera)
        }
        for link in ending.values():
            link.stop()
        for name, link in ending.items():
            await asyncio.to_thread(link.join, LAST_FRAME_SECONDS)
            self._publishers.remove(name, for_good=name not in wanted)
            del self._links[name]
        before, assigned = engine.lineup.assigned, {n: each.choice for n, each in wanted.items()}
        await a_few_at_once(self._retire, before.keys() - wanted.keys(), STARTS_AT_ONCE)
        engine.persistence.lineup = replace(engine.lineup, assigned=assigned)
        new = [camera for camera in cameras if camera.stream not in self._links]
        for camera, publisher in zip(new, self._publishers.add(new), strict=True):
            self._links[camera.stream] = Link(camera, self.file, engine, publisher)
        shown = engine.sessions.overview.cameras
        shown.clear()
        shown.update({name: self._links[name].info for name in wanted})
        changed = [name for name in wanted if assigned[name] != before.get(name)]
        await a_few_at_once(self._begin, changed, STARTS_AT_ONCE)
        if ending:
            await asyncio.to_thread(return_freed_memory)
        log.info("cameras", extra={"listed": len(wanted), "started": len(new)})

    async def _begin(self, name: str) -> None:
        """So that its settings can be changed before it connects."""
        with suppress(Refusal):  # its frames are then refused too, and that shows
            await self._engine.sessions.begin(name)

    async def _retire(self, name: str) -> None:
        """Its silence is no trouble. It stays on its models, whose answers its labels are of."""
        sessions = self._engine.sessions
        async with sessions.locked(name) as session:
            sessions.live.forget(name)
            if session.exists:
                session.activity.pace = Pace(NOT_EXPECTED)
                await sessions.choose(session, self._engine.lineup.assigned[name])
                await sessions.install(session, session.state)

    async def _tell(self) -> None:
        """Each camera's status and counts, for Home Assistant."""
        sessions, zone = self._engine.sessions, time_zone(self._engine.options.timezone)
        while True:
            await asyncio.sleep(NOTE_SECONDS)
            links = {name: link for name, link in self._links.items() if link.publisher.couriers}
            changed = {name: sessions.stored.get(name, time.time()) for name in links}
            for name, counts in (await sessions.today.of(changed, zone)).items():
                if session := sessions.in_memory.get(name):
                    status = sessions.overview.status(name, session.glance(), changed[name])
                    today = _by_place(counts, session.state.settings.place_names)
                    links[name].publisher.note(**vars(status), today=today)


def _by_place(counts: Mapping[Key, int], places: list[str]) -> dict[str, dict[str, int]]:
    sums = Counter[tuple[str, str]]()
    for (place, direction, _), count in counts.items():
        sums[place, direction] += count
    return {place: {way: sums[place, way] for way in ("in", "out")} for place in places}
