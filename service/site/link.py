"""The server's side of one camera: a thread that keeps its reader running, and answers it."""

import asyncio
import multiprocessing
import pickle
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from multiprocessing.connection import wait
from typing import Any

from m2a.errors import ImageError, M2AError, UnavailableError
from m2a.media.roi import parse_roi
from m2a.media.video.addresses import without_secrets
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
from service.site.connection import CameraInfo

HUNG_SECONDS = 60  # a reader's own timeouts are all shorter
MISSED_BATCHES = 3
BUFFER_BYTES = 8 << 20  # so that a frame crosses in few pieces; the system may allow less

# Readers are forked from a process that has done the imports, and has no torch and no threads.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["m2a.__main__", reader.__name__])
_bookkeeping = threading.Lock()  # starting one process polls all the others

Line = dict[str, Any]


class Link:
    def __init__(self, camera: Camera, engine: Engine, publisher: Publisher) -> None:
        self.camera, self.publisher, self._engine = camera, publisher, engine
        self.info = CameraInfo(stream=camera.stream, source=without_secrets(camera.source))
        self._overrides: dict[str, Any] = {"roi": parse_roi(camera.roi)} if camera.roi else {}
        self._overrides |= camera.model_dump(include={"threshold"}, exclude_none=True)
        self._loop, self._stopped = asyncio.get_running_loop(), threading.Event()
        self._connection: socket.socket | None = None
        self._is_recording = False
        self._thread = threading.Thread(target=self._run, name=camera.stream, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """A frame that is being answered is still published."""
        self._stopped.set()
        if connection := self._connection:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def join(self, seconds: float) -> None:
        self._thread.join(seconds)

    def _run(self) -> None:
        """A recording that has begun isn't read again, since it would count twice."""
        pause = 1
        while not self._stopped.is_set():
            answered = self.info.frames
            try:
                with self._reader() as channel:
                    self._serve(channel)
            except TimeoutError:
                self._fail("stalled", "its reader has hung, and is started again")
            except (EOFError, ConnectionError, pickle.UnpicklingError):
                self._fail("crashed", "its reader has crashed")
            except Exception as error:  # as when the system has no processes left
                log.exception("a camera's reader failed", extra={"stream": self.camera.stream})
                self._fail("other", f"its reader failed with {type(error).__name__}")
            if self._is_recording or self.info.state == "ended":
                return
            pause = 1 if self.info.frames > answered else min(2 * pause, LONGEST_PAUSE_SECONDS)
            self._stopped.wait(pause)

    @contextmanager
    def _reader(self) -> Iterator[reader.Channel]:
        ours, theirs = socket.socketpair()
        with ours, closing(reader.Channel(ours)) as channel:
            with theirs, _bookkeeping:
                theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, BUFFER_BYTES)
                process = _processes.Process(target=reader.read, args=(self.camera, theirs))
                process.start()
            batch_seconds = self.camera.batch_size / (self.camera.fps or USUAL_FPS)
            ours.settimeout(HUNG_SECONDS + MISSED_BATCHES * batch_seconds)
            self._connection = ours
            try:
                yield channel
            finally:
                process.kill()
                wait([process.sentinel], HUNG_SECONDS)
                with _bookkeeping, suppress(ValueError):  # one that waits for a disk can't die
                    process.close()

    def _serve(self, channel: reader.Channel) -> None:
        dropped = self.info.dropped  # by earlier readers
        while not self._stopped.is_set():
            match channel.get():
                case reader.Ended(None):
                    return self.info.enter("ended")
                case reader.Ended(error):
                    return self._fail(getattr(error, "problem", "other"), str(error))
                case M2AError() as error:  # which the reader tells as a notice too
                    self.info.fail(getattr(error, "problem", "other"), str(error))
                case str(notice):
                    say(self.camera.stream, notice)
                case frames:
                    self.info.dropped = dropped + frames[-1].about.get("dropped", 0)
                    channel.put(self._reply_to(frames))
        return None

    def _fail(self, problem: Any, error: str) -> None:
        if not self._stopped.is_set():
            if (self.info.state, self.info.error) != ("failing", error):
                say(self.camera.stream, error)
            self.info.fail(problem, error)

    def _reply_to(self, frames: list[Outgoing]) -> float | M2AError | None:
        """How soon the tracks need the next frame, or else what the feeder would raise."""
        try:
            lines = asyncio.run_coroutine_threadsafe(self._answer(frames), self._loop).result()
        except (Refusal, M2AError) as error:
            reason, status = str(getattr(error, "detail", error)), getattr(error, "status_code", 0)
            if status not in (429, 503):
                self.info.fail("other", reason)
            is_the_frames = isinstance(error, ImageError) or status in (400, 413)
            return ImageError(reason) if is_the_frames else UnavailableError(reason)
        self._is_recording = "received" not in frames[0].about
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
        write: Callable[[Line], Line] = _as_sent if self.publisher.wants_lines else dict
        predictions, readings = await write_results(engine, stream, answer, 1, write)
        engine.note_answers(stream, readings, adapt=adapt)
        head: Line = {"stream": stream, "model": answer.model.fingerprint}
        head |= {"step": answer.step, "served_by": answer.served_by}
        return [head | each.about | own for each, own in zip(frames, predictions, strict=True)]


def _as_sent(fields: Line) -> Line:
    return as_prediction(fields).model_dump(mode="json", exclude_none=True)
