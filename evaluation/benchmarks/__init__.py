"""The benchmarks, by name: how each is read, and the paper's settings for it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from evaluation.benchmarks.folder import Reading, Selection, read_folder
from evaluation.benchmarks.published import SCENARIOS, read_carla_tta, read_cifar_c, read_imagenet_c
from evaluation.corruptions import CLEAN, CORRUPTIONS


@dataclass(frozen=True)
class Benchmark:
    read: Callable[[Selection], Reading]
    batch_size: int
    domains: Collection[str] = CORRUPTIONS  # replayed by default
    choices: Collection[str] = (CLEAN, *CORRUPTIONS)
    protocol: str = "continual"
    settings: Mapping[str, Any] = field(default_factory=dict)
    crop: bool = False  # whether the server may centre-crop, as it does for a camera


BENCHMARKS = {
    "imagenet_c": Benchmark(read_imagenet_c, 64),
    "cifar10_c": Benchmark(partial(read_cifar_c, classes=10), 20),
    "cifar100_c": Benchmark(partial(read_cifar_c, classes=100), 20),
    "mrsffia_c": Benchmark(read_folder, 20, protocol="severities"),
    "carla_tta": Benchmark(
        read_carla_tta,
        1,
        domains=SCENARIOS,
        choices=SCENARIOS,
        protocol="separate",
        settings={"optimizer": "sgd", "learning_rate": 1e-4},
    ),
    "folder": Benchmark(read_folder, 16, domains=[CLEAN], crop=True),
}
