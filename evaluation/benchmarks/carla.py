"""CarlaTTA: one list of frames for each scenario, such as `day_night_1200.txt`."""

from evaluation.benchmarks.base import Domain, Frame, Reading, Selection
from evaluation.benchmarks.folder import require_files, truths_of
from m2a.data.samples import CARLA_CLASSES, carla_samples
from m2a.data.tables import read_list
from m2a.errors import DataError

LISTS = "segmentation/datasets/carla_lists/ in github.com/mariodoebler/test-time-adaptation"
SCENARIOS = {
    "clear2fog": "clear_fog",
    "clear2rain": "clear_rain",
    "day2night": "day_night",
    "dynamic": "dynamic",
}


def read_carla_tta(selection: Selection) -> Reading:
    if len(selection.labels) != len(CARLA_CLASSES):
        raise DataError(
            f"the served model has {len(selection.labels)} classes and CarlaTTA has "
            f"{len(CARLA_CLASSES)}; serve one fine-tuned on clear_train.txt, from {LISTS}"
        )
    domains = []
    for name in selection.corruptions:
        names = [f"{SCENARIOS[name]}_1200.txt", f"{SCENARIOS[name]}.txt", f"{name}.txt"]
        lists = [selection.data / file for file in names if (selection.data / file).is_file()]
        if not lists:
            raise DataError(
                f"{selection.data} has no {names[0]}; copy it there from {LISTS}, or choose other "
                "scenarios with --corruptions"
            )
        samples = carla_samples(selection.data, read_list(lists[0])[: selection.samples])
        require_files(samples)
        readers = (sample.path.read_bytes for sample in samples)
        domains.append(
            Domain(name, list(map(Frame, readers, truths_of(samples, selection.labels))))
        )
    return Reading(domains, f"the published layout in {selection.data}", published=True)
