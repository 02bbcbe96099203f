"""The server's life: it listens while the model loads, serves, and drains."""

import asyncio
import gc
from typing import TYPE_CHECKING

import joblib
import torch

from service.bodies import Bodies
from service.config import MB, Options
from service.models.lineup import Lineup
from service.models.reloading import reload
from service.monitoring.logs import log
from service.monitoring.metrics import ServerMetrics
from service.monitoring.stream_metrics import EngineCollector
from service.runtime.engine import Engine
from service.schemas import Reloaded
from service.storage import open_store

if TYPE_CHECKING:
    from service.site.site import Site

YOUNG_OBJECTS = 10_000  # between two collections; Python's 700 are fewer than one round of requests


class Server:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.metrics = ServerMetrics()
        self.bodies = Bodies(options)
        self.store = open_store(options.state, options.s3_endpoint)
        self.engine: Engine | None = None
        self.site = open_site(options) if options.cameras else None
        self.draining = False
        self._reloading = asyncio.Lock()

    async def load(self) -> None:
        options = self.options
        log.info("loading", extra={"model": ", ".join(s.model for s in options.models.values())})
        if not self.site and (options.mqtt or options.webhook or options.event_frames):
            log.warning("no events are sent, since those are only for the cameras of --cameras")
        # torch counts the node's cores unless OMP_NUM_THREADS is set; joblib knows a container's.
        cores = min(torch.get_num_threads(), joblib.cpu_count())
        # Only the worker computes on several threads, since two OpenMP pools would slow each other.
        torch.set_num_threads(1)
        lineup = await asyncio.to_thread(Lineup.load, options)
        for name, served in lineup.models.items():
            if not served.model.learns and not lineup.pair({"model": name}).classifier:
                advice = "the equaliser, smoothing and drift work; to learn, serve its PyTorch form"
                log.warning("this model doesn't learn", extra={"model": name, "advice": advice})
        engine = Engine(lineup, self.store, options, self.metrics, cores)
        self._allow_snapshots(lineup)
        if self.site:
            await self.site.start(engine)
        self.engine = engine
        self.metrics.registry.register(EngineCollector(engine))
        model = lineup.pair({}).model
        gc.freeze()  # else each full collection would walk all of torch's objects
        gc.set_threshold(YOUNG_OBJECTS)
        facts = {
            "url": f"http://{options.host}:{options.port}",
            "device": model.backend.gpu or model.device,
            "runtime": model.backend.runtime,
            "precision": model.precision,
            "cores": cores,
            "memory_bound_mb": sum(self.engine.worst_case.values()) // MB,
        }
        log.info("ready", extra=facts)

    async def reload(self, engine: Engine, name: str) -> Reloaded:
        """One at a time, since each holds a second model for a while."""
        async with self._reloading:
            reloaded = await reload(engine, name)
            self._allow_snapshots(engine.lineup)
        return reloaded

    async def drain(self) -> list[str]:
        """Stop taking requests, and save. It returns the streams that couldn't be saved."""
        self.draining = True
        self.bodies.end_all()
        if not self.engine:
            return []
        if not self.site:
            return await self.engine.drain()
        self.site.stop_reading()
        unsaved = await self.engine.drain()
        await self.site.close()
        return unsaved

    def _allow_snapshots(self, lineup: Lineup) -> None:
        sizes = (memory.snapshot_bytes for memory in lineup.memories)
        self.bodies.snapshot_bytes = max(self.bodies.upload_bytes, *sizes)


def open_site(options: Options) -> "Site":
    from service.site.site import Site  # which needs the `video` extra

    return Site(options)
