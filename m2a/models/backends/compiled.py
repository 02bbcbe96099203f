"""A torch network whose answers come from a compiled graph. Learning stays on torch.

Each row's norm layers are an input of the graph, so one graph serves every stream.
"""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from m2a.models.backends.base import Outcome, Output, Pass
from m2a.models.backends.pytorch import TorchBackend, only_norms_differ, outcomes_of
from m2a.models.compiling.batches import Batched


class CompiledBackend(TorchBackend):
    @cached_property
    def graphs(self) -> dict[str, Batched]:
        """The "adapted" one, and with BatchNorm a "frozen" one, whose constants make it quicker."""
        return {}

    def run(self, passes: Sequence[Pass]) -> list[Outcome]:
        graphs, outcomes = list(map(self._graph_for, passes)), dict[int, Outcome]()
        for graph in dict.fromkeys(graphs):
            places = [place for place, each in enumerate(graphs) if each is graph]
            alike = [passes[place] for place in places]
            if graph is None:
                found = super().run(alike)
            elif self.merges_streams:
                found = self._answer(graph, alike)
            else:
                found = [self._answer(graph, [each])[0] for each in alike]
            outcomes.update(zip(places, found, strict=True))
        return [outcomes[place] for place in range(len(passes))]

    def _graph_for(self, job: Pass) -> Batched | None:
        weights, measures = job.weights, job.weights.statistics is None and self.has_batch_norm
        if job.loss or weights.for_learning or measures or not only_norms_differ(job):
            return None
        is_source = weights.parameters is self.source.parameters
        return (is_source and self.graphs.get("frozen")) or self.graphs.get("adapted")

    def _answer(self, graph: Batched, passes: Sequence[Pass]) -> list[Outcome]:
        images = self.joined([view for each in passes for view in each.views])
        inputs = [images] if graph is self.graphs.get("frozen") else [images, self.norms_of(passes)]
        return outcomes_of(passes, Output(*graph(inputs)), self.source_statistics)

    def norms_of(self, passes: Sequence[Pass]) -> Tensor:
        """For each row, unless all rows must share them."""
        folded = self.norms.folded([each.weights for each in passes])
        rows = [each.rows for each in passes]
        return torch.from_numpy(folded.repeat(rows, 0) if self.merges_streams else folded[0])
