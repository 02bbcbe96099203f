"""The server's life: it listens while the model loads, serves, and drains."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import torch
from fastapi import Depends, Query, Request

from m2a.cli import STREAM_NAME
from m2a.models.loading import load_model
from service.config import Options
from service.errors import Refusal
from service.monitoring.logs import log, request_fields
from service.monitoring.metrics import ServerMetrics
from service.monitoring.stream_metrics import EngineCollector
from service.runtime.engine import Engine
from service.storage import open_store

DECODERS = ThreadPoolExecutor(min(os.cpu_count() or 1, 8), "decode")


class Server:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.metrics = ServerMetrics()
        self.store = open_store(options.state, options.s3_endpoint)
        self.engine: Engine | None = None
        self.draining = False

    async def load(self) -> None:
        log.info("loading", extra={"model": self.options.model})
        # Only the worker computes on several threads, since two OpenMP pools would slow each other.
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        model = await asyncio.to_thread(
            load_model, self.options.model, **self.options.model_arguments()
        )
        self.engine = Engine(model, self.store, self.options, self.metrics, threads)
        self.metrics.registry.register(EngineCollector(self.engine))
        url = f"http://{self.options.host}:{self.options.port}"
        log.info("ready", extra={"url": url, "device": model.device, "precision": model.precision})

    async def drain(self) -> None:
        self.draining = True
        if self.engine:
            await self.engine.drain()


async def _ready_engine(request: Request) -> Engine:
    server: Server = request.app.state.server
    if server.engine is None or server.draining:
        reason = "draining" if server.draining else "loading its model"
        raise Refusal(503, f"the server is {reason}; retry shortly")
    return server.engine


async def _stream_name(stream: Annotated[str, Query(pattern=STREAM_NAME)] = "default") -> str:
    request_fields.get()["stream"] = stream
    return stream


Ready = Annotated[Engine, Depends(_ready_engine)]
StreamName = Annotated[str, Depends(_stream_name)]
