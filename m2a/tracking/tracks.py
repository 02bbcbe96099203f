"""One frame's boxes, and the tracks that they continue. Each track is a row of one array.

Lengths are in widths of the camera's frame, along both axes. A thing's *size* is its longer side.
"""

from dataclasses import dataclass

import numpy as np

from m2a.tracking import colours

LEAST_SIDE = 1e-3
STANDING = 0.1  # sizes a second


@dataclass(frozen=True)
class Sightings:
    centres: np.ndarray  # (boxes, 2)
    sides: np.ndarray  # (boxes, 2)
    confidences: np.ndarray
    classes: np.ndarray
    are_sure: np.ndarray  # whether each reaches its threshold; the others only continue tracks
    colours: np.ndarray
    extent: np.ndarray  # the frame's width and height
    view: np.ndarray  # (2, 2): the corners of the part that the model saw

    def __len__(self) -> int:
        return len(self.centres)


def no_tracks(classes: int, places: int) -> np.ndarray:
    fields = [
        ("number", np.int64),
        ("born", np.float64),  # times
        ("seen", np.float64),
        ("boxes", np.int64),  # so far
        ("sure_boxes", np.int64),
        ("is_confirmed", np.bool_),
        ("origin", np.float64, 2),
        ("has_moved", np.bool_),  # from there, by half of its size
        ("may_be_new", np.bool_),  # to the picture, until its way shows whether it is
        ("centre", np.float64, 2),
        ("velocity", np.float64, 2),
        ("spread", np.float64, (3, 2)),  # the centre's variance, the covariance, the velocity's
        ("sides", np.float64, 2),
        ("colours", np.float32, colours.SIZE),
        ("votes", np.float32, (classes,)),
        # For each line and zone:
        ("side", np.int8, (places,)),  # 1 is in, -1 is out, and 0 isn't known yet
        ("was_clear", np.bool_, (places,)),  # of its boundary, since the last crossing
        ("went_round", np.bool_, (places,)),  # a line's end, when it last changed sides
        ("entered", np.float64, (places,)),
    ]
    return np.zeros(0, fields)


def sizes_of(tracks: np.ndarray) -> np.ndarray:
    """(tracks, 1)"""
    sizes: np.ndarray = tracks["sides"].max(1, keepdims=True)
    return sizes
