"""Background tasks: saving, evicting idle sessions, and expiring abandoned streams."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from service.errors import StoreError
from service.monitoring.logs import log
from service.sessions.registry import Sessions
from service.sessions.session import Session
from service.storage.listing import Listing
from service.storage.review_files import ReviewFiles

DAY = 86_400
TICK_SECONDS = 0.25
SWEEP_SECONDS = 60


async def maintain(sessions: Sessions) -> None:
    interval = sessions.options.save_seconds
    await asyncio.gather(
        _every(
            min(TICK_SECONDS, interval), lambda: save_changed(sessions, interval - TICK_SECONDS)
        ),
        _every(TICK_SECONDS, sessions.eviction.free_memory),
        _every(TICK_SECONDS, sessions.reviewing.share_room),
        _every(min(SWEEP_SECONDS, 2 * interval), lambda: sweep(sessions)),
    )


async def _every(seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            with suppress(StoreError):  # `Persistence` has reported it
                await chore()
        except Exception:
            log.exception("maintenance failed")
        await asyncio.sleep(seconds)


async def save_changed(sessions: Sessions, older_than: float | None = None) -> None:
    """Those that are due, or else all. Once the store has hung, the rest don't wait for it."""
    persistence, started = sessions.persistence, time.time()

    def has_hung() -> bool:
        return persistence.stalled_at >= started

    async def save(session: Session) -> None:
        async with persistence.background_saves:
            # A stream that began without the store may be saved once that shows it to be new.
            if session.saving.provisional and not session.users and not has_hung():
                await sessions.refresh(session.name)
            if not has_hung():
                await persistence.save(session)

    due = [s for s in sessions.in_memory.values() if s.saving.is_due(older_than)]
    await asyncio.gather(*map(save, due))


async def sync_listing(sessions: Sessions) -> dict[str, Listing]:
    """List the store, and evict the sessions that other servers have taken over."""
    persistence, started = sessions.persistence, time.time()
    listings = await persistence.call_store("list", persistence.saves.of_all)
    for name, listing in listings.items():
        session = sessions.in_memory.get(name)
        if not session or listing.of(session.model.fingerprint).latest <= session.saving.revision:
            continue
        is_storing = session.saving.lock.locked
        if not is_storing() and await persistence.is_overtaken(session) and not is_storing():
            sessions.eviction.evict(session)
    ours = {name for name, session in sessions.in_memory.items() if session.exists}
    sessions.stored = {
        **{name: listing.modified for name, listing in listings.items() if listing.live},
        **{name: at for name, at in sessions.stored.items() if name in ours or at > started},
    }
    await sessions.overview.read_notes(listings)
    return listings


async def sweep(sessions: Sessions) -> None:
    reviews = dict[str, ReviewFiles]()
    try:  # first, so that a stream has its accuracy as soon as its status
        reviews = await sessions.reviewing.measure()
        await sessions.overview.read_accuracies(reviews)
    finally:
        listings = await sync_listing(sessions)
    persistence, days, now = sessions.persistence, sessions.options.expire_days, time.time()
    for name in reviews.keys() - sessions.stored.keys() - sessions.in_memory.keys():
        # These frames are a slow server's after a deletion, or else their stream's saves are lost.
        with suppress(StoreError):
            if name in listings and listings[name].is_deleted:
                await persistence.call_store("delete", persistence.reviews.tidy, name)
            await sessions.refresh(name)  # what is left brings the stream back
    for name, listing in listings.items():
        labelled_at = reviews[name].modified if name in reviews else 0
        if not listing.live and now - listing.modified > DAY:
            await persistence.call_store("delete", persistence.saves.store.remove, listing.files)
        elif days and now - max(sessions.stored.get(name, now), labelled_at) > days * DAY:
            await sessions.delete(name, with_counts=False)
            log.info("expired", extra={"stream": name})
