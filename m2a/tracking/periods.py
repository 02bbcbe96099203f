"""Times as users type them, and the periods of a time zone's clock."""

import re
from contextlib import suppress
from datetime import datetime, timedelta, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from m2a.errors import DataError
from m2a.media.frame import LATEST_TIME

HOUR = 3600
LONGEST_PERIOD = 10**9  # seconds
MOST_ROWS = 500_000
TOO_MANY_ROWS = (
    f"that is more than {MOST_ROWS:,} rows of counts; ask for longer periods, or for less time"
)


def time_zone(name: str) -> ZoneInfo:
    if known := _zone_names().get(name.strip().lower().replace(" ", "_")):
        return ZoneInfo(known)
    raise DataError(f"there is no time zone {name!r:.80}; give one such as Europe/Oslo, or UTC")


@cache
def _zone_names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


def read_time(name: str, text: str, zone: tzinfo | None = None) -> datetime:
    """Unix seconds, or ISO 8601. A time without an offset is in the zone, or in the machine's."""
    # A URL turns an offset's plus into a space.
    iso = re.sub(r"(:\d\d(?:\.\d+)?) (\d\d(?::?\d\d)?)$", r"\1+\2", text.strip().upper())
    with suppress(ValueError, OverflowError, OSError):
        is_unix = re.fullmatch(r"\d+(\.\d*)?", iso) and not re.fullmatch(r"20\d{6}", iso)
        time = datetime.fromtimestamp(float(iso), zone) if is_unix else datetime.fromisoformat(iso)
        time = time.replace(tzinfo=time.tzinfo or zone)
        if abs(time.timestamp()) < LATEST_TIME and time.year > 1900:
            return time
    raise DataError(
        f"{name} must be Unix seconds, or a time such as 2027-01-31 or 2027-01-31T08:00, "
        f"not {text!r:.80}"
    )


def midnight_before(time: float, zone: tzinfo) -> datetime:
    return datetime.combine(datetime.fromtimestamp(time, zone), datetime.min.time(), zone)


def edges_of(since: float, until: float, every: int | None, zone: tzinfo) -> np.ndarray:
    """The periods' bounds. They go by the zone's clock, from the midnight before `since`.

    So a day may have 23 hours or 25, and an hour may come twice.
    """
    if not every:
        return np.array([since, until], float)
    if (until - since) / every > MOST_ROWS:
        raise DataError(f"{TOO_MANY_ROWS} than since {datetime.fromtimestamp(since, zone).date()}")
    midnight = midnight_before(since, zone)
    steps = every * np.arange((until - midnight.timestamp() + 2 * HOUR) // every + 1)
    if every <= HOUR:
        edges = midnight.timestamp() + steps
    else:
        edges = np.array([(midnight + timedelta(seconds=step)).timestamp() for step in steps])
    return np.unique(np.concatenate([[since, until], edges.clip(since, until)]))
