"""The server's life: it listens while the model loads, serves, and drains."""

import asyncio
import gc

import joblib
import torch

from service.bodies import Bodies
from service.config import MB, Options
from service.monitoring.logs import log
from service.monitoring.metrics import ServerMetrics
from service.monitoring.stream_metrics import EngineCollector
from service.runtime.engine import Engine
from service.runtime.memory import Memory
from service.storage import open_store


class Server:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.metrics = ServerMetrics()
        self.bodies = Bodies(options)
        self.store = open_store(options.state, options.s3_endpoint)
        self.engine: Engine | None = None
        self.draining = False

    async def load(self) -> None:
        options = self.options
        log.info("loading", extra={"model": options.model})
        # torch counts the node's cores unless OMP_NUM_THREADS is set; joblib knows a container's.
        cores = min(torch.get_num_threads(), joblib.cpu_count())
        # Only the worker computes on several threads, since two OpenMP pools would slow each other.
        torch.set_num_threads(1)
        hardware = {"device": options.device, "precision": options.precision}
        model = await asyncio.to_thread(options.load, **hardware)
        if not (model.classifier or model).learns:
            advice = "the equaliser, smoothing and drift work; to learn, serve its PyTorch form"
            log.warning("this model doesn't learn", extra={"advice": advice})
        memory = await asyncio.to_thread(Memory.measure, model, options)
        self.bodies.snapshot_bytes = max(self.bodies.upload_bytes, memory.snapshot_bytes)
        self.engine = Engine(memory, self.store, options, self.metrics, cores)
        self.metrics.registry.register(EngineCollector(self.engine))
        gc.freeze()  # else each full collection would walk all of torch's objects
        facts = {
            "url": f"http://{options.host}:{options.port}",
            "device": model.device,
            "precision": model.precision,
            "cores": cores,
            "memory_bound_mb": sum(self.engine.worst_case.values()) // MB,
        }
        log.info("ready", extra=facts)

    async def drain(self) -> list[str]:
        """Stop taking requests, and save. It returns the streams that couldn't be saved."""
        self.draining = True
        self.bodies.end_all()
        return await self.engine.drain() if self.engine else []
