"""Any number of frames through graphs of fixed sizes, since a change of size costs milliseconds."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from m2a.models.compiling.graphs import Compiled, Graph

SMALL_PIXELS = 128 * 128  # a larger frame keeps all threads busy by itself
GROUP = 8  # of small frames; up to half as many are quicker one by one


class Batched:
    """An input with one dimension is the same for all frames."""

    def __init__(self, graph: Graph, floats: str, threads: int) -> None:
        self.one, self.groups = Compiled(_for_rows(graph, 1), floats, threads), None
        if np.prod(graph.input(0).get_partial_shape()[2:].to_shape()) <= SMALL_PIXELS:
            self.groups = Compiled(_for_rows(graph, GROUP), floats, threads)

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """A graph can't be paused, so the server's turns change at torch's slices between calls."""
        start, count, outputs = 0, len(inputs[0]), []
        while start < count:
            groups = self.groups if count - start > GROUP / 2 else None
            compiled, size = (groups, GROUP) if groups else (self.one, 1)
            outputs.append(compiled([_rows(each, start, size) for each in inputs]))
            start += size
        by_output = zip(*(each.to_tuple() for each in outputs), strict=True)
        return [torch.from_numpy(np.concatenate(parts)[:count]) for parts in by_output]


def _for_rows(graph: Graph, rows: int) -> Graph:
    graph, shapes = graph.clone(), [each.get_partial_shape() for each in graph.inputs]
    graph.reshape({n: [rows, *shape[1:]] for n, shape in enumerate(shapes) if shape.is_dynamic})
    return graph


def _rows(values: Tensor, first: int, count: int) -> np.ndarray:
    """The last group is filled up with its own rows."""
    if values.ndim == 1:
        return values.numpy()
    rows = values[first : first + count].numpy()
    return rows if len(rows) == count else np.resize(rows, (count, *rows.shape[1:]))
