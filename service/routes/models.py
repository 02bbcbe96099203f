"""Routes that describe the models, and load one again."""

import asyncio
from collections import Counter
from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter, Request

from m2a.adapt import refused_methods
from m2a.models.model import Model
from m2a.models.parameters import EARLY_NORMS
from service.errors import Refusal
from service.routes.parameters import Ready, StreamName, names_a_stream
from service.schemas import ModelInfo, ModelList, Reloaded, ServedModel

router = APIRouter(tags=["server"])


@router.get("/model")
async def get_model(request: Request, engine: Ready, stream: StreamName) -> ModelInfo:
    """The one that the stream runs on. Without `stream`, the first."""
    is_asked = names_a_stream(request)
    pair = await engine.sessions.pair_of(stream) if is_asked else engine.lineup.pair({})
    return ModelInfo(**_described(pair.model))


@router.get("/models")
async def list_models(engine: Ready) -> ModelList:
    lineup, sessions = engine.lineup, engine.sessions
    pairs = [lineup.pair(sessions.overview.choice(stream)) for stream in sessions.stored]
    streams = Counter(name for pair in pairs for name in (pair.name, pair.classifier))
    models = [
        ServedModel(
            **_described(lineup.pair({"model": name}).model, name),
            source=served.model.name,
            loaded=datetime.fromtimestamp(served.loaded_at, UTC),
            streams=streams[name],
        )
        for name, served in lineup.models.items()
    ]
    return ModelList(models=models)


@router.post("/models/{name}/reload")
async def reload_model(request: Request, name: str, engine: Ready) -> Reloaded:
    """From where its flag says, while the old one serves. If it doesn't load, that one goes on."""
    if not (known := engine.lineup.spelled(name)):
        raise Refusal(404, f"the models here are {', '.join(engine.lineup.models)}")
    reloaded: Reloaded = await asyncio.shield(request.app.state.server.reload(engine, known))
    return reloaded


def _described(model: Model, name: str | None = None) -> dict[str, Any]:
    return {
        "name": name or model.name,
        "task": model.task.name,
        "labels": model.labels,
        "input_size": list(model.preprocessing.size),
        "device": model.backend.gpu or str(model.device),
        "runtime": model.backend.runtime,
        "precision": model.precision,
        "fingerprint": model.fingerprint,
        "trained_values": len(model.backend.parameters(EARLY_NORMS)),
        "batch_norm": model.has_batch_norm,
        "calibrated": model.calibrated,
        "threshold": model.threshold,
        "learns": model.learns,
        "refused_methods": refused_methods(model),
        "classifier": _described(model.classifier) if model.classifier else None,
    }
