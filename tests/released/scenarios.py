"""What is done to a release to make it store things, and what it is asked afterwards.

`record.py` runs this against the release, and the tests run it against today's code. So it uses
only the public interface.
"""

import json
import re
import sys
from contextlib import chdir, contextmanager
from dataclasses import asdict
from io import BytesIO

import numpy as np
from PIL import Image

from m2a import Stream, load_model
from tests.support.forking import Forked
from tests.support.processes import Process, Site, eventually, free_port
from tests.support.scenes import scene

METHODS = ["m2a", "source", "pseudo-label", "tent", "sar", "deyo"]
METHODS += ["roid", "rem", "rdumb", "cotta", "rotta"]


def unrelated(number):
    return scene(number)


def faded(image, level, share):
    """It rounds down, as the Pillow did that made the releases' frames."""
    levels = level + np.float32(share) * (np.asarray(image, np.float32) - level)
    return Image.fromarray(levels.astype(np.uint8))


def murky(number):
    image = scene(number)
    return faded(image, int(np.mean(image.convert("L")) + 0.5), 0.1)


def tracked(number):
    """Each scene lasts for 12 frames, as a fish does in front of a camera."""
    return faded(scene(number // 12), 0, 1 - number % 12 / 50)


# A snapshot's name, with its stream's model, camera and settings.
STREAMS = {
    **{method: ("vit", unrelated, {"method": method}) for method in METHODS},
    "deyo": ("resnet", unrelated, {"method": "deyo"}),  # shuffled tiles don't move this ViT
    "unguarded": ("vit", unrelated, {"guard": False, "family": "pixel", "seed": 5}),
    "cheap": ("vit", unrelated, {"budget": 0.2, "guard_without": "pull"}),
    "murky": ("vit", murky, {"guard_without": "hesitation"}),
    "tracked": ("vit", tracked, {"guard_without": "takeover"}),
    "doubtful": ("vit", unrelated, {"learning_rate": 0.1, "guard_without": "stride"}),
    "resnet": ("resnet", unrelated, {"guard_without": "hesitation"}),
    "segmenter": ("segmenter", unrelated, {}),
    "swin": ("swin", unrelated, {"guard": False}),
}
BEFORE = (16, 16, 16, 16, 16, 16, 2)  # batch sizes; the last two frames are left pending
AFTER = (1, 16, 16, 3)
SERVED = {"Tank-1": {"seed": 3}, "gate": {"method": "tent", "guard": False}}
REPLAY = ["evaluation.replay", "folder", "--data", "data", "--protocol", "lifelong"]
REPLAY += ["--batch-size", "5", "--set", "learning_rate=0.02"]

COMMANDS = ["service", "service.feed", "m2a finetune", "m2a export"] + [
    f"evaluation.{name}" for name in ("replay", "gauntlet", "speed", "inspect", "report")
]


def encode_png(image):
    image.save(file := BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def batches(camera, sizes, start=0):
    for size in sizes:
        yield [encode_png(camera(start + number)) for number in range(size)]
        start += size


def later_batches(camera):
    return batches(camera, AFTER, start=sum(BEFORE))


def open_model(folder, kind):
    with chdir(folder):  # a snapshot records the path that its model was loaded from
        return load_model(f"models/{kind}", device="cpu", precision="fp32")


def summary(predictions):
    """A mask is sampled sparsely, since a tie in any one pixel may round either way."""
    return [
        [p.label, p.confidence, p.mask.tobytes()[::97].hex() if hasattr(p, "mask") else ""]
        for p in predictions
    ]


def frozen_answers(model):
    stream = Stream(model, method="source")
    answers = stream.predict([scene(number, (48, 40)) for number in range(4)])
    return {"fingerprint": model.fingerprint, "answers": summary(answers)}


def continued(stream, camera):
    """A stream's stats, its answers to later frames, and its stats after them."""
    found = {
        "settings": asdict(stream.state.settings),
        "before": asdict(stream.stats),
        "answers": [summary(stream.predict(batch)) for batch in later_batches(camera)],
        "after": asdict(stream.stats),
    }
    return json.loads(json.dumps(found))


@contextmanager
def serving(folder):
    """Paths are relative, since a bookmark fits only the model and data of the same name."""
    site = Site(free_port())
    flags = ["--model", "models/vit", "--state", "state", "--precision", "fp32", "--device", "cpu"]
    with Process(sys.executable, "-m", "service", *flags, "--port", site.port, cwd=folder) as child:
        eventually(lambda: site.http.get("/readyz").is_success)
        yield site, child


def continued_on_server(site):
    found = {"names": site.names(), "snapshots": site.http.get("/snapshots").json()["snapshots"]}
    site.stream("copy").ok("POST", "/restore", {"snapshot": found["snapshots"][0]["id"]})
    for stream in map(site.stream, [*SERVED, "copy"]):
        found[stream.name] = {
            "before": stream.state(),
            "answers": [stream.predict(batch) for batch in later_batches(unrelated)],
            "after": stream.state(),
        }
    return found


class Help(Process):
    start = Forked


def flags(command):
    with Help(sys.executable, "-m", *command.split(), "--help") as run:
        assert run.process.wait(90) == 0
        return sorted(set(re.findall(r"(?<![\w-])--[\w-]+", run.output)))


def http_names(site):
    schema, metrics = site.http.get("/openapi.json").json(), site.http.get("/metrics").text
    return sorted(
        {
            f"{method} {path} {name}".strip()
            for path, methods in schema["paths"].items()
            for method, route in methods.items()
            for name in ["", *(parameter["name"] for parameter in route.get("parameters", []))]
        }
        | set(re.findall(r"# TYPE (m2a_\w+)", metrics))
        | set(re.findall(r'\b(?:signal|verdict|event|work|stage|term)="\w+"', metrics))
    )
