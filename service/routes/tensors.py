"""The Open Inference Protocol's tensors on the wire, with Triton's binary extension."""

import base64
import json
import math
import re
import zlib
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel, NonNegativeInt, ValidationError

from m2a.media.roi import parse_roi
from service.config import MB
from service.errors import Refusal
from service.footage.frames import Upload
from service.notices import warn_of_ignored
from service.routes.uploads import TEXT, Admitted, join

HEADER_LENGTH = "Inference-Header-Content-Length"
DATATYPES = {"O": "BYTES", "b": "BOOL", "i": "INT64", "f": "FP32"}  # by NumPy's kind
LONGEST_JSON = 16 << 20
PARSED_JSON, PARSED_BINARY = 48, 5  # the most bytes of memory for each of the body's
TRITONS_OWN = ("sequence_start", "sequence_end", "priority", "timeout")  # these change nothing
DATA_URI = re.compile(r"^data:[^,]{0,200};base64,")
URL_SAFE = str.maketrans("-_", "+/")

Images = Iterator[bytes | Image.Image]


class Parameters(BaseModel, extra="allow"):
    """Those of a request, an input and an output."""

    sequence_id: int | str = 0
    adapt: bool = True
    binary_data_output: bool = False
    binary_data_size: NonNegativeInt | None = None
    binary_data: bool | None = None
    classification: NonNegativeInt = 0
    roi: Any = None  # these two are checked as settings
    threshold: Any = None

    def overrides(self) -> dict[str, Any]:
        """Settings for this request. The protocol has no lists or floats, so they may be text."""
        given = self.model_dump(include={"roi", "threshold"}, exclude_unset=True)
        if isinstance(self.roi, str):
            given["roi"] = parse_roi(self.roi)
        if isinstance(self.threshold, str):
            with suppress(ValueError):
                given["threshold"] = float(self.threshold)
        return given


class Input(BaseModel):
    name: str
    datatype: Literal["BYTES", "UINT8"]
    shape: list[NonNegativeInt]
    data: list[Any] = []
    parameters: Parameters = Parameters()


class Output(BaseModel):
    name: str
    parameters: Parameters = Parameters()


class InferRequest(BaseModel):
    id: str | None = None
    inputs: tuple[Input]
    outputs: list[Output] | None = None
    parameters: Parameters = Parameters()


async def read_request(
    admitted: Admitted,
    encoding: str,
    header_length: int | None,
    find_stream: Callable[[InferRequest], str],
) -> tuple[InferRequest, list[Upload]]:
    """The images are unpacked only once the stream that the body names has room for them."""
    engine, slot = admitted.engine, admitted.slot
    body = await (
        admitted.body() if encoding in ("", "identity") else join(_inflate(admitted, encoding))
    )
    json_bytes = min(header_length or len(body), len(body))
    if json_bytes > LONGEST_JSON:
        raise Refusal(413, f"the JSON is over {LONGEST_JSON:,} bytes; send binary tensors")
    cost = PARSED_JSON * json_bytes + PARSED_BINARY * len(body)
    request = await engine.decoders.run(slot.stream, cost, partial(_parse, body, header_length))
    (tensor,), binary = request.inputs, memoryview(body)[json_bytes:]
    slot.move_to(find_stream(request))
    count = _count_images(tensor, engine.options.max_files)
    slot.hold(frames=count)
    uploads = await engine.decoders.run(slot.stream, cost, partial(_unpack, tensor, binary, count))
    slot.hold(bytes=sum(upload.bytes_held for upload in uploads))
    extra = request.parameters.model_extra or {}
    warn_of_ignored(
        "parameter", extra, TRITONS_OWN, "a request takes sequence_id, adapt, roi and threshold"
    )
    return request, uploads


async def _inflate(admitted: Admitted, encoding: str) -> AsyncIterator[bytes]:
    """Part by part, so that the queue counts what a small body grows into."""
    if encoding not in ("gzip", "deflate"):
        raise Refusal(400, "Content-Encoding must be gzip or deflate")
    inflater, slot = zlib.decompressobj(zlib.MAX_WBITS | 32), admitted.slot
    limit = int(admitted.engine.options.max_request_mb * MB)
    async for chunk in admitted.request.stream():
        while not inflater.eof:
            try:
                step = partial(inflater.decompress, chunk, MB)
                part = await admitted.engine.decoders.run(slot.stream, MB, step)
            except zlib.error as error:
                raise Refusal(400, f"the body isn't {encoding}: {error}") from None
            if slot.bytes + len(part) > limit:
                raise Refusal(413, f"the body inflates to over {limit:,} bytes; send fewer images")
            slot.hold(bytes=slot.bytes + len(part))
            yield part
            if len(part) < MB:
                break
            chunk = inflater.unconsumed_tail


