"""Background tasks: saving, evicting idle sessions, and expiring abandoned streams."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from service.config import MB
from service.errors import StoreError
from service.monitoring.logs import log
from service.sessions.registry import Sessions
from service.sessions.session import Session
from service.storage.saves import Listing

DAY = 86_400
TICK_SECONDS = 0.25
SWEEP_SECONDS = 60


async def maintain(sessions: Sessions) -> None:
    interval = sessions.options.save_seconds
    await asyncio.gather(
        _every(
            min(TICK_SECONDS, interval), lambda: save_changed(sessions, interval - TICK_SECONDS)
        ),
        _every(TICK_SECONDS, lambda: free_memory(sessions)),
        _every(min(SWEEP_SECONDS, 2 * interval), lambda: expire(sessions)),
    )


async def _every(seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            with suppress(StoreError):  # `Persistence` has reported it
                await chore()
        except Exception:
            log.exception("maintenance failed")
        await asyncio.sleep(seconds)


async def save_changed(sessions: Sessions, older_than: float = 0) -> None:
    async def save(session: Session) -> None:
        if session.provisional:
            session.saved_at = time.time()
            async with sessions.locked(session.name, recheck=True):
                pass
        await sessions.persistence.save(session)

    due = [
        s
        for s in sessions.in_memory.values()
        if s.unsaved and time.time() - s.saved_at >= older_than
    ]
    await asyncio.gather(*map(save, due))


async def free_memory(sessions: Sessions) -> None:
    """Evict the sessions that have been idle longest, once the store has them."""
    excess = sessions.memory_bytes - sessions.options.stream_memory_mb * MB
    sessions.crowded = sessions.crowded and excess > 0
    if excess <= 0:
        return
    for session in sorted(sessions.in_memory.values(), key=lambda session: session.used_at):
        if excess <= 0:
            break
        if session.users:
            continue
        await sessions.persistence.save(session)
        if not session.users and session.unsaved:
            sessions.crowded = True
            await asyncio.sleep(1)  # a failing store isn't asked four times a second
            return
        if _evict(sessions, session):
            excess -= session.stats.memory_bytes
    sessions.crowded = False


async def sync_listing(sessions: Sessions) -> dict[str, Listing]:
    """List the store, and evict the sessions that other servers have taken over."""
    persistence, started = sessions.persistence, time.time()
    listings = await persistence.call_store("list", persistence.saves.of_all)
    for name, listing in listings.items():
        session = sessions.in_memory.get(name)
        if session and listing.revision > session.revision and not session.storing.locked():
            _evict(sessions, session)
    ours = {name for name, session in sessions.in_memory.items() if session.exists}
    sessions.stored = {
        **{name: listing.modified for name, listing in listings.items() if listing.exists},
        **{name: at for name, at in sessions.stored.items() if name in ours or at > started},
    }
    return listings


async def expire(sessions: Sessions) -> None:
    persistence, days, now = sessions.persistence, sessions.options.expire_days, time.time()
    for name, listing in (await sync_listing(sessions)).items():
        if not listing.exists and now - listing.modified > DAY:
            await persistence.call_store("delete", persistence.saves.remove_files, listing)
        elif days and now - sessions.stored.get(name, now) > days * DAY:
            await sessions.delete(name)
            log.info("expired", extra={"stream": name})


def _evict(sessions: Sessions, session: Session) -> bool:
    unused = not session.users and sessions.in_memory.get(session.name) is session
    if unused:
        session.unsaved = False
        del sessions.in_memory[session.name]
    return unused
