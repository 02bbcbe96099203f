"""An answer's results, frame by frame, in the form that its caller wants."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

from m2a.answer import Answer
from m2a.results import Reading
from service.monitoring.class_counts import reading_of
from service.runtime.engine import Engine

T = TypeVar("T")

BRIEF_GUESSES = 10  # so few are written sooner than a thread could take them


async def write_results(
    engine: Engine, stream: str, answer: Answer, top_k: int, write: Callable[[dict[str, Any]], T]
) -> tuple[list[T], list[Reading]]:
    """A mask has its frame's full size, so making one is shared out as decoding is."""
    task, rows = answer.model.task, range(len(answer.frames))

    def cost(row: int) -> int:
        return task.reply_bytes_per_pixel * math.prod(answer.frames.framings[row].size)

    def read(row: int) -> tuple[T, Reading]:
        result = answer.result(row, top_k)
        return write(task.reply(result)), reading_of(result)

    is_brief = task.gives == "boxes" and len(rows) == 1
    if is_brief or (task.one_class_per_frame and len(rows) * top_k <= BRIEF_GUESSES):
        results = list(map(read, rows))
    else:
        results = await engine.decoders.map(stream, rows, cost, read)
    return [written for written, _ in results], [reading for _, reading in results]