def _parse(body: bytes, header_length: int | None) -> InferRequest:
    try:
        return InferRequest.model_validate_json(body[:header_length])
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"])) or "the body"
        raise Refusal(
            400, f"{where}: {problem['msg']}; send one input, of encoded images or of pixels"
        ) from None


def _count_images(tensor: Input, most: int) -> int:
    count = math.prod(tensor.shape[:4] if tensor.datatype == "BYTES" else tensor.shape[:-3][:4])
    if not 0 < count <= most:
        raise Refusal(413 if count else 400, f"a request takes 1 to {most} images, not {count}")
    return count


def _unpack(tensor: Input, binary: memoryview, count: int) -> list[Upload]:
    if (tensor.parameters.binary_data_size or 0) != len(binary):
        raise Refusal(400, f"binary_data_size must be the {len(binary)} bytes that follow the JSON")
    encoded = tensor.datatype == "BYTES"
    try:
        images = _encoded_images(tensor, binary, count) if encoded else _pixels(tensor, binary)
        uploads = [Upload(f"{tensor.name[:200]}[{i}]", image) for i, image in enumerate(images)]
    except (ValueError, TypeError, OverflowError) as error:
        raise Refusal(
            400, f"the data of {tensor.name!r} doesn't fit its shape and type: {error}"
        ) from None
    tensor.data = []  # the request outlives its images
    return uploads


def _from_base64(element: Any) -> bytes:
    """Bare, as a `data:` URI, or as TensorFlow Serving's and KServe's `{"b64": …}`."""
    text = element.get("b64") if isinstance(element, dict) else element
    if isinstance(text, str):
        with suppress(ValueError):
            text = "".join(DATA_URI.sub("", text).split()).translate(URL_SAFE).rstrip("=")
            return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    raise ValueError(
        'each element must be an image file in base64: bare, as a data: URI, or as {"b64": …}'
    )


def _encoded_images(tensor: Input, binary: memoryview, count: int) -> Images:
    if not binary:
        yield from map(_from_base64, np.array(tensor.data, object).reshape(count))
        return
    for _ in range(count):
        end = 4 + int.from_bytes(binary[:4], "little")
        if end > len(binary):
            raise ValueError("an element is cut short")
        element = bytes(binary[4:end])
        yield _from_base64(element.decode()) if TEXT.match(element) else element
        binary = binary[end:]
    if binary:
        raise ValueError("bytes are left over")


def _pixels(tensor: Input, binary: memoryview) -> Images:
    if len(tensor.shape) not in (3, 4) or 0 in tensor.shape or 3 not in tensor.shape[-3::2]:
        raise ValueError("pixels are [images, height, width, 3] or [images, 3, height, width]")
    values = np.frombuffer(binary, np.uint8) if binary else np.array(tensor.data, np.uint8)
    frames = values.reshape(tensor.shape).reshape(-1, *tensor.shape[-3:])
    return map(Image.fromarray, frames if tensor.shape[-1] == 3 else np.moveaxis(frames, 1, -1))


def write_response(
    head: dict[str, Any], outputs: list[tuple[str, np.ndarray, bool]]
) -> tuple[bytes, dict[str, str]]:
    """The body and its headers, from each output's name, values and whether it is binary."""
    described, binary = [], []
    for name, values, as_binary in outputs:
        tensor: dict[str, Any] = {
            "name": name,
            "datatype": DATATYPES[values.dtype.kind],
            "shape": values.shape,
        }
        if as_binary:
            binary.append(_to_bytes(values))
            tensor["parameters"] = {"binary_data_size": len(binary[-1])}
        else:
            tensor["data"] = values.ravel().tolist()
        described.append(tensor)
    text = json.dumps(head | {"outputs": described}).encode()
    if not binary:
        return text, {"Content-Type": "application/json"}
    return b"".join([text, *binary]), {
        "Content-Type": "application/octet-stream",
        HEADER_LENGTH: str(len(text)),
    }


def _to_bytes(values: np.ndarray) -> bytes:
    if values.dtype.kind != "O":
        return values.tobytes()
    elements = [str(value).encode() for value in values.flat]
    return b"".join(len(element).to_bytes(4, "little") + element for element in elements)
