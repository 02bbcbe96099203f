"""The first release's names for `m2a.stats`."""

from m2a.stats import Stats as Figures
from m2a.stats import stream_stats as figures

__all__ = ["Figures", "figures"]
