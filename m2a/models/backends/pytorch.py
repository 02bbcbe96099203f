"""A torch network that is never written to. Each pass brings its own stream's parameters."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice, repeat
from typing import Self

import torch
from torch import Tensor, nn

from m2a.models import hardware
from m2a.models.adapters import Adapter, Detector
from m2a.models.backends.base import Backend, Outcome, Output, Pass
from m2a.models.backends.linear import copied_bytes
from m2a.models.backends.norms import Norms
from m2a.models.backends.other_weights import network_with, other_weights, paired
from m2a.models.backends.vit_savings import choose_attention, skip_unread_tokens, speed_up_products
from m2a.models.fingerprints import fingerprint
from m2a.models.parameters import NORM_GROUPS, OTHER_WEIGHTS, Weights
from m2a.models.preprocessing import Preprocessing

_running = threading.local()  # holds what the head is given in this thread's pass


class TorchBackend(Backend):
    runtime = "torch"

    def __init__(
        self,
        network: nn.Module,
        head: nn.Module | None,
        preprocessing: Preprocessing,
        device: torch.device,
        precision: str,
    ) -> None:
        """It takes over the network. What its `head` is given are the features."""
        self.preprocessing, self.fingerprints = preprocessing, [fingerprint(network)]
        self.device, self.precision = device, precision
        self.floats = hardware.float_precision(device, precision)
        self.network = network.eval().requires_grad_(False).to(self.device)
        self.norms = Norms(network)
        self.source_statistics = self.norms.source_statistics
        self.has_batch_norm = len(self.source_statistics) > 0
        self.source = Weights(self.norms.groups, self.source_statistics)
        self.gives_gradients = bool(self.norms.names)
        # Another library's network may put something other than frames first in its tensors.
        self.merges_streams = self.norms.all_plain and not isinstance(network, Adapter)
        self.can_enlarge = isinstance(network, Detector)
        if head is not None:
            head.register_forward_pre_hook(_record_head_input)
        skip_unread_tokens(network)
        self._autocasts, self.weight_bytes = False, _weight_bytes(network)

    def tune(self) -> Self:
        """Fit the network, which is plain fp32 until now, to the device and the precision."""
        network = self.network
        choose_attention(network, self.device, self.floats)
        self._autocasts = self.floats == "bf16" and not isinstance(network, Detector)
        if self.floats == "bf16":
            _lower_precision(network, self.device)
        if self.precision != "bf16" and hardware.has_onednn(self.device):
            speed_up_products(network, int8=self.precision == "int8")
        self.weight_bytes = _weight_bytes(network)
        return self

    def forward(self, images: Tensor, weights: Weights) -> tuple[Output, Tensor]:
        images = self.joined([images]).contiguous(memory_format=hardware.image_layout(self.device))
        seen: list[Tensor] = []
        paused, _running.head_inputs = getattr(_running, "head_inputs", None), seen
        try:
            with self.using(weights) as (network, statistics):
                own = weights.forward
                logits = own(network, images, weights.parameters) if own else network(images)
        finally:
            _running.head_inputs = paused
        output = Output(logits.float(), seen[0].detach().float() if seen else None)
        return output, torch.cat([self.norms.source[:0], *statistics])

    def for_answer(self, pixels: Tensor, aspect: float | None, enlargement: float) -> Tensor:
        """Frames of one size stay bytes, so that all streams' in a pass are normalised at once."""
        is_plain = pixels.dtype == torch.uint8 and not self.preprocessing.keep_aspect
        stays = is_plain and self.device.type == "cpu"
        return pixels if stays else self.normalise(pixels, aspect, enlargement)

    def joined(self, views: Sequence[Tensor]) -> Tensor:
        """As the network takes them."""
        if len({view.dtype for view in views}) > 1:
            views = [self.joined([view]) for view in views]
        images = torch.cat(list(views)) if len(views) > 1 else views[0]
        return images if images.is_floating_point() else self.normalise(images)

    def run(self, passes: Sequence[Pass]) -> list[Outcome]:
        """As one, each row with its own weights. Passes that can't share run in turn."""
        passes = [_with_leaf_parameters(each) for each in passes]
        with torch.enable_grad():
            outcomes = self._run_merged(passes) if self._can_merge(passes) else super().run(passes)
            pairs = list(zip(passes, outcomes, strict=True))
            losses = [each.loss(outcome.logits) for each, outcome in pairs if each.loss]
            if any(loss.requires_grad for loss in losses):
                torch.stack(losses).sum().backward()
        return [_with_gradient(*pair) for pair in pairs]

    @contextmanager
    def using(self, weights: Weights) -> Iterator[tuple[nn.Module, tuple[Tensor, ...]]]:
        """A network that has these weights inside the block, and its BatchNorm statistics."""
        network, others = self.network, weights.parameters.get(OTHER_WEIGHTS)
        with (
            self.norms.bind(weights) as statistics,
            torch.autocast(self.device.type, torch.bfloat16, enabled=self._autocasts),
        ):
            yield (
                network if others is None else network_with(network, self.norms, others),
                statistics,
            )

    def parameters(self, group: str) -> Tensor:
        if group != OTHER_WEIGHTS:
            return super().parameters(group)
        return torch.cat(
            [each.float().flatten() for each in other_weights(self.network, self.norms)]
        )

    def write(self, weights: Weights, network: nn.Module) -> None:
        """Fold weights into an ordinary copy of the network."""
        self.norms.write(weights, network)
        if OTHER_WEIGHTS in weights.parameters:
            for weight, values in paired(network, self.norms, weights.parameters[OTHER_WEIGHTS]):
                weight.data.copy_(values)

    def _can_merge(self, passes: Sequence[Pass]) -> bool:
        shares = len(passes) == 1 or self.merges_streams
        return shares and not self.has_batch_norm and all(map(only_norms_differ, passes))

    def _run_alone(self, job: Pass) -> Outcome:
        if not job.route:
            return super()._run_alone(job)
        with self.using(job.weights) as (network, _):
            return Outcome(job.route(network, job.views), None, self.norms.source_statistics, {})

    def _run_merged(self, passes: Sequence[Pass]) -> list[Outcome]:
        parameters = passes[0].weights.parameters
        if len(passes) > 1:
            parameters = {
                name: torch.cat([_for_each_row(each, name, source) for each in passes])
                for name, source in self.source.parameters.items()
                if any(name in each.weights.parameters for each in passes)
            }
        images = self.joined([view for each in passes for view in each.views])
        return outcomes_of(passes, *self.forward(images, Weights(parameters)))


