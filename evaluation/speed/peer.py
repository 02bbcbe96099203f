"""LitServe with the same frozen model, batching on. The benchmark starts it as a process."""

import json
import os
import sys
from typing import Any

import litserve
import torch
from fastapi import Request
from torch import Tensor

from evaluation.speed.plain import Ours, Plain
from evaluation.speed.subject import PeerSettings, Subject
from m2a.media import read_image
from m2a.models.hardware import keep_freed_memory
from m2a.tasks import TASKS

BATCH_SECONDS = 0.01


class Frozen(litserve.LitAPI):  # type: ignore[misc]
    def __init__(self, subject: Subject, settings: PeerSettings) -> None:
        super().__init__(max_batch_size=settings.batch, batch_timeout=BATCH_SECONDS)
        self.subject, self.settings = subject, settings

    def setup(self, device: str) -> None:
        keep_freed_memory()
        torch.set_num_threads(max(1, torch.get_num_threads() // self.settings.workers))
        os.environ["OMP_NUM_THREADS"] = str(torch.get_num_threads())  # which our runtime follows
        self.plain = (Ours if self.settings.is_equal else Plain)(self.subject)

    def decode_request(self, request: Request) -> Tensor:
        form: Any = request  # LitServe reads the annotation, and then passes the parsed form
        preprocessing = self.plain.preprocessing
        least_side = preprocessing.least_side if self.settings.is_equal else None
        return preprocessing.frame(read_image(form["files"].file.read(), least_side=least_side))

    def predict(self, frames: Tensor) -> Tensor:
        return TASKS["classification"].probabilities(self.plain.infer(frames))

    def encode_response(self, probabilities: Tensor) -> dict[str, float]:
        confidence, index = probabilities.max(0)
        return {"index": index.item(), "confidence": confidence.item()}


if __name__ == "__main__":
    subject, settings = Subject(*json.loads(sys.argv[1])), PeerSettings(*json.loads(sys.argv[2]))
    server = litserve.LitServer(
        Frozen(subject, settings),
        accelerator="cpu",  # `Plain` picks the device
        devices=1,
        workers_per_device=settings.workers,
        timeout=False,
    )
    server.run("127.0.0.1", sys.argv[3], log_level="warning", generate_client_file=False)
