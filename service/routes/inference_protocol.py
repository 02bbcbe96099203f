"""The Open Inference Protocol, as Triton's and KServe's clients speak it."""

import re
from importlib.metadata import version as package_version
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Request, Response

from m2a.cli import STREAM_NAME
from service.errors import Refusal
from service.models.lineup import Pair
from service.monitoring.logs import request_fields
from service.routes import operations
from service.routes.outputs import asked_outputs, offered_outputs, output_values
from service.routes.parameters import (
    STREAM_HEADER,
    Overrides,
    Ready,
    StreamName,
    Times,
    names_a_stream,
)
from service.routes.tensors import InferRequest, read_request, write_response
from service.routes.uploads import admit
from service.runtime.intake import Sent
from service.runtime.replies import write_results

router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])
VERSION = "1"
BODY = {"requestBody": {"content": {"application/json": {"schema": {"type": "object"}}}}}


async def _named_model(request: Request, name: str, engine: Ready) -> Pair:
    if name not in engine.lineup.models or request.path_params.get("version", VERSION) != VERSION:
        names = ", ".join(engine.lineup.models)
        raise Refusal(404, f"the models here are {names}, in version {VERSION}")
    return engine.lineup.pair({"model": name})


Named = Annotated[Pair, Depends(_named_model)]


@router.get("")
async def server_metadata() -> dict[str, Any]:
    extensions = ["binary_tensor_data", "classification", "sequence", "parameters"]
    return {"name": "m2a", "version": package_version("m2a"), "extensions": extensions}


@router.get("/health/live")
async def server_live(request: Request) -> dict[str, bool]:
    return {"live": bool(await operations.alive(request))}


@router.get("/health/ready")
async def server_ready(request: Request, engine: Ready) -> dict[str, bool]:
    return {"ready": bool(await operations.alive(request))}


@router.post("/repository/index")
async def model_index(engine: Ready) -> list[dict[str, str]]:
    return [{"name": name, "version": VERSION, "state": "READY"} for name in engine.lineup.models]


@router.get("/models/{name}/ready")
@router.get("/models/{name}/versions/{version}/ready", include_in_schema=False)
async def model_ready(named: Named) -> dict[str, Any]:
    return {"name": named.name, "ready": True}


@router.get("/models/{name}")
@router.get("/models/{name}/versions/{version}", include_in_schema=False)
async def model_metadata(named: Named) -> dict[str, Any]:
    return {
        "name": named.name,
        "versions": [VERSION],
        "platform": "onnxruntime_onnx" if named.model.backend.network is None else "pytorch",
        "inputs": [
            {"name": "images", "datatype": "BYTES", "shape": [-1]},
            {"name": "pixels", "datatype": "UINT8", "shape": [-1, -1, -1, 3]},
        ],
        "outputs": [
            {"name": name, "datatype": datatype, "shape": shape}
            for name, (datatype, shape) in offered_outputs(named.model).items()
        ],
    }


@router.post("/models/{name}/infer", openapi_extra=BODY)
@router.post("/models/{name}/versions/{version}/infer", include_in_schema=False)
async def infer(
    request: Request,
    engine: Ready,
    named: Named,
    stream: StreamName,
    overrides: Overrides,
    times: Times,
    adapt: bool = True,
    inference_header_content_length: Annotated[int | None, Header(ge=1)] = None,
    content_encoding: Annotated[str, Header()] = "",
) -> Response:
    """Send `images` or `pixels`. The stream is `sequence_id`, `?stream=` or `X-M2A-Stream`."""
    if not names_a_stream(request) and named.name != engine.lineup.first:
        stream = f"default.{named.name}"  # a stream has one model
    # Until its body has named a stream, a request mustn't count against the default one.
    async with admit(request, engine, stream if names_a_stream(request) else None) as admitted:
        asked, uploads = await read_request(
            admitted,
            content_encoding.lower(),
            inference_header_content_length,
            lambda asked: _stream(request, asked, stream),
        )
        stream = admitted.slot.stream
        outputs = asked_outputs(named.model, asked)
        overrides = overrides | asked.parameters.overrides()
        adapt = adapt and asked.parameters.adapt
        sent = Sent(uploads, overrides, times, model=named.name)
        answer = await admitted.unless_given_up(admitted.intake.answer(sent, adapt=adapt))
    predictions, readings = await write_results(engine, stream, answer, 1, dict)
    engine.note_answers(stream, readings, adapt=adapt)
    head = {
        "model_name": named.name,
        "model_version": VERSION,
        "id": asked.id or request_fields.get()["request_id"],
        "parameters": {
            "stream": stream,
            "model": answer.model.fingerprint,
            "step": answer.step,
            "served_by": answer.served_by,
        },
    }

    def write() -> tuple[bytes, dict[str, str]]:
        tensors, usual = [], asked.parameters.binary_data_output
        for output in outputs:
            binary = output.parameters.binary_data
            values = output_values(answer, output, predictions)
            tensors.append((output.name, values, usual if binary is None else binary))
        return write_response(head, tensors)

    content, headers = await engine.decoders.run(stream, 0, write)
    return Response(content, headers=headers)


def _stream(request: Request, asked: InferRequest, named: str) -> str:
    if not asked.parameters.sequence_id:
        return named
    name = str(asked.parameters.sequence_id)
    if not re.fullmatch(STREAM_NAME, name):
        raise Refusal(
            400, "sequence_id must be 1 to 64 letters, digits, dots, dashes or underscores"
        )
    # A proxy doesn't read the body, so it may have chosen a server that doesn't own this stream.
    routed = names_a_stream(request) or "x-routed-by-stream" in request.headers
    if routed and name != named:
        raise Refusal(
            400,
            f"sequence_id is {name}, so the query needs stream={name}, or the request the header "
            f"{STREAM_HEADER}: {name}",
        )
    request_fields.get()["stream"] = name
    return name