def outcomes_of(passes: Sequence[Pass], output: Output, statistics: Tensor) -> list[Outcome]:
    """From the output of all their views together."""
    sizes = [view.shape[0] for each in passes for view in each.views]
    features: Iterable[Tensor | None] = repeat(output.features if len(sizes) == 1 else None)
    if output.features is not None and len(output.features) == sum(sizes):
        features = output.features.split_with_sizes(sizes)
    views, outcomes = zip(output.logits.split_with_sizes(sizes), features, strict=False), []
    for each in passes:
        logits, own_features = zip(*islice(views, len(each.views)), strict=True)
        outcomes.append(Outcome(logits, own_features[0], statistics, {}))
    return outcomes


def only_norms_differ(job: Pass) -> bool:
    usual_way = job.route is None and job.weights.forward is None
    return usual_way and job.weights.parameters.keys() <= set(NORM_GROUPS)


def _for_each_row(job: Pass, group: str, source: Tensor) -> Tensor:
    return job.weights.parameters.get(group, source).expand(job.rows, -1)


def _with_leaf_parameters(job: Pass) -> Pass:
    if job.loss is None:
        return job
    leaves = {
        name: group.detach().requires_grad_() for name, group in job.weights.parameters.items()
    }
    return replace(job, weights=replace(job.weights, parameters=leaves))


def _with_gradient(job: Pass, outcome: Outcome) -> Outcome:
    gradient = {
        name: torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
        for name, leaf in job.weights.parameters.items()
        if job.loss
    }
    return replace(outcome, logits=[view.detach() for view in outcome.logits], gradient=gradient)


def _weight_bytes(network: nn.Module) -> int:
    return sum(tensor.nbytes for tensor in network.state_dict().values()) + copied_bytes(network)


def _lower_precision(network: nn.Module, device: torch.device) -> None:
    """A detector places its boxes in fp32, since bf16 has only 256 steps across half a frame."""
    parts = network.feature_extractors if isinstance(network, Detector) else [network]
    for part in parts:
        if part is not network:
            part.forward = partial(hardware.in_bf16, device, part.forward)
        for module in part.modules():
            if isinstance(module, nn.Linear | nn.Conv2d):  # else autocast converts at every pass
                for weight in module.parameters(recurse=False):
                    weight.data = weight.data.to(torch.bfloat16)


def _record_head_input(head: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    if (seen := getattr(_running, "head_inputs", None)) is not None:
        seen.append(inputs[0])
