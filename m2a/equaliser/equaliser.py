"""Matching a stream's power spectrum to that of the model's clean frames.

Noise, blur, fog and low contrast each change a frame's spectrum, and a change of class hardly does.
So a linear filter can undo much of them, with no label and no gradient.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from m2a.averages import moving_weight
from m2a.equaliser.calibration import Calibration
from m2a.equaliser.gains import MOST_GAIN, log_gains, ramp
from m2a.equaliser.haze import dehaze
from m2a.equaliser.speckle import despeckle, speckled_share
from m2a.equaliser.spectra import (
    MOST_LOG_POWER,
    NO_SPECTRUM,
    Condition,
    Rings,
    are_flat,
    departure,
    log_saturation,
    with_usual_colour,
)
from m2a.stored import NOT_STORED, Record, Stored
from m2a.values import replace

MEASURED_FRAMES = 16  # of a batch, at most
WINDOW = 48  # frames
NEW_SCENE = 2.5  # a batch's departure from the stream's mean, over its usual one
LEAST_JUMP = 0.1
SMALL_DEPARTURE = 0.3  # is left alone; twice that is corrected in full
NOISY = 10  # levels of 255; at twice that, a detector's frames aren't enlarged
BLURRED = 0.25  # a sharpness; the same at half of that
SPECKLED = 0.1  # of the pixels
EVIDENCE_WINDOW = 64  # frames
LEAST_ERROR = 0.1  # of the log confidence gained, so that a frame or two decide nothing
FRAMES_AT_ONCE = 8  # so that memory doesn't follow the batch
CLEAN_STRIDE = 32  # frames for each that is measured, while a fixed view is clean
DETECTOR_STRIDE = 16  # and while a detector's need no filter, since a small one would feel it
IDLE_STRIDE, FILTERING_STRIDE = 8, 4  # otherwise, once a scene has filled its window
FEW_PIXELS = 128 * 128  # small frames that add up to this are measured about as soon as one
HAZE_GAIN = 3  # at most, unless the whole stream has lost more
LEAST_SHARPNESS = 0.5  # of frames that are only hazy

# Many views, or one that is clean, has become degraded, or has never been seen clean.
View = Literal["many", "many, clean at first", "clean", "degraded", "never clean"]


@dataclass(frozen=True)
class CleanLook(Stored):
    """A camera's own, which takes the calibration's place."""

    log_power: tuple[float, ...] = NO_SPECTRUM
    log_saturation: float = 0.0
    frames: int = 0  # that it is the mean of
    scene: int = 0  # that they were in

    def __bool__(self) -> bool:
        return self.frames > 0


@dataclass(frozen=True)
class Equaliser(Stored):
    """One stream's. While it is off it measures nothing, and so has nothing to repair."""

    is_on: bool = field(metadata=NOT_STORED)
    spares_noise: bool = field(metadata=NOT_STORED)  # whether such frames may stay small
    may_dehaze: bool = field(metadata=NOT_STORED)  # in place of the filter
    rings: Rings = field(metadata=NOT_STORED)
    calibration: Calibration = field(metadata=NOT_STORED)
    reference: Tensor = field(metadata=NOT_STORED)  # its log power in these rings

    log_power: Tensor  # the scene's moving mean, after any despeckling
    log_saturation: float = 0.0
    speckle: float = 0.0
    scene: int = 0  # counts the sudden changes
    frames: int = 0  # of this scene
    usual_jump: float = 0.0  # a batch's departure from `log_power`
    confidence_gained: float = 0.0  # by the frozen model from the repair, as a fading sum of logs
    gain_variance: float = 0.0  # of that sum
    view: View = "many"
    clean: CleanLook = CleanLook()
    unmeasured: int = 0  # frames since the last that was

    @classmethod
    def start(
        cls, clean: Calibration, size: tuple[int, int], is_on: bool, spares: bool, dehazes: bool
    ) -> Self:
        reference = clean.at(rings := Rings.of(*size))
        return cls(is_on, spares, dehazes, rings, clean, reference, reference)

    @cached_property
    def target(self) -> Tensor:
        if not self._has_own_target:
            return self.reference
        return torch.tensor(self.clean.log_power).view(3, -1).clamp(-MOST_LOG_POWER, MOST_LOG_POWER)

    @cached_property
    def need(self) -> float:
        """The share of the departure to correct. A few pictures may well depart by chance.

        One view is one picture, however many frames show it.
        """
        if self.view == "clean":
            return 0.0
        has_many = self.view.startswith("many")
        by_chance = self._by_chance(max(self.frames, 1) if has_many else 1)
        if self._has_own_target:
            by_chance = has_many * math.hypot(by_chance, self._by_chance(self.clean.frames))
        return ramp(departure(self.log_power, self.target), math.hypot(SMALL_DEPARTURE, by_chance))

    @property
    def has_repair(self) -> bool:
        return self.frames > 0 and (self.need > 0 or self.despeckles)

    @property
    def is_repairing(self) -> bool:
        return self.has_repair and self.trusted

    @property
    def despeckles(self) -> bool:
        return self.view != "clean" and self._is_speckled(self.speckle)

    @cached_property
    def dehazes(self) -> bool:
        if not (self.may_dehaze and self.has_repair) or self.despeckles or self.view == "degraded":
            return False
        faults, sharpness = self.condition.faults, self.condition.sharpness
        is_hazy = "less contrast" in faults and "more noise" not in faults
        return is_hazy and sharpness > LEAST_SHARPNESS

    @property
    def trusted(self) -> bool:
        """Until the repair lowers the frozen model's confidence by over a standard error."""
        return self.confidence_gained >= -math.sqrt(abs(self.gain_variance) + LEAST_ERROR**2)

    @cached_property
    def condition(self) -> Condition:
        return Condition.of(self.log_power, self.target)

    @property
    def enlargement(self) -> float:
        """Enlarging a frame brings out small objects, unless its detail is noise or blur."""
        if not (self.spares_noise and self.has_repair):
            return 1.0
        seen = Condition.of_brightness(self.log_power, self.target)
        lost = max(ramp(seen.noise, NOISY), ramp(1 / seen.sharpness, 1 / BLURRED), self.despeckles)
        return 1 - round(2 * lost) / 2  # in steps, since each new size of input is slow at first

    def follow(self, frames: Tensor, view: View) -> Self:
        """With a batch of uint8 frames, before it is answered. It measures as few as it needs."""
        if not self.is_on:
            return self
        before, has_many = self, view.startswith("many")
        if view != self.view:
            is_news = {view, self.view} & {"clean", "degraded"}
            clean = CleanLook() if has_many and not self.view.startswith("many") else self.clean
            before = replace(self._in_new_scene() if is_news else self, view=view, clean=clean)
        due, left = divmod(before.unmeasured + len(frames), stride := before._stride)
        if before.frames and not due and (before.clean or view != "clean"):
            skipped = replace(before, unmeasured=left)
            vars(skipped).update(vars(before), unmeasured=left)  # its cached values still hold
            return skipped
        stride = min(stride, math.ceil(frames[:, 0].numel() / FEW_PIXELS))
        after = before.measure(frames[(len(frames) - 1) % stride :: stride])
        clean = after.clean
        is_forming = has_many and clean and clean.scene == after.scene and before.frames < WINDOW
        if is_forming or (not clean and view in ("clean", "many, clean at first")):
            log_power = tuple(after.log_power.flatten().tolist())
            clean = CleanLook(log_power, after.log_saturation, after.frames, after.scene)
        return replace(after, unmeasured=left, clean=clean)

    def measure(self, frames: Tensor) -> Self:
        sample = frames[:: math.ceil(len(frames) / MEASURED_FRAMES)]
        if self._is_speckled(speckle := speckled_share(sample)):
            sample = despeckle(sample)
        rings = self._rings_for(sample)
        spectra, reference = rings.log_power(sample).numpy(), self.reference.numpy()
        if (flat := are_flat(spectra)).all():
            return self
        count = len(frames) * int(sum(~flat)) // len(sample)
        if flat.any():
            sample, spectra = sample[~flat], spectra[~flat]
        if rings is not self.rings:  # the same departure, in the rings of the model's size
            spectra = spectra - self.calibration.at(rings).numpy() + reference
        log_power = torch.from_numpy(with_usual_colour(spectra, reference).mean(0))
        by_chance = self._by_chance(len(sample))
        jump, usual = departure(log_power, self.log_power), self.usual_jump or by_chance
        limit = max(NEW_SCENE * max(usual, by_chance), LEAST_JUMP)
        before = self._in_new_scene() if jump > limit else self
        weight = moving_weight(count, before.frames, WINDOW)
        return replace(
            before,
            log_power=before.log_power.lerp(log_power, weight),
            log_saturation=_lerp(before.log_saturation, log_saturation(sample), weight),
            speckle=_lerp(before.speckle, speckle, weight),
            frames=before.frames + count,
            usual_jump=_lerp(usual, min(jump, limit), 1 / 4),
        )

    def breaks_with(self, earlier: Self) -> bool:
        """Whether this filter would ruin frames that the earlier one has measured."""
        return self.scene != earlier.scene and (self.has_repair or earlier.has_repair)

    def apply(self, frames: Tensor) -> Tensor:
        """Frames as both models get them. It is traced into an ONNX export."""
        return self.repair(frames) if self.trusted else frames

    def repair(self, frames: Tensor) -> Tensor:
        if not self.has_repair:
            return frames

        def repaired(part: Tensor) -> Tensor:
            if self.dehazes:
                most = min(max(HAZE_GAIN, 1 / self.condition.contrast), MOST_GAIN)
                return dehaze(part, most, self.need)
            rings = self._rings_for(part)
            response = rings.response(*self._log_gains)
            # A linear filter would only smear a speck.
            return rings.filter(despeckle(part) if self.despeckles else part, response)

        if torch.compiler.is_compiling() or len(frames) <= FRAMES_AT_ONCE:
            return repaired(frames)
        return torch.cat(list(map(repaired, frames.split(FRAMES_AT_ONCE))))

    def judge(self, repaired: Tensor, raw: Tensor) -> Self:
        """Weigh the frozen model's clarity in the same frames, with and without the repair."""
        gains = (repaired / raw).log()
        kept = (1 - 1 / EVIDENCE_WINDOW) ** len(gains)
        return replace(
            self,
            confidence_gained=kept * self.confidence_gained + gains.sum().item(),
            gain_variance=kept**2 * self.gain_variance + gains.square().sum().item(),
        )

    def with_verdict_of(self, learned: Self) -> Self:
        """With `budget: auto`, answering measures while learning judges. This joins the two."""
        if learned.scene != self.scene:
            return self
        gained, variance = learned.confidence_gained, learned.gain_variance
        return replace(self, confidence_gained=gained, gain_variance=variance)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() if self.frames else {}

    def load_state_dict(self, record: Record) -> Self:
        loaded = super().load_state_dict(record) if record.has("log_power") else self
        return loaded if self.is_on else self

    def explain(self) -> str:
        if not self.has_repair:
            return ""
        faults = [*self.condition.faults, *["speckle"] * self.despeckles]
        seen = f"The frames have {' and '.join(faults) or 'another spectrum'}"
        if self.trusted:
            return f"{seen}, so they are equalised."
        return f"{seen}, but equalising them makes the frozen model less sure, so it is paused."

    @property
    def _has_own_target(self) -> bool:
        return self.view not in ("many", "never clean") and bool(self.clean)

    @property
    def _stride(self) -> int:
        if self.view == "clean":
            return CLEAN_STRIDE
        is_filtering = self.has_repair and not self.dehazes
        if self.may_dehaze and self.frames and not is_filtering:
            return DETECTOR_STRIDE
        if self.frames < WINDOW:
            return 1
        return FILTERING_STRIDE if is_filtering else IDLE_STRIDE

    def _rings_for(self, frames: Tensor) -> Rings:
        """Frames that keep their aspect have sizes of their own."""
        return self.rings if frames.shape[2:] == self.rings.size else Rings.of(*frames.shape[2:])

    def _is_speckled(self, share: float) -> bool:
        return share > max(SPECKLED, 2 * self.calibration.speckle)

    def _in_new_scene(self) -> Self:
        return replace(
            self, scene=self.scene + 1, frames=0, confidence_gained=0.0, gain_variance=0.0
        )

    def _by_chance(self, frames: int) -> float:
        """The usual departure of that many clean frames' mean."""
        return self.calibration.spread / math.sqrt(frames)

    @cached_property
    def _log_gains(self) -> tuple[np.ndarray, float]:
        usual = self.clean if self._has_own_target else self.calibration
        faded = usual.log_saturation - self.log_saturation
        by_ring, saturation = log_gains((self.target - self.log_power).numpy(), faded)
        return self.need * by_ring, self.need * saturation


def _lerp(average: float, new: float, weight: float) -> float:
    return average + weight * (new - average)
