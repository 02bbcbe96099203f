"""The feeder's way to a server elsewhere."""

from functools import partial

from m2a.client import Client
from m2a.errors import DataError, ServerError, UnavailableError
from service.feed.cameras import Camera
from service.feed.events.publisher import Publisher
from service.feed.sender import Outgoing, encode


class Remote:
    """Its client needs no patience, since the sender knows which frames can wait."""

    def __init__(self, camera: Camera, client: Client, publisher: Publisher) -> None:
        self._stream, self._publisher = client.stream(camera.stream), publisher
        self._query, self._choice = camera.query, camera.choice

    def send(self, frames: list[Outgoing]) -> float | None:
        if self._choice:
            self._choose_models()
        files = [encode(frame.content, lossless=frame.is_exact) for frame in frames]
        names = (f"frame {frame.about['frame']}" for frame in frames)
        times = [round(frame.time, 6) for frame in frames]
        reply = self._stream.send(list(zip(names, files, strict=True)), times, self._query)
        predictions = reply.pop("predictions")
        for frame, file, prediction in zip(frames, files, predictions, strict=True):
            image = partial(encode, frame.content if frame.is_exact else file)
            self._publisher.publish(image, reply | frame.about | prediction)
        seconds: float | None = predictions[-1].get("next_frame_seconds")
        return seconds

    def note_loss(self, error: DataError) -> None:
        """Its status on the broker follows from the lack of answers."""

    def _choose_models(self) -> None:
        try:
            self._stream.call("PATCH", "/settings", json=self._choice)
        except UnavailableError:
            raise
        except ServerError as error:
            raise ServerError(f"can't choose its {' and '.join(self._choice)}: {error}") from None
        self._choice = {}
