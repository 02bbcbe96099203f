"""Has a release keep and label frames, and notes what it said of them beside its state folders.

Copy this file into a checkout of the release, and run there:

    M2A_TEST_DATA=... PYTHONPATH=$PWD python -m tests.released.record_reviews OUT
"""

import hashlib
import json
import os
import signal
import sys
from contextlib import chdir
from pathlib import Path

from tests.support.processes import Server
from tests.support.scenes import scenes

FIELDS = "id", "sample", "time", "model", "served_by", "served", "frozen", "label"
# Each model's path, in this folder or else in the test data.
MODELS = {
    "classifier": "cb32e94/models/vit",
    "multi-label": "awkward/models/multi-label",
    "one-output": "awkward/models/one-output.onnx",
}


def serve(kind, state, *flags):
    """By a relative path, since a save records it."""
    home = Path(__file__).parent if kind == "classifier" else os.environ["M2A_TEST_DATA"]
    plain = ["--mean", "0,0,0", "--std", "1,1,1"] if kind == "one-output" else []
    with chdir(home):
        return Server(MODELS[kind], state, *plain, *flags).ready()


def observed(stream):
    frames = [{key: f[key] for key in FIELDS} for f in stream.ok("GET", "/review")["frames"]]
    images = (stream.call("GET", f"/review/{frame['id']}").content for frame in frames)
    return {
        "frames": frames,
        "images": [hashlib.sha256(image).hexdigest() for image in images],
        "accuracy": stream.state()["accuracy"],
    }


def main(out):
    found = {}
    for kind in MODELS:
        with serve(kind, out / kind) as server:
            stream = server.stream("Tank", review_frames=3, method="source")
            stream.predict(scenes(3, size=(16, 16)))
            first, second, _ = stream.ok("GET", "/review")["frames"]
            for frame, label in ((first, first["served"]), (second, "0")):
                stream.ok("PUT", f"/review/{frame['id']}", json={"label": label})
            found[kind] = observed(stream)
            server.stop(signal.SIGTERM)
        for older in sorted((out / kind).glob("streams/*/*"))[:-1]:
            older.unlink()
    (out / "answers.json").write_text(json.dumps(found) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
