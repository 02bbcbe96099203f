"""What the server notes in a save's header, beside the stream's own state."""

from contextlib import suppress
from dataclasses import astuple, dataclass
from typing import Self

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from m2a.state.snapshot import Metadata
from service.schemas import Moment
from service.status import Summary

ROWS = TypeAdapter(list[tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat | None]])
DECIMALS = 4


@dataclass(frozen=True)
class Notes:
    summary: Summary | None = None
    history: tuple[Moment, ...] = ()

    @classmethod
    def read(cls, metadata: Metadata) -> Self:
        """Earlier releases wrote none."""
        with suppress(ValidationError):
            summary = Summary.model_validate_json(metadata.get("summary", ""))
            rows = ROWS.validate_json(metadata.get("history", ""))
            return cls(summary, tuple(Moment(*row) for row in rows))
        return cls()

    def as_metadata(self) -> Metadata:
        if not self.summary:
            return {}
        rows = [tuple(x and round(x, DECIMALS) for x in astuple(each)) for each in self.history]
        return {"summary": self.summary.model_dump_json(), "history": ROWS.dump_json(rows).decode()}
