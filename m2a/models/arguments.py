"""The flags by which any command opens a model."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from m2a.cli import names
from m2a.models.decoders import LAYOUTS
from m2a.models.loading import DEFAULT_MODEL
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
