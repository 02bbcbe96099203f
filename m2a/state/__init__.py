"""What a stream remembers, as immutable values. The guard and the pipeline act on them."""

from m2a.state.stream import State

__all__ = ["State"]
