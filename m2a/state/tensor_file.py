"""Writing a safetensors file in memory, without holding the GIL.

The library's own `save` holds it while it copies. For a whole model's state that stops every
thread of a server for a second.
"""

import json
from mmap import ACCESS_COPY, mmap

import torch
from torch import Tensor

DTYPES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}


def raw_bytes(tensor: Tensor) -> Tensor:
    flat = tensor.detach().cpu().contiguous().reshape(-1)
    return flat.view(torch.uint8) if len(flat) else torch.empty(0, dtype=torch.uint8)


def tensor_file(tensors: dict[str, Tensor], metadata: dict[str, str]) -> mmap:
    """The result serves as bytes and as an open file."""
    entries: dict[str, object] = {"__metadata__": metadata}
    parts, end = [], 0
    # With the widest types first, each tensor begins at a multiple of its element's size.
    for name, tensor in sorted(tensors.items(), key=lambda item: -item[1].element_size()):
        parts.append(raw_bytes(tensor))
        offsets = [end, end := end + tensor.nbytes]
        entries[name] = {
            "dtype": DTYPES[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": offsets,
        }
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    file = mmap(-1, 8 + len(header) + end, access=ACCESS_COPY)
    file[: 8 + len(header)] = len(header).to_bytes(8, "little") + header
    torch.cat(parts, out=torch.frombuffer(file, dtype=torch.uint8, offset=8 + len(header)))
    return file
