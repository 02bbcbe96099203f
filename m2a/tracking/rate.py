"""How soon the tracks need the next frame."""

import numpy as np

from m2a.tracking.tracker import LONGEST_STEP, Tracker
from m2a.tracking.tracks import STANDING, sizes_of

SHORTEST_STEP = 1 / 15  # seconds
STEP_OF_FRAME, STEP_OF_SIZE = 0.09, 0.9  # how far the fastest thing may get
SECOND_LOOK = 0.25  # seconds, until a new thing's speed is known
# Things hide each other in pairs, so that grows with the square of the share that they cover.
CROWDED, CROWDED_SECONDS = 0.17, 0.1


def next_frame_seconds(tracker: Tracker, extent: np.ndarray) -> float:
    tracks = tracker.tracks[tracker.tracks["seen"] == tracker.time]
    speeds, sizes = np.hypot(*tracks["velocity"].T), sizes_of(tracks)[:, 0]
    steps = np.minimum(STEP_OF_FRAME, STEP_OF_SIZE * sizes)
    covered = tracks["sides"][speeds > STANDING * sizes].prod(1).sum() / extent.prod()
    limits = [
        (steps / (speeds + 1e-9)).min(initial=LONGEST_STEP),
        STEP_OF_SIZE / (np.sqrt(sum(tracker.pace)) + 1e-9),  # for what may come next
        CROWDED_SECONDS * max(CROWDED / (covered + 1e-9), 1) ** 2,
        SECOND_LOOK if (tracks["boxes"] == 1).any() else LONGEST_STEP,
    ]
    return round(float(max(min(limits), SHORTEST_STEP)), 3)
