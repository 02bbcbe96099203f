"""The flags by which any command opens a model."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, PrivateAttr, model_validator

from m2a.cli import names
from m2a.models.decoders import LAYOUTS
from m2a.models.loading import DEFAULT_MODEL, load_model
from m2a.models.model import Model
from m2a.models.preprocessing import parse_size
from m2a.tasks import TASKS

RGB = r"^\d*\.?\d+(, ?\d*\.?\d+){2}$"


class ModelOptions(BaseModel):
    model: str = Field(
        DEFAULT_MODEL,
        description="a timm name, a Hugging Face id, torchvision/NAME, a folder or a .onnx file",
    )
    task: str | None = Field(
        None, description=f"one of {', '.join(TASKS)}, for a model that doesn't tell its own"
    )
    layout: str | None = Field(
        None, description=f"one of {', '.join(LAYOUTS)}, for an ONNX detector that doesn't tell"
    )
    weights: Path | None = Field(
        None, description="your own state dict or checkpoint, for the architecture in `model`"
    )
    calibration: Path | None = Field(
        None, description="a file from `m2a calibrate`, over the one in the model's folder"
    )
    labels: str | None = Field(
        None, description="class names, which a CLIP needs: a,b,c or a file of lines"
    )
    image_size: str | None = Field(
        None, pattern=r"^\d+([xX]\d+)?$", description="N or WIDTHxHEIGHT, over the model's own"
    )
    mean: str | None = Field(
        None, pattern=RGB, description="r,g,b from 0 to 1, over the model's own"
    )
    std: str | None = Field(None, pattern=RGB, description="r,g,b, over the model's own")
    crop: float | None = Field(
        None, description="share that the centre crop keeps; 0 resizes whole"
    )
    interpolation: str | None = Field(
        None, description="such as bilinear, or OpenCV's linear, over the model's own"
    )
    transform_input: Literal["true", "false"] | None = Field(
        None, description="as torchvision's GoogLeNet or Inception v3 was trained"
    )

    def model_arguments(self) -> dict[str, Any]:
        """For `load_model` and `prepare_checkpoint`."""
        given = self.model_dump(include=ModelOptions.model_fields.keys() - {"model", "image_size"})
        given |= {
            "labels": self.labels and names(self.labels),
            "size": self.image_size and parse_size(self.image_size),
            "mean": self.mean and tuple(map(float, self.mean.split(","))),
            "std": self.std and tuple(map(float, self.std.split(","))),
        }
        return {name: value for name, value in given.items() if value is not None}


class PairOptions(ModelOptions):
    """A model, and a classifier beside it. A flag is the first one's unless it names the other."""

    classifier: str | None = Field(
        None,
        description="[NAME=]SOURCE, to name what a detector tracks; its own flags take NAME=VALUE, "
        "such as --image-size classifier=112",
    )
    _classifier: ModelOptions | None = PrivateAttr(None)

    @model_validator(mode="wrap")
    @classmethod
    def _by_model(cls, given: Any, validate: Callable[[Any], Self]) -> Self:
        """A flag that was repeated has a line for each value, and so may a variable."""
        first, source = _name_and_source(given.get("model") or "")
        second, own = _name_and_source(given.get("classifier") or "")
        second = second or "classifier"
        if own and first == second:
            raise ValueError(f"both models are named {first}; give one another name")
        ours, theirs = dict(given) | ({"model": source} if source else {}), {"model": own}
        for flag in OWN_FLAGS:
            for value in ours.pop(flag).split("\n") if isinstance(given.get(flag), str) else ():
                name, bare = _name_and_source(value)
                if name == second and not own:
                    raise ValueError(f"{value} is for a classifier; give one with --classifier")
                (theirs if name == second else ours)[flag] = (
                    bare if name in (first, second) else value
                )
        options = validate(ours)
        options._classifier = ModelOptions.model_validate(theirs) if own else None
        return options

    def load(self, **hardware: Any) -> Model:
        model = load_model(self.model, **self.model_arguments(), **hardware)
        if not (own := self._classifier):
            return model
        return model.with_classifier(load_model(own.model, **own.model_arguments(), **hardware))


OWN_FLAGS = [name for name in ModelOptions.model_fields if name != "model"]
REPEATED_FLAGS = dict.fromkeys(OWN_FLAGS, "\n")


def _name_and_source(text: str) -> tuple[str, str]:
    """A path may hold `=` too."""
    named = re.fullmatch(r"([\w-]+)=(.+)", text, re.DOTALL)
    return (named[1], named[2]) if named and not os.path.exists(text) else ("", text)
