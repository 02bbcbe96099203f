"""What is recorded of a model's clean frames: their spectrum, and a ViT's features of them."""

import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Annotated, Self

import numpy as np
import torch
from pydantic import BaseModel, Field, model_validator
from torch import Tensor

from m2a.data.json_files import blaming, read_object
from m2a.equaliser.speckle import speckled_share
from m2a.equaliser.spectra import (
    MOST_LOG_POWER,
    RINGS,
    Rings,
    are_flat,
    are_grey,
    departure,
    log_saturation,
    with_usual_colour,
)
from m2a.errors import DataError, ModelError
from m2a.files import write_whole
from m2a.media.resizing import resized

FORMAT = "m2a-calibration"
VERSION = 1
FILE = "calibration.json"  # in a model's folder
LEAST_FRAMES = 2
MOST_FRAMES = 512  # more change nothing

LogPower = Annotated[float, Field(ge=-MOST_LOG_POWER, le=MOST_LOG_POWER)]
Feature = Annotated[float, Field(ge=-1e6, le=1e6)]
ByRing = Annotated[list[LogPower], Field(min_length=RINGS, max_length=RINGS)]


class SourceFeatures(BaseModel, frozen=True, allow_inf_nan=False):
    """By channel of what the head is given. Some baselines align a stream's features to these."""

    fingerprint: str  # of the backbone that they were measured with
    mean: list[Feature]
    std: list[Feature]

    @model_validator(mode="after")
    def _has_both_for_each_channel(self) -> Self:
        if len(self.mean) != len(self.std):
            raise ValueError("its features need as many means as standard deviations")
        return self


class Calibration(BaseModel, frozen=True, allow_inf_nan=False):
    """The equaliser matches a stream's spectrum to this one."""

    frames: int = Field(ge=LEAST_FRAMES)
    frequencies: list[Annotated[float, Field(ge=1e-6, lt=1)]]  # in cycles a pixel
    log_power: tuple[ByRing, ByRing, ByRing]
    log_saturation: LogPower
    spread: float = Field(ge=0, le=10)  # a single frame's usual departure from it
    speckle: float = Field(ge=0, le=1)  # the share of pixels that pass for specks
    features: SourceFeatures | None = None

    @model_validator(mode="after")
    def _has_rising_frequencies(self) -> Self:
        if len(self.frequencies) != RINGS or self.frequencies != sorted(set(self.frequencies)):
            raise ValueError(f"it needs {RINGS} rising frequencies")
        return self

    @classmethod
    def measure(cls, frames: Iterable[Tensor], size: tuple[int, int]) -> Self:
        """From frames as the model gets them. Blank ones are left out."""
        rings = Rings.of(*size)
        measured, saturations, speckles = [], [], []
        for frame in (resized(each[None], size)[0] for each in frames):
            if not are_flat(spectrum := rings.log_power(frame[None]).numpy())[0]:
                measured.append(spectrum)
                saturations.append(log_saturation(frame[None]))
                speckles.append(speckled_share(frame[None]))
        if len(measured) < LEAST_FRAMES:
            raise DataError(f"calibration needs at least {LEAST_FRAMES} frames that aren't blank")
        spectra = np.concatenate(measured)
        if len(coloured := spectra[~are_grey(spectra)]):
            spectra = with_usual_colour(spectra, coloured.mean(0))
        by_frame = torch.from_numpy(spectra)
        mean = by_frame.mean(0)
        return cls(
            frames=len(spectra),
            frequencies=rings.frequencies.double().round(decimals=6).tolist(),
            log_power=tuple(mean.double().round(decimals=3).tolist()),
            log_saturation=round(float(np.mean(saturations)), 3),
            spread=round(float(np.mean([departure(each, mean) for each in by_frame])), 3),
            speckle=round(float(np.mean(speckles)), 3),
        )

    @classmethod
    def read(cls, path: Path) -> Self:
        with blaming(path, "make it again with `m2a calibrate`", ModelError):
            stored = read_object(path)
            if stored.get("format") != FORMAT:
                raise ValueError("it isn't a calibration")
            if stored["version"] > VERSION:
                raise ModelError(f"{path} is in format {stored['version']}; upgrade m2a")
            return cls.model_validate(stored)

    def write(self, path: Path) -> None:
        content = {"format": FORMAT, "version": VERSION} | self.model_dump(exclude_none=True)
        write_whole(path, f"{json.dumps(content)}\n".encode())

    def at(self, rings: Rings) -> Tensor:
        """The log power in those rings. Past its own, power falls as 1/f², as it does in photos."""
        ours, theirs = np.log(self.frequencies), rings.frequencies.log().numpy()
        # A smaller frame shows the same shapes in fewer pixels; a larger one shows new detail.
        matched = theirs - max(theirs[0] - ours[0], 0)
        levelled = [
            np.interp(matched, ours, power + 2 * ours) for power in np.array(self.log_power)
        ]
        log_power = torch.from_numpy(np.array(levelled) - 2 * theirs).float()
        return log_power.clamp(-MOST_LOG_POWER, MOST_LOG_POWER)


@cache
def of_photographs() -> Calibration:
    """For a model that has none of its own. docs/reference/adapting.md says how it was made."""
    return Calibration.read(Path(__file__).with_name("photographs.json"))
