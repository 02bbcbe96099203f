"""Chores in the background: saving, making room in memory, and expiring abandoned streams."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from service.config import MB
from service.entry import Entry
from service.errors import StoreError
from service.logs import log
from service.storage.saves import Listing
from service.streams import Streams

DAY = 86_400
TICK_SECONDS = 0.25
SWEEP_SECONDS = 60


async def keep_up(streams: Streams) -> None:
    interval = streams.options.save_seconds
    await asyncio.gather(
        _every(min(TICK_SECONDS, interval), lambda: save_changed(streams, interval - TICK_SECONDS)),
        _every(TICK_SECONDS, lambda: free_memory(streams)),
        _every(min(SWEEP_SECONDS, 2 * interval), lambda: expire(streams)),
    )


async def _every(seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            with suppress(StoreError):  # the keeper has reported it
                await chore()
        except Exception:
            log.exception("upkeep failed")
        await asyncio.sleep(seconds)


async def save_changed(streams: Streams, older_than: float = 0) -> None:
    async def save(entry: Entry) -> None:
        if entry.provisional:
            entry.saved_at = time.time()
            async with streams.turn(entry.name, recheck=True):
                pass
        await streams.keeper.save(entry)

    due = [
        e for e in streams.entries.values() if e.unsaved and time.time() - e.saved_at >= older_than
    ]
    await asyncio.gather(*map(save, due))


async def free_memory(streams: Streams) -> None:
    """Let the streams that have been idle longest go, once the store has them."""
    excess = streams.memory_bytes - streams.options.stream_memory_mb * MB
    streams.crowded = streams.crowded and excess > 0
    if excess <= 0:
        return
    for entry in sorted(streams.entries.values(), key=lambda entry: entry.used_at):
        if excess <= 0:
            break
        if entry.users:
            continue
        await streams.keeper.save(entry)
        if not entry.users and entry.unsaved:
            streams.crowded = True
            await asyncio.sleep(1)  # a failing store isn't asked four times a second
            return
        if _forget(streams, entry):
            excess -= entry.figures.memory_bytes
    streams.crowded = False


async def take_stock(streams: Streams) -> dict[str, Listing]:
    """Learn what other servers have done, and let go of the streams that they have taken over."""
    keeper, started = streams.keeper, time.time()
    listings = await keeper.ask("list", keeper.saves.of_all)
    for name, listing in listings.items():
        entry = streams.entries.get(name)
        if entry and listing.revision > entry.revision and not entry.storing.locked():
            _forget(streams, entry)
    ours = {name for name, entry in streams.entries.items() if entry.exists}
    streams.stored = {
        **{name: listing.modified for name, listing in listings.items() if listing.exists},
        **{name: at for name, at in streams.stored.items() if name in ours or at > started},
    }
    return listings


async def expire(streams: Streams) -> None:
    keeper, days, now = streams.keeper, streams.options.expire_days, time.time()
    for name, listing in (await take_stock(streams)).items():
        if not listing.exists and now - listing.modified > DAY:
            await keeper.ask("delete", keeper.saves.remove_files, listing)
        elif days and now - streams.stored.get(name, now) > days * DAY:
            await streams.delete(name)
            log.info("expired", extra={"stream": name})


def _forget(streams: Streams, entry: Entry) -> bool:
    unused = not entry.users and streams.entries.get(entry.name) is entry
    if unused:
        entry.unsaved = False
        del streams.entries[entry.name]
    return unused
