"""How soon the tracks need the next frame."""

import numpy as np

from m2a.tracking.tracker import LONGEST_STEP, Tracker
from m2a.tracking.tracks import STANDING, sizes_of

SHORTEST_STEP = 1 / 15  # seconds
STEP_OF_FRAME, STEP_OF_SIZE = 0.065, 0.7  # how far the fastest thing may get
SECOND_LOOK = 0.25  # seconds, until a new thing's speed is known
# Where moving things cover more of the picture than this, they hide each other.
UNCROWDED, CROWDED_SECONDS = 0.04, 0.1


def next_frame_seconds(tracker: Tracker, extent: np.ndarray) -> float:
    tracks = tracker.tracks[tracker.tracks["seen"] == tracker.time]
    speeds, sizes = np.hypot(*tracks["velocity"].T), sizes_of(tracks)[:, 0]
    steps = np.minimum(STEP_OF_FRAME, STEP_OF_SIZE * sizes)
    covered = tracks["sides"][speeds > STANDING * sizes].prod(1).sum() / extent.prod()
    limits = [
        (steps / (speeds + 1e-9)).min(initial=LONGEST_STEP),
        STEP_OF_SIZE / (np.sqrt(sum(tracker.pace)) + 1e-9),  # for what may come next
        max(LONGEST_STEP * UNCROWDED / (covered + 1e-9), CROWDED_SECONDS),
        SECOND_LOOK if (tracks["boxes"] == 1).any() else LONGEST_STEP,
    ]
    return round(float(max(min(limits), SHORTEST_STEP)), 3)
