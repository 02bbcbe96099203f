"""The server's options. Each is a flag and an `M2A_*` environment variable."""

import ipaddress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, Field, SecretStr, create_model, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from m2a.errors import SettingsError
from m2a.media import MAX_PIXELS
from m2a.models.arguments import ModelOptions, NamedOptions
from m2a.models.loading import DEFAULT_MODEL
from m2a.models.model import Model
from m2a.settings import SETTINGS, Settings
from m2a.settings_text import FROM_TEXT
from m2a.tracking.periods import time_zone
from service.feed.events.options import EventFlags
from service.schemas import settings_fields

MB = 1 << 20


class ServerOptions(BaseSettings, EventFlags, NamedOptions):
    model_config = SettingsConfigDict(
        env_prefix="M2A_",
        env_ignore_empty=True,
        cli_prog_name="m2a serve",
        cli_kebab_case=True,
        cli_implicit_flags=True,
        cli_hide_none_type=True,
        hide_input_in_errors=True,
    )

    model: str = Field(
        DEFAULT_MODEL,
        description="[NAME=]SOURCE, once for each model: a timm name, a Hugging Face id, "
        "torchvision/NAME, a folder or a .onnx file",
    )
    cameras: Path | None = Field(
        None, description="a CSV of stream,source to read cameras from; edits take effect at once"
    )
    camera_ca: str | None = Field(
        None, description="a PEM file of certificates to trust, for cameras without their own"
    )
    event_frames: Path | None = Field(None, description="a folder for the frame of each event")

    device: str = Field("auto", description="auto, cpu, cuda, cuda:N or mps")
    precision: Literal["auto", "bf16", "fp32", "int8"] = Field(
        "auto", description="of the frozen layers: auto, bf16, fp32 or int8; auto is never int8"
    )
    runtime: Literal["auto", "torch", "openvino"] = Field(
        "auto", description="what computes the answers: auto, torch or openvino"
    )

    host: str = Field("127.0.0.1", description="address to listen on")
    port: int = Field(8000, ge=0, le=65535, description="port to listen on")
    api_key: SecretStr | None = Field(None, description="key for every route")
    camera_key: SecretStr | None = Field(None, description="key that can only predict")
    insecure: bool = Field(False, description="listen beyond loopback without a key")
    open_metrics: bool = Field(False, description="serve /metrics without a key")
    v2_name: str = Field("m2a", description="the first model's name, if --model gives it none")
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        "info", description="`info` logs each request"
    )

    timezone: Annotated[str, AfterValidator(lambda name: time_zone(name).key)] = Field(
        "UTC", description="whose days and hours /counts goes by, such as Europe/Oslo"
    )

    state: str = Field("m2a-state", description="a folder, or s3://bucket/prefix")
    s3_endpoint: str | None = Field(None, description="URL of an S3 server other than AWS")
    save_seconds: float = Field(30, gt=0, description="time between saves of a changing stream")
    save_frames: bool = Field(True, description="save the frames that wait to be learned from")
    drain_seconds: float = Field(
        20, ge=0, description="time after SIGTERM to finish accepted requests, before the last save"
    )
    expire_days: float | None = Field(
        None,
        gt=0,
        description="delete streams unused for this long, and their labelled frames, but no counts",
    )

    max_request_mb: float = Field(128, gt=0, description="largest request body")
    stall_seconds: float = Field(10, gt=0, description="longest pause in a request's body")
    max_pixels: int = Field(MAX_PIXELS, ge=1, le=89_000_000, description="largest image")
    max_files: int = Field(256, ge=1, description="most images in a request")
    max_streams: int = Field(20_000, ge=1, description="most streams, stored ones included")
    whole_model_streams: int = Field(
        2, ge=0, description="most streams of methods that train all weights"
    )
    queue_frames: int = Field(
        512, ge=1, description="most frames accepted and not yet learned from"
    )
    decoders: int | None = Field(
        None,
        ge=1,
        le=256,
        description="threads that decode; else one for each core, and at least 2",
    )
    decode_memory_mb: float = Field(
        1024, gt=0, description="memory of the large images that are decoded at once"
    )
    batch_memory_mb: float | None = Field(
        None, gt=0, description="memory of a BatchNorm model's pass; else 3/4 of the machine's"
    )
    stream_memory_mb: float = Field(
        1024, gt=0, description="streams' memory, past which idle ones leave it"
    )
    metric_streams: int = Field(200, ge=0, description="most streams with metrics of their own")
    metric_classes: str | None = Field(
        None, description="the classes that have counters, as a,b,c; else up to 32"
    )
    live_view_mb: float = Field(
        64, ge=0, description="memory of the cameras' last frames, for the page; 0 keeps none"
    )
    review_mb: float = Field(
        1024, gt=0, description="most of all streams' frames for review; labelled ones always stay"
    )
    hung_seconds: float = Field(600, gt=0, description="time in one pass that fails /healthz")

    @model_validator(mode="after")
    def _require_a_key(self) -> "ServerOptions":
        if self.camera_key and (not self.api_key or self.camera_key == self.api_key):
            raise ValueError("M2A_CAMERA_KEY needs a different M2A_API_KEY beside it")
        if not (self.api_key or self.insecure or self.on_loopback):
            raise ValueError(
                f"anyone who reaches {self.host} could change the streams; set M2A_API_KEY, "
                "or pass --insecure"
            )
        return self

    @property
    def sources(self) -> dict[str, ModelOptions]:
        """By the names that streams and /v2 know the models by."""
        named = {name or self.v2_name: each for name, each in self.models.items()}
        if len(named) < len(self.models):
            raise SettingsError(f"two models are named {self.v2_name}; give one another name")
        return named

    @property
    def on_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def stream_defaults(self, model: Model | None = None) -> Settings:
        given = self.model_dump(include=self.model_fields_set & set(SETTINGS))
        typed = {name: FROM_TEXT[name].parse(given[name]) for name in FROM_TEXT if given.get(name)}
        return Settings().changed(given | typed, model)


def _settings_flags() -> dict[str, Any]:
    flags = settings_fields()
    for name, text in FROM_TEXT.items():
        description = f"{SETTINGS[name].metadata['description']}: {text.form}"
        flags[name] = (str | None, Field(None, description=description))
    return flags


if TYPE_CHECKING:
    Options = ServerOptions
else:
    Options = create_model(
        "Options",
        __base__=ServerOptions,
        __doc__="Serve a model that adapts. Flags from --method on are streams' defaults.",
        **_settings_flags(),
    )
