"""The least that any program must do: decode each camera, and detect on some of its frames."""

import sys
import threading
from pathlib import Path

import av

from evaluation.speed.detector import BareScript


def watch(source: str, fps: float, detect: BareScript) -> None:
    """It prints a line for each frame that it detects on."""
    due = 0.0
    with av.open(source, options={"rtsp_transport": "tcp"}) as camera:
        for frame in camera.decode(video=0):
            if frame.time is not None and frame.time >= due:
                due = max(due + 1 / fps, frame.time)
                print(len(detect.boxes(frame.to_ndarray(format="bgr24"), is_bgr=True)), flush=True)


def main(model: str, source: str, cameras: str, fps: str) -> None:
    detect = BareScript(Path(model), threads=1)  # which wastes no time in waiting for another
    for _ in range(int(cameras)):
        threading.Thread(target=watch, args=(source, float(fps), detect)).start()


if __name__ == "__main__":
    main(*sys.argv[1:])
