"""What an ONNX graph tells of its outputs and its weights. onnxruntime shows neither."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
from onnx import inliner, numpy_helper

from m2a.models.heads import is_linear

RESHAPING = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")
QUANTISING = ("QuantizeLinear", "DynamicQuantizeLinear")


class Graph:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = onnx.load(path, format="protobuf", load_external_data=False)
        flat = inliner.inline_local_functions(self.model) if self.model.functions else self.model
        self.makers = {name: node for node in flat.graph.node for name in node.output}

    def has(self, operation: str) -> bool:
        return any(node.op_type == operation for node in self.makers.values())

    def last_operations(self, output: str) -> set[str]:
        """Their names in lower case, between an output and the last weights before it."""
        waiting, seen, found = [output], {output}, set()
        while waiting:
            node = self.makers.get(waiting.pop(), onnx.NodeProto())
            if not is_linear(operation := node.op_type.lower()):
                found.add(operation)
                waiting += (new := set(node.input) - seen)
                seen |= new
        return found

    def head_input(self, output: str) -> str | None:
        """What the last weights before an output are given, as floats."""
        is_past_head = False
        while node := self.makers.get(output):
            if is_past_head and node.op_type not in QUANTISING:
                return output
            is_past_head |= is_linear(node.op_type.lower())
            output = next(filter(self._is_computed, node.input), "")
        return None

    def feeds_weights(self, output: str) -> bool:
        linear = (node for node in self.makers.values() if is_linear(node.op_type.lower()))
        return any(output in node.input for node in linear)

    def map_keys(self, output: str) -> list[int | str]:
        """Of an output that is a dict for each frame, as scikit-learn and Core ML give."""
        keys = self._maker(output).attribute[0]
        return [*keys.ints, *(name.decode() for name in keys.strings)]

    def quantisation(self, output: str) -> tuple[float, float] | None:
        """The scale and the zero point of an output of bytes."""
        node = self._maker(output)
        if node.op_type == "QuantizeLinear":
            names = node.input[1:3]
        elif node.op_type.startswith("QLinear") or node.op_type == "QGemm":
            names = node.input[6:8] if node.op_type == "QLinearConv" else node.input[-2:]
        else:
            return None
        scale, zero, *_ = [*(self._constant(name) for name in names if name), 0.0]
        return None if scale is None or zero is None else (scale, zero)

    @cached_property
    def weight_files(self) -> list[Path]:
        entries = (entry for tensor in _tensors(self.model) for entry in tensor.external_data)
        names = {entry.value for entry in entries if entry.key == "location"}
        return [self.path.parent / name for name in sorted(names)]

    def _is_computed(self, name: str) -> bool:
        node = self._maker(name)
        return bool(node.input) and (
            node.op_type != "DequantizeLinear" or node.input[0] in self.makers
        )

    def _maker(self, name: str) -> onnx.NodeProto:
        node = self.makers.get(name, onnx.NodeProto())
        return self._maker(node.input[0]) if node.op_type in RESHAPING else node

    def _constant(self, name: str) -> float | None:
        found = [tensor for tensor in self.model.graph.initializer if tensor.name == name]
        if (node := self._maker(name)).op_type == "Constant":
            found = list(_tensors(node))
        values = [numpy_helper.to_array(tensor, str(self.path.parent)) for tensor in found]
        return values[0].item() if values and values[0].size == 1 else None


def _tensors(part: Any) -> Iterator[onnx.TensorProto]:
    """At any depth, since constants, branches and functions may hold weights too."""
    if isinstance(part, onnx.TensorProto):
        yield part
        return
    for field, value in part.ListFields():
        if field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _tensors(inner)
