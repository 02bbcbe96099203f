"""The flags for events."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, Field, PositiveInt, model_validator

Seconds = Annotated[float, Field(gt=0, le=86_400)]


class EventFlags(BaseModel):
    mqtt: str | None = Field(
        None, repr=False, description="a broker, as mqtt://host:1883 or mqtts://host:8883"
    )
    mqtt_topic: str = Field("m2a", description="what a stream's topic has before /STREAM")
    mqtt_discovery: str = Field(
        "homeassistant", description="the prefix of Home Assistant's discovery, or off"
    )
    mqtt_ca: str | None = Field(None, description="the authority of the broker's certificate")
    mqtt_cert: str | None = Field(None, description="a client certificate for the broker")
    mqtt_key: str | None = Field(None, description="its key, if that is in a file of its own")
    webhook: str | None = Field(None, repr=False, description="a URL to post each line to")
    webhook_ca: str | None = Field(None, description="the authority of the hook's certificate")
    on_change: bool = Field(False, description="print, publish and save only the changes")
    hold: PositiveInt = Field(1, description="frames that must show a state before it is a change")
    min_shift: float = Field(
        0.05, gt=0, le=1, description="how far a segmenter's share of a class must move"
    )
    backlog: PositiveInt = Field(1000, description="most of a stream's events that may wait")
    offline_after: Seconds | None = Field(
        None, description="seconds without answers until `offline`; else 30, or 3 batches' time"
    )
    flush_seconds: Seconds = Field(5, description="how long waiting events may delay the exit")

    @model_validator(mode="after")
    def _require_on_change(self) -> Self:
        if self.model_fields_set & {"hold", "min_shift"} and not self.on_change:
            raise ValueError("--hold and --min-shift say what a change is, so add --on-change")
        return self


class EventOptions(EventFlags):
    save_frames: Path | None = Field(None, description="a folder for the frame of each line")
