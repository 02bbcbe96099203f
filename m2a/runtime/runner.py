"""Running passes: from images and weights to logits and gradients. It knows nothing of streams."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from m2a.models.model import Model
from m2a.models.parameters import NORM_GROUPS, Weights
from m2a.runtime.passes import Outcome, Pass, Work

T = TypeVar("T")

NORMS = (F.layer_norm, F.group_norm, F.batch_norm)


def run_sync(model: Model, work: Work[T]) -> T:
    """Do a piece of work from start to end, in this thread."""
    try:
        current = next(work)
        while True:
            current = work.send(run(model, [current])[0])
    except StopIteration as end:
        result: T = end.value
        return result


def run(model: Model, passes: Sequence[Pass]) -> list[Outcome]:
    """Run passes as one, each row with its own weights. Those that can't share run in turn."""
    passes = [_with_leaf_parameters(each) for each in passes]
    with torch.enable_grad():
        if _can_merge(model, passes):
            outcomes = _forward_merged(model, passes)
        else:
            outcomes = [_forward_alone(model, each) for each in passes]
        pairs = list(zip(passes, outcomes, strict=True))
        losses = [each.loss(outcome.logits) for each, outcome in pairs if each.loss]
        if any(loss.requires_grad for loss in losses):
            torch.stack(losses).sum().backward()
    return [_with_gradient(*pair) for pair in pairs]


class Preemptible(TorchFunctionMode):
    """Inside this block, `give_way` is called before each operation, and at each norm's gradient.

    It may run other passes, so that a long one doesn't hold up an answer.
    """

    def __init__(self, give_way: Callable[[], None]) -> None:
        super().__init__()
        self.give_way = give_way

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.give_way()
        if func in NORMS and args[0].requires_grad:
            args[0].register_hook(lambda gradient: self.give_way())
        return func(*args, **kwargs or {})


def _can_merge(model: Model, passes: Sequence[Pass]) -> bool:
    shares = len(passes) == 1 or model.merges_streams
    return shares and not model.has_batch_norm and all(map(_only_norms_differ, passes))


def _only_norms_differ(job: Pass) -> bool:
    usual_way = job.route is None and job.weights.forward is None
    return usual_way and job.weights.parameters.keys() <= set(NORM_GROUPS)


def _forward_alone(model: Model, job: Pass) -> Outcome:
    """One view at a time, so that each has BatchNorm statistics of its own."""
    if job.route:
        with model.using(job.weights) as (network, _):
            return Outcome(job.route(network, job.views), None, model.norms.source_statistics, {})
    outputs, statistics = zip(*(model.forward(v, job.weights) for v in job.views), strict=True)
    return Outcome([output.logits for output in outputs], outputs[0].features, statistics[0], {})


def _forward_merged(model: Model, passes: Sequence[Pass]) -> list[Outcome]:
    parameters = passes[0].weights.parameters
    if len(passes) > 1:
        parameters = {
            name: torch.cat([_for_each_row(each, name, source) for each in passes])
            for name, source in model.source.parameters.items()
            if any(name in each.weights.parameters for each in passes)
        }
    images = torch.cat([view for each in passes for view in each.views])
    (output, statistics), outcomes, start = model.forward(images, Weights(parameters)), [], 0
    for each in passes:
        sizes = [len(view) for view in each.views]
        logits = output.logits[start : start + each.rows].split(sizes)
        features = None if output.features is None else output.features[start : start + sizes[0]]
        outcomes.append(Outcome(logits, features, statistics, {}))
        start += each.rows
    return outcomes


def _for_each_row(job: Pass, group: str, source: torch.Tensor) -> torch.Tensor:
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
