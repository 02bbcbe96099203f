"""Moving averages over a stream's frames."""

RECENT_FRAMES = 64


def moving_weight(new: int, earlier: int, window: int = RECENT_FRAMES) -> float:
    """The weight of new frames in an exponential moving average that starts as a plain mean."""
    return max(new / (earlier + new), 1 - (1 - 1 / window) ** new)
