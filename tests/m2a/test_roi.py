from io import BytesIO

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from m2a import Settings, Stream
from m2a.errors import DataError, SettingsError
from m2a.media import decoding_bytes, read_image
from m2a.media.roi import parse_roi
from service.feed.cameras import Camera, read_cameras
from tests.support.scenes import scene

edges = st.lists(st.integers(0, 20), min_size=2, max_size=2, unique=True).map(sorted)
twentieths = st.tuples(edges, edges).map(lambda xy: (xy[0][0], xy[1][0], xy[0][1], xy[1][1]))


def jpeg(image, **options):
    file = BytesIO()
    image.save(file, "JPEG", **options)
    return file.getvalue()


@given(region=twentieths, seed=st.integers(0, 99))
def test_a_region_is_answered_as_its_cut_out_is(vit, region, seed):
    frame, roi = scene(seed, (100, 60)), [edge / 20 for edge in region]
    cut_out = frame.crop([edge * step for edge, step in zip(region, (5, 3, 5, 3), strict=True)])
    expected = Stream(vit).predict(cut_out)
    assert Stream(vit, roi=roi).predict(frame) == expected
    assert Stream(vit).predict(frame, roi=roi) == expected


def test_a_region_isnt_centre_cropped_again(load, vit, tiny):
    cropping = load(tiny["vit"], crop=0.5)
    frame, roi = scene(1, (120, 40)), (0, 0, 0.75, 1)
    assert Stream(cropping).predict(frame) != Stream(vit).predict(frame)
    assert Stream(cropping, roi=roi).predict(frame) == Stream(vit, roi=roi).predict(frame)


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_small_region_of_a_large_jpeg_keeps_its_detail(vit, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    grain = np.random.default_rng(0).integers(0, 256, (128, 256, 3), np.uint8)
    file, roi = jpeg(Image.fromarray(grain).resize((1024, 512)), exif=exif), (0.5, 0.5, 0.56, 0.56)
    assert read_image(file, least_side=64).width <= 128
    assert Stream(vit, roi=roi).predict(file) == Stream(vit, roi=roi).predict(read_image(file))
    assert max(read_image(file, least_side=64, roi=(0, 0, 0.5, 1)).size) == 256
    assert decoding_bytes(file, least_side=64, roi=roi) > decoding_bytes(file, least_side=64)


def test_a_snapshot_keeps_the_region_and_the_threshold(vit, tmp_path):
    first, second = Stream(vit, roi=np.array([0, 0.25, 0.5, 1]), threshold=1), Stream(vit)
    first.save(tmp_path / "saved")
    second.restore(tmp_path / "saved")
    assert second.state.settings == Settings(roi=(0, 0.25, 0.5, 1), threshold=1)
    assert second.predict(scene(0))[0].uncertain is True
    assert second.predict(scene(0), threshold=0)[0].uncertain is False
    second.change(threshold=None)
    assert second.predict(scene(0))[0].uncertain is None


@pytest.mark.parametrize(
    ("roi", "message"),
    [
        ([10, 20, 640, 480], "divide pixels"),
        ([0.5, 0.5, 0.2, 0.2], "without a width"),
        ([0, 0.5, 1, 0.5], "bottom over top"),
        ([-0.1, 0, 1, 1], "from 0 to 1"),
        ([0, 0, 1, float("nan")], "from 0 to 1"),
        ([0, 0, 1, 10**400], "from 0 to 1"),
        ([0, 0, True, True], "four numbers"),
        ([0, 0, 1], "four numbers"),
        ("0,0,1,1", "four numbers"),
    ],
)
def test_a_wrong_region_says_what_is_wanted(roi, message):
    with pytest.raises(SettingsError, match=f"^roi must .*{message}"):
        Settings(roi=roi)


@given(
    region=twentieths,
    spelling=st.sampled_from(
        [(",", "."), *((gap, point) for gap in (", ", " ", ";", " ; ", "\t") for point in ".,")]
    ),
    brackets=st.sampled_from(["{}", "[{}]", " ( {} ) "]),
)
def test_a_region_is_read_however_it_is_typed(region, spelling, brackets):
    roi, (gap, point) = tuple(edge / 20 for edge in region), spelling
    assert parse_roi(brackets.format(gap.join(f"{x:g}".replace(".", point) for x in roi))) == roi


def cameras(tmp_path, text):
    (tmp_path / "cameras.csv").write_text(text)
    return read_cameras(tmp_path / "cameras.csv", Camera(roi="0,0,1,1", threshold=0.9))


@pytest.mark.parametrize(
    "text",
    [
        'stream,source,roi,threshold\na,a.mp4,"0.1,0.2,0.9,1",0.4\nb,b.mp4,,',
        "Stream;Source;ROI;Threshold\na;a.mp4;0,1 0,2 0,9 1;0,4\nb;b.mp4",
        'stream;source;roi;threshold\na;a.mp4;"0,1; 0,2; 0,9; 1";40 %\nb;b.mp4;;',
    ],
)
def test_a_list_of_cameras_overrides_the_flags(tmp_path, text):
    found = [(camera.roi, camera.threshold) for camera in cameras(tmp_path, text)]
    assert found == [("0.1,0.2,0.9,1.0", 0.4), ("0.0,0.0,1.0,1.0", 0.9)]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ('"0,1,0,2,0,9,1",', "stream a: roi .* decimal commas"),
        ("0 0 640 480,", "stream a: roi .* divide pixels"),
        ("0.1,0.2,0.9,1", "quote any ','"),
        (",40", "threshold of a must be a number from 0 to 1"),
    ],
)
def test_a_wrong_cell_names_its_camera(tmp_path, cells, message):
    with pytest.raises(DataError, match=message):
        cameras(tmp_path, f"stream,source,roi,threshold\na,a.mp4,{cells}")
