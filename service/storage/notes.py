"""What the server notes in a save's header, beside the stream's own state."""

from contextlib import suppress
from dataclasses import astuple, dataclass, field, replace
from typing import Annotated, Any, Self

from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from m2a.state.snapshot import Metadata
from service.schemas import Choice, Mark, Moment
from service.silence import UNKNOWN_PACE_SECONDS
from service.status import Summary

UNIX_TIME: TypeAdapter[float] = TypeAdapter(Annotated[float, Field(ge=0, lt=1e11)])
HISTORY = TypeAdapter(list[tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat | None]])
NAMES: TypeAdapter[list[str] | None] = TypeAdapter(list[str] | None)
CHOICE, MARKS, SUMMARY = TypeAdapter(Choice), TypeAdapter(tuple[Mark, ...]), TypeAdapter(Summary)
DECIMALS = 4


@dataclass(frozen=True)
class Notes:
    last_frame_at: float | None = None
    summary: Summary | None = None
    history: tuple[Moment, ...] = ()
    allowed_silence: float = UNKNOWN_PACE_SECONDS
    chosen: list[str] | None = None  # the settings that don't come from flags, if that is known
    choice: Choice = field(default_factory=dict)
    marks: tuple[Mark, ...] = ()
    counted_recording: str = ""

    @classmethod
    def of(cls, metadata: Metadata, saved_at: float) -> Self:
        """The first release noted nothing, so its save's own time stands in for a frame's."""

        def read(name: str, kind: TypeAdapter[Any], otherwise: Any = None) -> Any:
            with suppress(ValidationError):
                return kind.validate_json(metadata.get(name, ""))
            return otherwise

        return cls(
            read("last_frame", UNIX_TIME) if "last_frame" in metadata else saved_at,
            read("summary", SUMMARY),
            tuple(Moment(*row) for row in read("history", HISTORY, ())),
            read("allowed_silence", UNIX_TIME, UNKNOWN_PACE_SECONDS),
            read("chosen", NAMES),
            read("models", CHOICE, {}),
            read("marks", MARKS, ()),
            metadata.get("counted_recording", ""),
        )

    def as_metadata(self) -> Metadata:
        rows = [tuple(x and round(x, DECIMALS) for x in astuple(each)) for each in self.history]
        return {
            "last_frame": str(self.last_frame_at or ""),
            "summary": self.summary.model_dump_json() if self.summary else "",
            "history": HISTORY.dump_json(rows).decode(),
            "allowed_silence": str(self.allowed_silence),
            "chosen": NAMES.dump_json(self.chosen).decode(),
            "models": CHOICE.dump_json(self.choice).decode(),
            "counted_recording": self.counted_recording,
            "marks": MARKS.dump_json(self.marks).decode(),
        }

    def for_another_model(self) -> Self:
        return replace(self, summary=None, history=(), marks=())
