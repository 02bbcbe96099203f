"""Small ONNX classifiers whose logits are twice a frame's mean red, green and blue."""

import numpy as np
import onnx
import onnx.parser

LOGITS = """
    pooled = GlobalAveragePool(image)
    colour = Flatten(pooled)
    logits = MatMul(colour, weight)
"""


def save_graph(path, outputs, body, *, weight=None, image="float[n,3,32,32]", **metadata):
    """`body` goes on from `logits` and `colour`, in ONNX's own text form."""
    head = '<ir_version: 9, opset_import: ["": 17, "ai.onnx.ml": 3]>'
    model = onnx.parser.parse_model(f"{head} g ({image} image) => ({outputs}) {{{LOGITS}{body}}}")
    weight = np.float32(2 * np.eye(3) if weight is None else weight)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "weight"))
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path
