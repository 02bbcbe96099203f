"""What a stream remembers of its camera. `watch/camera.py` keeps it up to date."""

from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor

from m2a.errors import SnapshotError
from m2a.media.picture import CELLS, EDGES_SHAPE, LAYOUT_SIZE
from m2a.stored import Record, Stored
from m2a.values import replace

LOOKS = ("day", "dusk", "night", "infrared")
FAULTS = ("", "dark", "blank", "stuck", "degraded")
SCENERY_LEVELS = 3  # of the coarse edges in half of the view
TEST_PHOTOS = 9  # frames that are only predicted; with more, they are taken for a camera's


@dataclass(frozen=True)
class Normal(Stored):
    """The mean measures of a look's first frames. `media/picture.py` says what they are."""

    frames: int = 0
    edges: Tensor = torch.zeros(EDGES_SHAPE)
    coarse_peak: float = 0.0  # a frame's strongest edges, wherever they are
    fine_peak: float = 0.0
    light: float = 0.0
    black_level: float = 0.0
    noise: float = 0.0


@dataclass(frozen=True)
class Camera(Stored):
    frames: int = 0
    time: float = 0.0  # of the last one's capture

    # Whether the picture is live
    cells: Tensor = torch.zeros(CELLS, CELLS)  # the last frame's
    repeats: int = 0
    repeated_seconds: float = 0.0

    # Whether it shows one view
    views: int = 0  # frames that weren't blank
    layout: Tensor = torch.zeros(LAYOUT_SIZE)  # their moving mean
    steadiness: float = 1.0  # how like that mean they have been
    is_fixed: bool = True  # one frame is one view
    strange_frames: int = 0  # in a row, that were too crisp or too different for the normal
    has_moved: bool = False  # since its baseline was taken

    # Its look: day, night and so on. Each has a normal of its own
    look: str = "day"
    log_light: float = 0.0  # moving means
    greyness: float = 0.0
    normals: dict[str, Normal] = field(default_factory=lambda: dict.fromkeys(LOOKS, Normal()))
    latest: Normal = Normal()  # the last frame's measures
    earlier_normal: Normal = Normal()  # before an operator set the baseline
    earlier_fault: str = ""

    # What is wrong with it
    is_flat: bool = False  # the last frame
    is_degraded: bool = False  # the last frame of a fixed view, against the normal
    condition: tuple[float, ...] = (1.0, 1.0, 0.0)  # as in `Condition`, when it was last degraded
    fault: str = ""  # as it is reported, once it has lasted
    unsettled_seconds: float = 0.0  # for which the frames have said otherwise

    @property
    def normal(self) -> Normal:
        return self.normals[self.look]

    @property
    def novelty(self) -> float:
        """What one more frame is worth, where an unrelated picture is worth 1."""
        return min(1 - self.steadiness, 1) ** 2

    @property
    def has_scenery(self) -> bool:
        """If not, as before a tank's bare wall, a blank frame is just an empty one."""
        return any(each.edges[0].median() > SCENERY_LEVELS for each in self.normals.values())

    def with_normal(self, normal: Normal) -> Self:
        return replace(self, normals=self.normals | {self.look: normal})

    def without_frames(self) -> Self:
        return replace(self, cells=Camera.cells, layout=Camera.layout)

    def load_state_dict(self, record: Record) -> Self:
        loaded = super().load_state_dict(record)
        if loaded.look not in LOOKS or loaded.fault not in FAULTS:
            raise SnapshotError("the snapshot's camera has an unknown look or fault")
        normals = (*loaded.normals.values(), loaded.latest, loaded.earlier_normal)
        if any(min(n.light, n.noise, n.edges.min().item()) < 0 for n in normals):
            raise SnapshotError("the snapshot's camera holds negative measures")
        return loaded
