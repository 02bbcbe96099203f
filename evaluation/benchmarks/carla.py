"""CarlaTTA: one list of frames for each scenario, such as `day_night_1200.txt`."""

from evaluation.benchmarks.base import Reading, Selection
from evaluation.benchmarks.folder import as_published
from m2a.data.masks import CARLA_CLASSES
from m2a.data.samples import Sample, find_samples
from m2a.errors import DataError

LISTS = "segmentation/datasets/carla_lists/ in github.com/mariodoebler/test-time-adaptation"
SCENARIOS = {
    "clear2fog": "clear_fog",
    "clear2rain": "clear_rain",
    "day2night": "day_night",
    "dynamic": "dynamic",
}


def read_carla_tta(selection: Selection) -> Reading:
    if (classes := len(selection.scorer.labels)) != len(CARLA_CLASSES):
        raise DataError(
            f"the served model has {classes} classes and CarlaTTA has "
            f"{len(CARLA_CLASSES)}; serve one fine-tuned on clear_train.txt, from {LISTS}"
        )

    def samples(name: str) -> list[Sample]:
        names = [f"{SCENARIOS[name]}_1200.txt", f"{SCENARIOS[name]}.txt", f"{name}.txt"]
        lists = [selection.data / file for file in names if (selection.data / file).is_file()]
        if not lists:
            raise DataError(
                f"{selection.data} has no {names[0]}; copy it there from {LISTS}, or choose other "
                "scenarios with --corruptions"
            )
        return find_samples(lists[0])

    return as_published(selection, samples)
