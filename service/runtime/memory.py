"""What the server's work costs in memory, and the most that its limits add up to."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import psutil
import torch
from torch import Tensor

from m2a import budget
from m2a.adapt import baselines, refused_methods
from m2a.media.limits import most_decoding_bytes
from m2a.models.backends.base import Pass
from m2a.models.model import Model
from m2a.naming.crops import MOST_AT_ONCE
from m2a.state.pending import MOST_PENDING
from m2a.state.snapshot import LONGEST_HEADER
from m2a.state.stream import State
from m2a.teaching.glimpses import MOST_FEATURES, MOST_ROWS
from service.config import MB, Options
from service.errors import Refusal
from service.runtime.admission import RESERVE
from service.runtime.decoders import SMALL_JOB_BYTES
from service.runtime.scheduler import INFERENCE_SHARE, STEPS_AT_ONCE, step_rows
from service.runtime.worker import NESTED_ROOMS

PROGRAM_BYTES = 1024 * MB  # Python, torch and the other libraries
BODIES_AT_ONCE = 4  # of the largest size
FRAME_COPIES = 8  # in bytes for each of a queued frame's: its own copies, and one as floats
MOST_VIEWS = 8
STATES_AT_ONCE = 5  # of a stream that trains all weights: its own, a step's, and a save's three
SCRATCH = 1.5  # gradients and temporary values come on top of the activations that are kept


@dataclass(frozen=True)
class Memory:
    model: Model
    options: Options
    row_bytes: int  # of one view of one frame, in a pass with a gradient
    classifier: "Memory | None" = None

    @classmethod
    def measure(cls, model: Model, options: Options) -> "Memory":
        return cls(model, options, int(SCRATCH * _activation_bytes(model)))

    def with_classifier(self, classifier: "Memory") -> "Memory":
        return replace(
            self, model=self.model.with_classifier(classifier.model), classifier=classifier
        )

    @cached_property
    def whole_state_bytes(self) -> int:
        return baselines.whole_state_bytes(self.model, refused_methods(self.model))

    @property
    def snapshot_bytes(self) -> int:
        """The largest that a stream of this server can give."""
        weights = self.whole_state_bytes if self.options.whole_model_streams else 0
        labels = 2 * MOST_ROWS * MOST_FEATURES if self.model.task.is_teachable else 0
        others = self.classifier.snapshot_bytes if self.classifier else 0
        return (
            LONGEST_HEADER + weights + 2 * MOST_PENDING * frame_bytes(self.model) + labels + others
        )

    @property
    def batch_bytes(self) -> float:
        """The most for one pass. Only BatchNorm makes that depend on the batch."""
        if not self.model.has_batch_norm:
            return max(self.model.pass_rows, MOST_VIEWS) * self.row_bytes
        if self.options.batch_memory_mb:
            return self.options.batch_memory_mb * MB
        if self.model.device.type == "cuda":
            return torch.cuda.get_device_properties(self.model.device).total_memory
        return 3 / 4 * int(psutil.virtual_memory().total)

    def check_batch(self, state: State, frames: int, *, adapt: bool) -> None:
        """Refuse frames whose pass wouldn't fit. BatchNorm needs them all in one."""
        if not (self.model.has_batch_norm and state.method.adapts):
            return
        settings, rows = state.settings, 0
        if adapt:
            pending = 0 if settings.budget == "auto" else len(state.pending)
            frames = max(pending + frames, settings.min_batch)
            plan, _ = budget.plan(state, frames)
            rows = plan.to_learn if plan.cheap else state.method.step_rows(settings, plan.to_learn)
        needed = max(rows, INFERENCE_SHARE * frames) * self.row_bytes
        if needed > self.batch_bytes:
            raise Refusal(
                413,
                f"BatchNorm takes these {frames} frames in one pass, which needs "
                f"{needed / MB:,.0f} MB of {self.batch_bytes / MB:,.0f}; send fewer at once, lower "
                "`views` or `min_batch`, or raise --batch-memory-mb",
            )

    @property
    def pausing_bytes(self) -> float:
        """Of the passes that run inside a paused one, and the images of those that come next."""
        model, namer = self.model, self.classifier
        row_bytes = self.row_bytes + (namer.row_bytes if namer else 0)
        images = 2 * STEPS_AT_ONCE * max(model.pass_rows, MOST_VIEWS) * 4 * frame_bytes(model)
        return sum(NESTED_ROOMS) * step_rows(model) * row_bytes + images

    @property
    def crop_bytes(self) -> int:
        if not (namer := self.classifier):
            return 0
        rows = 3 * MOST_AT_ONCE if namer.model.has_batch_norm else namer.model.pass_rows
        return rows * namer.row_bytes


def frame_bytes(model: Model) -> int:
    height, width = model.preprocessing.size
    return 3 * height * width + 4 * model.logits_shape.numel()


def body_bytes(options: Options) -> int:
    return int(BODIES_AT_ONCE * options.max_request_mb * MB)


def worst_case(each: Collection[Memory], options: Options, decoders: int) -> dict[str, int]:
    """Bytes by use, with every limit reached at once. Only their weights add up among models."""
    frames = max(options.queue_frames, options.max_files) + RESERVE * options.queue_frames
    largest_image = most_decoding_bytes(options.max_pixels, int(options.max_request_mb * MB))
    weights = [one.model.backend.weight_bytes for one in each if not one.classifier]
    whole_state = max(one.whole_state_bytes for one in each)
    uses = {
        "program": PROGRAM_BYTES + sum(weights),
        "reloading": max(weights),
        "bodies": (1 + RESERVE) * body_bytes(options),
        "decoding": decoders * SMALL_JOB_BYTES
        + max(options.decode_memory_mb * MB, largest_image)
        + decoders * largest_image * any(one.classifier for one in each),
        "queue": frames * FRAME_COPIES * max(frame_bytes(one.model) for one in each),
        "passes": max(one.batch_bytes + one.crop_bytes for one in each)
        + max(one.pausing_bytes for one in each),
        "streams": options.stream_memory_mb * MB,
        "footage": options.live_view_mb * MB,
        "whole_models": options.whole_model_streams * STATES_AT_ONCE * whole_state,
    }
    return {use: int(size) for use, size in uses.items()}


def _activation_bytes(model: Model) -> int:
    """What autograd keeps of one frame's way through the model."""
    if not model.learns:
        return 0
    kept: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    blank = torch.zeros(1, 3, *model.preprocessing.size, dtype=torch.uint8)
    job = Pass([model.backend.normalise(blank)], model.source, lambda logits: logits[0].sum())
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model.backend.run([job])
    weights = {t.untyped_storage().data_ptr() for t in model.backend.network.state_dict().values()}
    return sum(size for address, size in kept.items() if address not in weights)
