"""The benchmarks, by name."""

from functools import partial

from evaluation.benchmarks import carla, cifar, imagenet
from evaluation.benchmarks.base import Benchmark
from evaluation.benchmarks.folder import read_folder
from evaluation.corruptions import CLEAN

BENCHMARKS = {
    "imagenet_c": Benchmark(imagenet.read_imagenet_c, 64, archives=imagenet.ARCHIVES),
    "cifar10_c": Benchmark(
        partial(cifar.read_cifar_c, classes=10), 20, archives=cifar.ARCHIVES[10]
    ),
    "cifar100_c": Benchmark(
        partial(cifar.read_cifar_c, classes=100), 20, archives=cifar.ARCHIVES[100]
    ),
    "mrsffia_c": Benchmark(read_folder, 20, protocol="severities"),
    "carla_tta": Benchmark(
        carla.read_carla_tta,
        1,
        domains=list(carla.SCENARIOS),
        choices=list(carla.SCENARIOS),
        protocol="separate",
        settings={"optimizer": "sgd", "learning_rate": 1e-4},
    ),
    "folder": Benchmark(read_folder, 16, domains=[CLEAN], crop=True),
}
