"""Has a release write the files that later code must open, and notes its answers beside them.

Copy this folder's Python files into a checkout of the release, and run there:

    PYTHONPATH=$PWD python -m tests.released.record OUT
"""

import json
import shutil
import signal
import sys
from pathlib import Path

import torch

from m2a import Stream
from m2a.models.checkpoint import Checkpoint
from m2a.models.preprocessing import Preprocessing
from m2a.tasks import TASKS
from tests.released import scenarios
from tests.support.processes import Process, eventually, python
from tests.support.scenes import scene, write_class_folders

LABELS = ["cod", "sea bass", "tench", "eel"]
VIT = {"img_size": 16, "patch_size": 4, "embed_dim": 12, "depth": 4, "num_heads": 2, "mlp_ratio": 1}
RESNET = {"layers": [1] * 4, "channels": [4] * 4, "stem_type": "deep", "stem_width": 4}
SWIN = {"img_size": 16, "patch_size": 2, "embed_dim": 6, "window_size": 4, "mlp_ratio": 1}
MODELS = {
    "vit": ("classification", "vit_tiny_patch16_224", VIT, 16),
    "segmenter": ("segmentation", "vit_tiny_patch16_224", VIT, 16),
    "resnet": ("classification", "resnet18", RESNET | {"zero_init_last": False}, 64),
    "swin": (
        "classification",
        "swin_tiny_patch4_window7_224",
        SWIN | {"depths": [1, 1], "num_heads": [1, 2]},
        16,
    ),
}


def write_model(folder, task, architecture, arguments, side):
    torch.manual_seed(0)
    network = TASKS[task].network(architecture, arguments, len(LABELS))
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    preprocessing = Preprocessing((side, side), (0.5, 0.4, 0.3), (0.2, 0.25, 0.3))
    if task == "classification":
        frames = torch.stack([preprocessing.frame(scene(number)) for number in range(64)])
        balance_head(network, preprocessing.normalise(frames))
    folder.mkdir(parents=True)
    card = {"name": "", "task": task, "labels": LABELS, "preprocessing": preprocessing}
    Checkpoint(**card, network=network, architecture=architecture, arguments=arguments).save(folder)


@torch.no_grad()
def balance_head(network, images):
    """So that every class is answered, some frames surely and some not."""
    for _ in range(30):
        network.train()(images)  # BatchNorm's running statistics
    logits, head = network.eval()(images), network.get_classifier()
    scale = 2 / logits.std(0)
    head.weight *= scale[:, None]
    head.bias.copy_((head.bias - logits.mean(0)) * scale)


def write_snapshot(out, name, model, camera, settings):
    stream = Stream(model, **settings)
    for batch in scenarios.batches(camera, scenarios.BEFORE):
        stream.predict(batch)
    stream.save(out / "snapshots" / f"{name}.safetensors")
    return scenarios.continued(stream, camera)


def write_state_folder(out):
    with scenarios.serving(out) as (site, server):
        for name, settings in (scenarios.SERVED | {"deleted": {"seed": 1}}).items():
            stream = site.stream(name, **settings)
            for batch in scenarios.batches(scenarios.unrelated, scenarios.BEFORE):
                stream.predict(batch)
        site.stream("deleted").ok("DELETE", "/streams")
        site.stream("Tank-1").ok("POST", "/snapshots")
        server.stop(signal.SIGTERM)
    shutil.copytree(out / "state", out / "kept")
    with scenarios.serving(out) as (site, _):
        found = scenarios.continued_on_server(site), scenarios.http_names(site)
        write_replay(out, site)
    shutil.rmtree(out / "state")
    (out / "kept").rename(out / "state")
    return found


def write_replay(out, site):
    """A whole replay's results, and the bookmark of the same one interrupted."""
    write_class_folders(out / "data", ["cod", "tench"], each=15)
    command = [*scenarios.REPLAY, "--url", site.url, "--out"]
    python(*command, "whole", cwd=out, check=True)
    marking_often = (
        "import runpy, evaluation.replay.bookmark as b;"
        "b.LEAST_SECONDS_APART = b.WORK_PER_MARK = 0;"
        "runpy.run_module('evaluation.replay', run_name='__main__')"
    )

    def halfway():
        mark = json.loads((out / "cut/unfinished.json").read_bytes())
        return mark["runs"] and mark["current"] and mark["current"]["scorecard"]["counts"][0] > 20

    with Process(sys.executable, "-c", marking_often, *command[1:], "cut", cwd=out) as replay:
        eventually(lambda: (out / "cut/unfinished.json").exists() and halfway())
        replay.stop(signal.SIGINT)
    for file in ("whole/results.json", "whole/summary.csv", "cut/unfinished.json"):
        (out / file).rename(out / Path(file).name)
    for folder in ("whole", "cut", "data"):
        shutil.rmtree(out / folder)


def main(out):
    (out / "snapshots").mkdir(parents=True)
    for kind, recipe in MODELS.items():
        write_model(out / "models" / kind, *recipe)
    models = {kind: scenarios.open_model(out, kind) for kind in MODELS}
    on_server, http_names = write_state_folder(out)
    answers = {
        "models": {kind: scenarios.frozen_answers(model) for kind, model in models.items()},
        "snapshots": {
            name: write_snapshot(out, name, models[kind], camera, settings)
            for name, (kind, camera, settings) in scenarios.STREAMS.items()
        },
        "server": on_server,
    }
    names = {
        "flags": {command: scenarios.flags(command) for command in scenarios.COMMANDS},
        "http": http_names,
    }
    for name, content in (("answers", answers), ("names", names)):
        (out / f"{name}.json").write_text(json.dumps(content) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
