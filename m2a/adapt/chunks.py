"""Arithmetic on tensors that may hold a whole model's weights.

In one piece, each operation would fill a fresh block of that size, and a server can't pause an
operation to answer another stream.
"""

from collections.abc import Callable

from torch import Tensor

CHUNK = 1 << 18  # values


def by_chunks(function: Callable[..., dict[str, Tensor]], *vectors: Tensor) -> dict[str, Tensor]:
    """The results of a function that works on its vectors value by value."""
    length = len(vectors[0])
    if length <= CHUNK or not vectors[0].is_cpu:
        return function(*vectors)
    results: dict[str, Tensor] = {}
    for start in range(0, length, CHUNK):
        chunk = slice(start, start + CHUNK)
        for name, part in function(*(vector[chunk] for vector in vectors)).items():
            if name not in results:
                results[name] = part.new_empty(length)
            results[name][chunk] = part
    return results
