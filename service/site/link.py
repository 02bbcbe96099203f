"""The server's side of one camera: a thread that keeps its reader running, and answers it."""

import asyncio
import os
import pickle
import threading
from collections.abc import Callable, Coroutine
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from m2a.errors import ImageError, M2AError, UnavailableError
from m2a.media.roi import parse_roi
from m2a.media.video.addresses import SourceError, without_secrets
from m2a.teaching.examples import key_of
from m2a.tracking.following import digest
from service.errors import Refusal
from service.feed.cameras import Camera
from service.feed.events.publisher import Publisher
from service.feed.feeding import LONGEST_PAUSE_SECONDS, USUAL_FPS
from service.feed.notices import say
from service.feed.sender import Outgoing, encode
from service.footage.frames import Upload
from service.monitoring.logs import log
from service.runtime.engine import Engine
from service.runtime.intake import Sent, enter
from service.runtime.replies import write_results
from service.schemas import as_prediction
from service.site import reader
from service.site.connection import CameraInfo, Problem
from service.site.processes import started_reader

HUNG_SECONDS = 60  # a reader's own timeouts are all shorter
MISSED_BATCHES = 3
COUNTED = "this recording has been counted already; to count it again, give it another stream"

T = TypeVar("T")
Line = dict[str, Any]


class Link:
    def __init__(self, camera: Camera, file: Path, engine: Engine, publisher: Publisher) -> None:
        self.camera, self.publisher, self._engine = camera, publisher, engine
        self.info = CameraInfo(
            stream=camera.stream, source=without_secrets(camera.source), file=file.name
        )
        self._overrides: dict[str, Any] = {"roi": parse_roi(camera.roi)} if camera.roi else {}
        self._overrides |= camera.model_dump(include={"threshold"}, exclude_none=True)
        self._loop, self._stopped = asyncio.get_running_loop(), threading.Event()
        self._channel: reader.Channel | None = None
        self._recording = ""  # its key, if the source is one
        self._thread = threading.Thread(target=self._run, name=camera.stream, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """A frame that is being answered is still published."""
        self._stopped.set()
        if self._channel:
            self._channel.hang_up()

    def join(self, seconds: float) -> None:
        self._thread.join(seconds)

    @property
    def _has_begun_a_recording(self) -> bool:
        return bool(self._recording and self.info.frames)

    def _run(self) -> None:
        """A recording that has begun isn't read again, since it would count twice."""
        batch_seconds = self.camera.batch_size / (self.camera.fps or USUAL_FPS)
        pause, silence = 1, HUNG_SECONDS + MISSED_BATCHES * batch_seconds
        while not self._stopped.is_set():
            answered = self.info.frames
            try:
                with started_reader(self.camera, silence) as self._channel:
                    self._serve(self._channel)
            except TimeoutError:
                self._fail("stalled", "its reader has hung, and is started again")
            except (EOFError, ConnectionError, pickle.UnpicklingError):
                self._fail("crashed", "its reader has crashed")
            except Exception as error:  # as when the system has no processes left
                log.exception("a camera's reader failed", extra={"stream": self.camera.stream})
                self._fail("other", f"its reader failed with {type(error).__name__}")
            if self._has_begun_a_recording or self.info.state == "ended":
                return
            pause = 1 if self.info.frames > answered else min(2 * pause, LONGEST_PAUSE_SECONDS)
            self._stopped.wait(pause)

    def _serve(self, channel: reader.Channel) -> None:
        dropped = self.info.dropped  # by earlier readers
        while not self._stopped.is_set():
            match channel.get():
                case reader.Ended(error) if self._has_begun_a_recording or not error:
                    return self._end(str(error) if error else None)
                case reader.Ended(error):
                    return self._fail(_problem(error), str(error))
                case M2AError() as error:  # which the reader tells as a notice too
                    self.info.fail(_problem(error), str(error))
                case str(notice):
                    say(self.camera.stream, notice)
                case frames if self._was_counted(frames[0]):
                    return self._end(COUNTED)
                case frames:
                    self.info.dropped = dropped + frames[-1].about.get("dropped", 0)
                    channel.put(self._reply_to(frames))
        return None

    def _was_counted(self, frame: Outgoing) -> bool:
        """A recording's crossings would be counted again at each start."""
        if self.info.frames or "received" in frame.about:
            return False
        path = Path(self.camera.source)
        file = (path.stat().st_size, path.stat().st_mtime_ns) if os.path.exists(path) else ()
        first = frame.content if isinstance(frame.content, bytes) else frame.content.tobytes()
        self._recording = str(digest(self.info.source, file, key_of(first)))
        return self._call(self._counted_recording()) == self._recording

    async def _counted_recording(self) -> str:
        async with self._engine.sessions.locked(self.camera.stream) as session:
            return session.activity.counted_recording

    def _call(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _end(self, remark: str | None) -> None:
        if remark:
            say(self.camera.stream, remark)
            self.info.error = remark
        self.info.enter("ended")

    def _fail(self, problem: Problem, error: str) -> None:
        if not self._stopped.is_set():
            if (self.info.state, self.info.error) != ("failing", error):
                say(self.camera.stream, error)
            self.info.fail(problem, error)

    def _reply_to(self, frames: list[Outgoing]) -> float | M2AError | None:
        """How soon the tracks need the next frame, or else what the feeder would raise."""
        try:
            lines = self._call(self._answer(frames))
        except (Refusal, M2AError) as error:
            reason, status = str(getattr(error, "detail", error)), getattr(error, "status_code", 0)
            if status not in (429, 503) or not self.info.frames:  # or else it is only behind
                self.info.fail("refused", reason)
            is_the_frames = isinstance(error, ImageError) or status in (400, 413)
            return ImageError(reason) if is_the_frames else UnavailableError(reason)
        self.info.note_frames(len(frames))
        if self.publisher.wants_lines:
            for frame, line in zip(frames, lines, strict=True):
                self.publisher.publish(partial(encode, frame.content), line)
        return lines[-1].get("next_frame_seconds")

    async def _answer(self, frames: list[Outgoing]) -> list[Line]:
        engine, stream, adapt = self._engine, self.camera.stream, self.camera.adapt
        uploads = [Upload(f"frame {each.about['frame']}", each.content) for each in frames]
        sent = Sent(uploads, self._overrides, [each.time for each in frames])
        async with enter(engine, stream) as intake:
            answer = await intake.answer(sent, adapt=adapt)
            session = engine.sessions.in_memory[stream]
            if self._recording and session.state.settings.place_names:
                session.activity.counted_recording = self._recording
        write: Callable[[Line], Line] = _as_sent if self.publisher.wants_lines else dict
        predictions, readings = await write_results(engine, stream, answer, 1, write)
        engine.note_answers(stream, readings, adapt=adapt)
        head: Line = {"stream": stream, "model": answer.model.fingerprint}
        head |= {"step": answer.step, "served_by": answer.served_by}
        return [head | each.about | own for each, own in zip(frames, predictions, strict=True)]


def _problem(error: Exception | None) -> Problem:
    return error.problem if isinstance(error, SourceError) else "other"


def _as_sent(fields: Line) -> Line:
    return as_prediction(fields).model_dump(mode="json", exclude_none=True)
