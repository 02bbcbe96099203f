"""`m2a count`, on real people and on a recording that is cut short."""

import csv
import re
import subprocess
from collections import Counter

import pytest
from PIL import Image

from evaluation.count.scoring import crossings
from evaluation.speed.counting.__main__ import LINES
from evaluation.speed.counting.peer import ByHand
from m2a import read_video
from m2a.data.mot import read_tracks
from m2a.errors import M2AError
from m2a.tracking.places import Places
from tests.support.commands import command
from tests.support.processes import component
from tests.support.traffic import save_namer, totals, walk

GATE = "--line", "<gate>=0.5,1,0.5,0"


def ffmpeg(*arguments):
    subprocess.run([component("ffmpeg"), "-nostdin", "-v", "error", *arguments], check=True)


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.fixture
def frames(tmp_path):
    (tmp_path / "frames").mkdir()
    for number, frame in enumerate(walk(steps=21)):
        frame.image.save(tmp_path / f"frames/{number:02}.png")
    return tmp_path / "frames"


def test_a_classifier_with_flags_of_its_own_names_the_counts(squares, frames, tmp_path):
    flags = ["--model", squares, "--classifier", save_namer(tmp_path), "--recorded-fps", 5]
    flags += ["--labels", "classifier=cod,eel,ray", "--labels", "r,g,b", "--classes", "r"]
    command("count", frames, *flags, *GATE, "--out", tmp_path / "out")
    assert totals(rows(tmp_path / "out/counts.csv")) == {("<gate>", "in", "cod"): 1}


def test_the_true_count_of_pets_is_the_published_one(data):
    assert (
        crossings(read_tracks(data / "pets/gt.txt"), Places(LINES, {}), (768, 576)).total() == 219
    )


def test_real_people_are_counted_from_under_half_of_the_frames(data, tmp_path, capsys):
    model, truth = data / "yolox/yolox_nano.onnx", data / "pets/gt.txt"
    ffmpeg("-ss", "0", "-i", data / "pets/video.mp4", "-t", "40", "-c", "copy", tmp_path / "a.mp4")
    flags = ["--model", model, "--layout", "yolox", "--classes", "0", "--truth", truth]
    flags += [f"--line={n}=0.{n},1,0.{n},0" for n in LINES]
    flags += ["--ignore", "0,0,0.5,0,0,0.25"]  # the truth lacks someone who walks there
    command("count", tmp_path / "a.mp4", *flags, "--out", tmp_path)
    said = capsys.readouterr().out
    total, wrong, hota, seen, frames = map(
        float,
        re.search(r"Of (\d+) .* (\d+) are.*HOTA is (\d+).*\n.* on (\d+) of (\d+)", said).groups(),
    )
    assert (total > 50, wrong <= 3, hota > 55, seen < frames / 2) == (True,) * 4, said

    ffmpeg("-i", tmp_path / "a.mp4", "-frames:v", "12", "-c", "copy", tmp_path / "b.mp4")
    lengths = Counter(box.track for box in ByHand(model, 0).tracks(tmp_path / "b.mp4"))
    assert [length >= 9 for _, length in lengths.most_common(3)] == [True] * 3


def test_the_folder_holds_periods_events_tracks_a_report_and_a_video(squares, frames, tmp_path):
    flags = frames, "--model", squares, *GATE, "--out", (out := tmp_path / "out")
    clock = "--start", "2027-07-01 07:59:58", "--timezone", "Europe/Oslo", "--every", 3600
    command("count", *flags, *clock, "--recorded-fps", 5, "--annotate")
    hours = [list(row.values()) for row in rows(out / "counts.csv") if row["direction"] == "in"]
    assert hours == [
        ["2027-07-01T07:59:58+02:00", "2.0", "<gate>", "in", "red", "0"],
        ["2027-07-01T08:00:00+02:00", "2.0", "<gate>", "in", "red", "1"],
    ]
    [event] = rows(out / "events.csv")
    assert (event["time"], event["frame"]) == ("2027-07-01T08:00:00.200+02:00", "12")
    tracks = read_tracks(out / "tracks.txt")
    assert [box[:2] for box in tracks] == [(number, 1) for number in range(1, 22)]
    assert tracks[0][2:6] == (8, 28, 16, 16)
    page = (out / "report.html").read_text()
    assert ("&lt;gate&gt;" in page, "<gate>" in page, page.count("<img")) == (True, False, 2)
    assert [f.time for f in read_video(out / "annotated.mp4")] == [n / 5 for n in range(21)]

    for more, message in [
        ([], "pass --overwrite"),
        (["--line", "a=1,2,3"], "NAME=x,y,x,y"),
        (GATE, "twice"),
        (["--start", "8 o'clock"], "--start must be"),
    ]:
        with pytest.raises(M2AError, match=message):
            command("count", *flags, *more)


def test_a_covered_lens_is_not_watched_and_too_many_periods_cost_only_themselves(
    squares, frames, tmp_path
):
    for number in range(21, 30):
        Image.new("RGB", (160, 120)).save(frames / f"{number}.png")
    flags = frames, "--model", squares, *GATE, "--out", tmp_path, "--overwrite"
    command("count", *flags, "--recorded-fps", 5, "--every", 60)
    assert rows(tmp_path / "counts.csv")[0]["watched_seconds"] == "4.0"
    with pytest.raises(M2AError, match="only the totals"):
        command("count", *flags, "--recorded-fps", 1e-5, "--every", 1)
    assert (tmp_path / "report.html").exists()


def test_what_came_before_a_cut_is_kept(squares, frames, tmp_path):
    video = tmp_path / "cut.mkv"
    ffmpeg("-r", "2", "-i", frames / "%02d.png", "-c:v", "png", video)
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 3 // 4])
    with pytest.raises(M2AError, match="cut short"):
        command("count", video, "--model", squares, *GATE, "--out", tmp_path)
    assert totals(rows(tmp_path / "counts.csv")) == {("<gate>", "in", "red"): 1}
    assert "only a part" in (tmp_path / "report.html").read_text()
