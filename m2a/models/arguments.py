"""The flags by which any command opens a model."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, PrivateAttr, model_validator

from m2a.cli import NO_MODEL, names
from m2a.errors import SettingsError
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

    def load(self, **hardware: Any) -> Model:
        return load_model(self.model, **self.model_arguments(), **hardware)


class NamedOptions(ModelOptions):
    """Models by name. A flag is the first one's unless its value names another."""

    classifier: str | None = Field(
        None,
        description="[NAME=]SOURCE, to name what a detector tracks; its own flags take NAME=VALUE, "
        "such as --image-size classifier=112",
    )
    _models: dict[str, ModelOptions] = PrivateAttr()

    @model_validator(mode="wrap")
    @classmethod
    def _by_model(cls, given: Any, validate: Callable[[Any], Self]) -> Self:
        """A flag that was repeated has a line for each value, and so may a variable."""
        sources = [_name_and_source(line) for line in _lines(given.get("model") or DEFAULT_MODEL)]
        others = {flag: value for flag, value in given.items() if flag not in OWN_FLAGS}
        if given.get("classifier"):
            name, source = _name_and_source(given["classifier"])
            others["classifier"] = name = name or "classifier"
            sources.append((name, source))
        own: dict[str, dict[str, Any]] = {name: {"model": source} for name, source in sources}
        _check_names([name for name, _ in sources])
        first = own[sources[0][0]]
        for flag in OWN_FLAGS:
            if not isinstance(given.get(flag), str):
                first |= {flag: given[flag]} if flag in given else {}
                continue
            for value in _lines(given[flag]):
                name, bare = _name_and_source(value)
                if name and name not in own and (len(own) > 1 or name == "classifier"):
                    raise ValueError(
                        f"{value} names no model; give it with --model or --classifier"
                    )
                if name and name in own:
                    own[name][flag] = bare
                else:
                    first[flag] = value
        options = validate(others | first)
        options._models = {name: ModelOptions.model_validate(each) for name, each in own.items()}
        return options

    @property
    def models(self) -> dict[str, ModelOptions]:
        """The first needs no name, and is then under "". `classifier` is the name of the last."""
        return self._models

    def load_pair(self) -> Model:
        """For a command that runs one model, with or without a classifier."""
        if len(self.models) > 1 + bool(self.classifier):
            raise SettingsError("give --model once; only a server takes several")
        model, *namer = (each.load() for each in self.models.values())
        return model.with_classifier(*namer) if namer else model


OWN_FLAGS = [name for name in ModelOptions.model_fields if name != "model"]
REPEATED_FLAGS = dict.fromkeys(OWN_FLAGS, "\n")


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()] or [text]


def _check_names(names: list[str]) -> None:
    keys = [name.lower() for name in names]
    if not all(keys[1:]):
        raise ValueError("each model after the first needs a name, as in --model tank=models/fish")
    if twice := [name for name in names if keys.count(name.lower()) > 1]:
        raise ValueError(f"both models are named {twice[0]}; give one another name")
    if NO_MODEL in keys:
        raise ValueError(f"{NO_MODEL} stands for no classifier, so give that model another name")


def _name_and_source(text: str) -> tuple[str, str]:
    """A path may hold `=` too."""
    named = re.fullmatch(r"([A-Za-z0-9][A-Za-z0-9_-]{0,39})=(.+)", text, re.DOTALL)
    return (named[1], named[2]) if named and not os.path.exists(text) else ("", text)
