"""The flags of the commands that open a model as the server does."""

from pathlib import Path

from pydantic import Field
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from m2a.models.arguments import ModelOptions


class ModelCommand(BaseSettings, ModelOptions):
    model_config = SettingsConfigDict(
        cli_kebab_case=True,
        cli_implicit_flags=True,
        cli_hide_none_type=True,
        cli_enforce_required=True,
    )

    @classmethod
    def settings_customise_sources(  # type: ignore[override]
        cls, _: object, init_settings: PydanticBaseSettingsSource, **others: object
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Without the environment, whose `MODEL` or `DATA` is meant for another program."""
        return (init_settings,)


class SnapshotCommand(ModelCommand):
    snapshot: Path | None = Field(None, description="a stream's; without it, the frozen model")
