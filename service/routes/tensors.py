"""The Open Inference Protocol's tensors on the wire, with Triton's binary extension."""

import base64
import binascii
import json
import math
import zlib
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel, NonNegativeInt, ValidationError

from service.errors import Refusal
from service.routes.uploads import Upload

HEADER_LENGTH = "Inference-Header-Content-Length"
DATATYPES = {"O": "BYTES", "i": "INT64", "f": "FP32"}  # by NumPy's kind
LONGEST_JSON = 16 << 20  # parsed, a list of numbers takes many times its bytes

Images = Iterator[bytes | Image.Image]


class Parameters(BaseModel):
    """Those of a request, an input and an output. Others are ignored."""

    sequence_id: int | str = 0
    adapt: bool = True
    binary_data_output: bool = False
    binary_data_size: NonNegativeInt | None = None
    binary_data: bool | None = None
    classification: NonNegativeInt = 0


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


def inflate(body: bytes, encoding: str, limit: int) -> bytes:
    if encoding in ("", "identity"):
        return body
    if encoding not in ("gzip", "deflate"):
        raise Refusal(400, "Content-Encoding must be gzip or deflate")
    try:
        body = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, limit + 1)
    except zlib.error as error:
        raise Refusal(400, f"the body isn't {encoding}: {error}") from None
    if len(body) > limit:
        raise Refusal(413, f"the body inflates to over {limit:,} bytes; send fewer images")
    return body


def parse_request(
    body: bytes, header_length: int | None, most: int
) -> tuple[InferRequest, list[Upload]]:
    header, binary = body[:header_length], memoryview(body)[header_length or len(body) :]
    if len(header) > LONGEST_JSON:
        raise Refusal(413, f"the JSON is over {LONGEST_JSON:,} bytes; send binary tensors")
    try:
        request = InferRequest.model_validate_json(header)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"])) or "the body"
        raise Refusal(
            400, f"{where}: {problem['msg']}; send one input, of encoded images or of pixels"
        ) from None
    (tensor,) = request.inputs
    if (tensor.parameters.binary_data_size or 0) != len(binary):
        raise Refusal(400, f"binary_data_size must be the {len(binary)} bytes that follow the JSON")
    encoded = tensor.datatype == "BYTES"
    count = math.prod(tensor.shape[:4] if encoded else tensor.shape[:-3][:4])
    if not 0 < count <= most:
        raise Refusal(413 if count else 400, f"a request takes 1 to {most} images, not {count}")
    try:
        images = _encoded_images(tensor, binary, count) if encoded else _pixels(tensor, binary)
        return request, [
            Upload(f"{tensor.name[:200]}[{i}]", image) for i, image in enumerate(images)
        ]
    except (ValueError, TypeError, OverflowError, binascii.Error) as error:
        raise Refusal(
            400, f"the data of {tensor.name!r} doesn't fit its shape and type: {error}"
        ) from None


def _encoded_images(tensor: Input, binary: memoryview, count: int) -> Images:
    if not binary:
        yield from map(base64.b64decode, np.array(tensor.data, object).reshape(count))
        return
    for _ in range(count):
        end = 4 + int.from_bytes(binary[:4], "little")
        if end > len(binary):
            raise ValueError("an element is cut short")
        yield bytes(binary[4:end])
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
