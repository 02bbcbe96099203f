"""A graph whose matrix products and convolutions take bytes.

Each token, or each frame of a convolution, is scaled by its own range as it passes. So nothing is
calibrated, no shift of a camera can leave the range, and no frame depends on another in its pass.
"""

from typing import Any

import numpy as np

from m2a.models.compiling.graphs import Graph, core, openvino

op = openvino.opset13

LEAST_WEIGHTS = 4096  # a smaller layer would gain less than scaling its input costs
FIRST_CHANNELS = 16  # a layer with fewer sees the pixels, and needs their precision
TINY = np.float32(1e-12)


def in_int8(graph: Graph) -> Graph:
    graph = graph.clone()
    # Without VNNI, a CPU adds two products of bytes in 16 bits, which larger weights overflow.
    has_vnni = "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    scaled: dict[Any, tuple[Any, Any]] = {}  # by input, which several layers may share
    for layer in filter(_is_worth_it, graph.get_ordered_ops()):
        _round_weights(layer, 127 if has_vnni else 63)
        if (x := layer.input_value(0)) not in scaled:
            scaled[x] = _in_bytes(x, [-1] if layer.get_type_name() == "MatMul" else [1, 2, 3])
        levels, scale = scaled[x]
        readers = layer.output(0).get_target_inputs()
        layer.input(0).replace_source_output(levels.output(0))
        restored = op.multiply(layer, scale).output(0)
        restored.get_tensor().set_names(layer.output(0).get_names())
        layer.output(0).get_tensor().set_names(set())
        for reader in readers:
            reader.replace_source_output(restored)
    graph.validate_nodes_and_infer_types()
    return graph


def _is_worth_it(layer: Any) -> bool:
    """A head's one row for each frame costs nothing, and decides the answer."""
    kind = layer.get_type_name()
    if kind not in ("MatMul", "Convolution"):
        return False
    weights = layer.input_value(1).get_node()
    if weights.get_type_name() != "Constant" or weights.get_element_type() != openvino.Type.f32:
        return False
    if kind == "MatMul":
        has_tokens = layer.get_input_partial_shape(0).rank != 2
        fits = has_tokens and weights.data.ndim == 2 and not layer.get_attributes()["transpose_a"]
    else:
        fits = weights.data.ndim == 4 and weights.data.shape[1] >= FIRST_CHANNELS
    return bool(fits and weights.data.size >= LEAST_WEIGHTS)


def _round_weights(layer: Any, largest: int) -> None:
    """With a scale for each output channel."""
    weights = layer.input_value(1).get_node().data
    outputs_first = layer.get_attributes().get("transpose_b", True)
    others = tuple(range(1, weights.ndim)) if outputs_first else 0
    scales = np.abs(weights).max(others, keepdims=True).clip(TINY) / np.float32(largest)
    levels = op.constant((weights / scales).round().astype(np.int8))
    layer.input(1).replace_source_output(op.multiply(op.convert(levels, "f32"), scales).output(0))


def _may_be_negative(node: Any) -> bool:
    while node.get_type_name() == "MaxPool":
        node = node.input_value(0).get_node()
    return bool(node.get_type_name() != "Relu")


def _in_bytes(x: Any, axes: list[int]) -> tuple[Any, Any]:
    """Its levels as shares of its range, and that range."""
    is_signed = _may_be_negative(x.get_node())
    sizes = op.absolute(x) if is_signed else x
    scale = op.maximum(op.reduce_max(sizes, np.array(axes), keep_dims=True), TINY)
    low, high = np.float32(-128 / 127 if is_signed else 0), np.float32(1)
    shares = op.multiply(x, op.divide(high, scale))
    return op.fake_quantize(shares, low, high, low, high, 256), scale
