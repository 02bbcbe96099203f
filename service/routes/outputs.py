"""The tensors that each task offers under `/v2`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from m2a.answer import Answer
from m2a.models.model import Model
from service.errors import Refusal
from service.routes.tensors import InferRequest, Output

Fields = dict[str, Any]  # of a frame's prediction, as /predict gives them

DTYPES = {"BYTES": object, "BOOL": np.bool_, "INT64": np.int64, "FP32": np.float32}
# Each output's field of a box, and what pads the frames that have fewer boxes than another.
BOX_FIELDS = {
    "boxes": ("box", -1),
    "confidences": ("confidence", -1),
    "indices": ("index", -1),
    "labels": ("label", ""),
}


def offered_outputs(model: Model) -> dict[str, tuple[str, list[int]]]:
    """Each one's datatype and shape."""
    classes = -1 if model.classifier else len(model.labels)
    if model.task.gives == "boxes":
        return {
            "boxes": ("FP32", [-1, -1, 4]),
            "confidences": ("FP32", [-1, -1]),
            "indices": ("INT64", [-1, -1]),
            "labels": ("BYTES", [-1, -1]),
            "counts": ("INT64", [-1, classes]),
        }
    return {
        "label": ("BYTES", [-1]),
        "index": ("INT64", [-1]),
        "confidence": ("FP32", [-1]),
        "probabilities": ("FP32", [-1, classes]),
        **({"mask": ("BYTES", [-1])} if model.task.gives == "mask" else {}),
        "uncertain": ("BOOL", [-1]),
        **({"tags": ("BYTES", [-1, -1])} if model.task.gives == "tags" else {}),
    }


def asked_outputs(model: Model, asked: InferRequest) -> list[Output]:
    known = offered_outputs(model)
    outputs = {
        output.name: output for output in asked.outputs or [Output(name=name) for name in known]
    }
    for name, output in outputs.items():
        if name not in known:
            raise Refusal(400, f"there is no output {name!r}; there are {', '.join(known)}")
        if output.parameters.classification and name != "probabilities":
            raise Refusal(400, f"ask for classification on `probabilities`, not on `{name}`")
    return list(outputs.values())


def output_values(answer: Answer, output: Output, predictions: Sequence[Fields]) -> np.ndarray:
    """A stream's own classes follow the model's."""
    model, name, labels = answer.model, output.name, answer.labels
    datatype, shape = offered_outputs(model)[name]
    dtype = DTYPES[datatype]
    if name == "probabilities":
        probabilities = model.task.frame_probabilities(answer.logits).numpy()
        best = output.parameters.classification
        return _classification(probabilities, labels, best) if best else probabilities
    if name == "uncertain":  # without a threshold, nothing is
        return np.array([each.get(name, False) for each in predictions], dtype)
    if name == "counts":  # by index, since a model's labels may repeat
        indices = (np.array([box.index for box in each["boxes"]], int) for each in predictions)
        return np.array([np.bincount(row, minlength=len(labels)) for row in indices], dtype)
    if name == "tags":
        most = max(len(each["tags"]) for each in predictions)
        padded = [each["tags"] + [""] * (most - len(each["tags"])) for each in predictions]
        return np.array(padded, dtype).reshape(len(predictions), most)
    if name in BOX_FIELDS:
        field, padding = BOX_FIELDS[name]
        most = max(len(each["boxes"]) for each in predictions)
        values: np.ndarray = np.full((len(predictions), most, *shape[2:]), padding, dtype)
        for row, each in enumerate(predictions):
            for place, box in enumerate(each["boxes"]):
                values[row, place] = getattr(box, field)
        return values
    return np.array([each[name] for each in predictions], dtype)


def _classification(probabilities: np.ndarray, labels: list[str], count: int) -> np.ndarray:
    """In the form of Triton's extension."""
    best = np.argsort(-probabilities, axis=1, kind="stable")[:, :count]
    rows = zip(probabilities, best, strict=True)
    return np.array([[f"{row[i]:f}:{i}:{labels[i]}" for i in top] for row, top in rows], object)
