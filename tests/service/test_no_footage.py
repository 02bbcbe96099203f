"""What is saved without frames holds no picture of one."""

import signal

import safetensors.torch
import torch

from m2a import Stream
from m2a.adapt import METHODS, refused_methods
from m2a.media import encode_png
from m2a.state.snapshot import write_snapshot
from tests.support.processes import Server
from tests.support.scenes import scene


def pictures_in(file, frame):
    """The tensors that hold bytes, or a square that looks like the frame."""

    def resembles(tensor):
        if tensor.ndim < 2 or not tensor.numel() or not 8 <= tensor.shape[-1] == tensor.shape[-2]:
            return False
        side = tensor.shape[-1]
        grey = torch.tensor(list(frame.convert("L").resize((side, side)).tobytes())).float()
        return any(
            torch.stack([plane, grey]).corrcoef()[0, 1].abs() > 0.7
            for plane in tensor.float().reshape(-1, side**2)
        )

    tensors = safetensors.torch.load(file).items()
    return [n for n, t in tensors if resembles(t) or (t.dtype == torch.uint8 and t.any())]


def test_no_method_leaves_a_picture_in_a_snapshot_without_frames(vit):
    for method in METHODS.keys() - refused_methods(vit).keys() - {"source"}:
        stream = Stream(vit, method=method, guard=True)
        stream.predict([scene(n) for n in range(4)])
        stream.predict([scene(3)])  # which waits
        assert pictures_in(write_snapshot(vit, stream.state), scene(3))
        assert pictures_in(write_snapshot(vit, stream.state, frames=False), scene(3)) == [], method


def test_a_server_saves_no_picture_without_frames(tiny, tmp_path):
    with Server(tiny["vit"], tmp_path, "--no-save-frames").ready() as server:
        stream = server.stream("tank")
        stream.predict([encode_png(scene(n)) for n in range(4)])
        stream.ok("POST", "/snapshots", {"frames": False})
        server.stop(signal.SIGTERM)
    files = [*tmp_path.glob("streams/tank/*"), *tmp_path.glob("snapshots/*")]
    assert len(files) > 1
    assert [name for file in files for name in pictures_in(file.read_bytes(), scene(3))] == []
