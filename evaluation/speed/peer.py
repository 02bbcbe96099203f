"""LitServe with the same frozen model, batching on. The benchmark starts it as a process."""

import json
import sys
from typing import Any

import litserve
import torch
from fastapi import Request
from torch import Tensor

from evaluation.speed.plain import Plain
from evaluation.speed.subject import Subject
from m2a.images import read_image
from m2a.models.hardware import keep_freed_memory
from m2a.tasks.classification import CLASSIFICATION

BATCH = 16


class Frozen(litserve.LitAPI):  # type: ignore[misc]
    def __init__(self, subject: Subject) -> None:
        super().__init__(max_batch_size=BATCH, batch_timeout=0.01)
        self.subject = subject

    def setup(self, device: str) -> None:
        keep_freed_memory()
        self.plain = Plain(self.subject)

    def decode_request(self, request: Request) -> Tensor:
        form: Any = request  # LitServe reads the annotation, and then passes the parsed form
        return self.plain.preprocessing.frame(read_image(form["files"].file.read()))

    def batch(self, frames: list[Tensor]) -> Tensor:
        return torch.stack(frames)

    def predict(self, frames: Tensor) -> Tensor:
        return CLASSIFICATION.probabilities(self.plain.infer(frames))

    def encode_response(self, probabilities: Tensor) -> dict[str, float]:
        confidence, index = probabilities.max(0)
        return {"index": index.item(), "confidence": confidence.item()}


if __name__ == "__main__":
    api = Frozen(Subject(**json.loads(sys.argv[1])))
    server = litserve.LitServer(
        api, accelerator="cpu", devices=1, timeout=False
    )  # `Plain` picks the device
    server.run("127.0.0.1", sys.argv[2], log_level="warning", generate_client_file=False)
