"""Which tracks have come into the picture, and which have gone out of it.

`view` has the corners of the part that the model sees.
"""

import numpy as np

from m2a.tracking.tracks import STANDING, sizes_of

# A track ends when it has been looked for in vain for this long.
HIDDEN_SECONDS, UNCONFIRMED_SECONDS, LEAVING_SECONDS = 12, 0.6, 0.5


def have_come_in(tracks: np.ndarray, view: np.ndarray, step_seconds: float) -> np.ndarray:
    """Their way so far, followed backward, leads out. One that stood at first hasn't come."""
    backward = (tracks["origin"] - tracks["centre"]) / (tracks["seen"] - tracks["born"])[:, None]
    seconds = min(max(step_seconds, LEAVING_SECONDS), 1)
    have: np.ndarray = _head_out(tracks, tracks["origin"], backward, view, seconds)
    return have


def have_ended(tracks: np.ndarray, view: np.ndarray, time: float) -> tuple[np.ndarray, np.ndarray]:
    """Whether each has been hidden for too long, and whether it has left the picture."""
    seconds, centres, velocities = time - tracks["seen"], tracks["centre"], tracks["velocity"]
    ahead = centres + velocities * seconds.clip(max=1)[:, None]
    is_outside = ((ahead < view[0]) | (ahead > view[1])).any(1) & (seconds > LEAVING_SECONDS)
    patience = np.where(tracks["is_confirmed"], HIDDEN_SECONDS, UNCONFIRMED_SECONDS)
    is_over = seconds >= patience - 1e-3
    heads_out = _head_out(tracks, centres, velocities, view, LEAVING_SECONDS / 2)
    return is_over, heads_out & (is_over | is_outside)


def _head_out(
    tracks: np.ndarray,
    centres: np.ndarray,
    velocities: np.ndarray,
    view: np.ndarray,
    seconds: float,
) -> np.ndarray:
    """Within those seconds, each gets nearer to an edge than half of its own width or height."""
    gaps = np.where(velocities > 0, view[1] - centres, centres - view[0])
    speeds = abs(velocities)
    reaches = (speeds > STANDING / 2 * sizes_of(tracks)) & (
        gaps - speeds * seconds < tracks["sides"]
    )
    found: np.ndarray = reaches.any(1)
    return found
