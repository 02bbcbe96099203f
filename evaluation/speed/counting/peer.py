"""What users build today: OpenCV reads every frame, YOLOX detects, and ByteTrack follows."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import supervision
from trackers import ByteTrackTracker

from evaluation.speed.detector import BareScript
from m2a.data.mot import TrackedBox

LEAST_SCORE, MOST_OVERLAP = 0.1, 0.45  # as in YOLOX's own demo
STARTS_A_TRACK, MATCHED_FIRST = 0.35, 0.3  # ByteTrack's defaults are too high for a small model


class ByHand:
    def __init__(self, model: Path, index: int) -> None:
        self._detect, self._index = BareScript(model, LEAST_SCORE, MOST_OVERLAP), index

    def tracks(self, video: Path, one_frame_in: int = 1) -> list[TrackedBox]:
        capture, found, number = cv2.VideoCapture(str(video)), [], 0
        tracker = ByteTrackTracker(
            frame_rate=capture.get(cv2.CAP_PROP_FPS) / one_frame_in,
            track_activation_threshold=STARTS_A_TRACK,
            high_conf_det_threshold=MATCHED_FIRST,
        )
        while capture.grab():
            if (number := number + 1) % one_frame_in == 1 % one_frame_in:
                tracked: Any = tracker.update(self._detections(capture.retrieve()[1]))
                found += [
                    TrackedBox(number, track, left, top, right - left, bottom - top)
                    for (left, top, right, bottom), _, _, _, track, _ in tracked
                    if track is not None and track >= 0
                ]
        return found

    def _detections(self, bgr: np.ndarray) -> supervision.Detections:
        found = self._detect.boxes(bgr, is_bgr=True)
        rows = np.array([[*box, score] for index, score, box in found if index == self._index])
        rows = rows.reshape(-1, 5)
        return supervision.Detections(supervision.xywh_to_xyxy(rows[:, :4]), confidence=rows[:, 4])
