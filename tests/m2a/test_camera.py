"""A fixed camera: its own normal, its faults, and its days and nights."""

from dataclasses import replace
from itertools import groupby, islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

from m2a import Frame, Stream, load_model, read_video
from m2a.frames import Frames, measure
from m2a.media.picture import pictures_of
from m2a.state.camera import Camera
from m2a.watch.camera import observe
from tests.support.scenes import murky_scenes, scene, scenes

VIDEOS = {"pets": "pets/video.mp4", "bottles": "formats/video/bottle-detection.mp4"}
FPS = 4


def live(image, number=0, levels=2):
    noise = np.random.default_rng(number).normal(0, levels, np.shape(image))
    return Image.fromarray((image + noise).round().clip(0, 255).astype(np.uint8))


def fogged(image, share=0.7):
    return Image.blend(image, Image.new("RGB", image.size, (200, 200, 200)), share)


def at_night(image):
    return ImageEnhance.Brightness(image).enhance(0.3)


def with_clock(colour, image):
    frame = Image.new("RGB", image.size, colour)
    ImageDraw.Draw(frame).text((4, 2), "03:15", "yellow")
    return frame


FAULTS = {
    "white": ("blank", lambda image: with_clock("white", image)),
    "blue": ("blank", lambda image: with_clock("blue", image)),
    "covered": ("blank", lambda image: live(Image.new("RGB", image.size, "sienna"), np.sum(image))),
    "black": ("dark", lambda image: live(with_clock("black", image), np.sum(image))),
    "fog": ("degraded", fogged),
    "defocus": ("degraded", lambda image: image.filter(ImageFilter.GaussianBlur(2.5))),
    "noise": ("degraded", lambda image: live(image, np.sum(image), 40)),
}


@pytest.fixture(scope="module")
def model(tiny, device):
    """Its calibration is nothing like these cameras."""
    return load_model(tiny["resnet"], device=device, size=(96, 96))


@pytest.fixture(scope="module", params=VIDEOS)
def video(request, data):
    frames = islice(read_video(data / VIDEOS[request.param], FPS), 40 * FPS)
    return [frame.image.resize((192, 144)) for frame in frames]


@pytest.fixture(scope="module")
def street(data):
    frames = islice(read_video(data / VIDEOS["pets"]), 24)
    return [frame.image.resize((192, 144)) for frame in frames]


def play(stream, images, **options):
    """The reported fault after each frame, at the camera's rate."""
    faults = []
    for image in images:
        stream.predict(Frame(image, stream.state.camera.frames / FPS), **options)
        faults.append(stream.state.camera.fault)
    return faults


def runs(values):
    return [value for value, _ in groupby(values)]


def test_a_clean_camera_is_left_alone_whatever_passes(model, video):
    stream = Stream(model, budget=0)
    for image in video:
        assert play(stream, [image]) == [""]
        assert not stream.state.equaliser.has_repair
    assert stream.state.camera.is_fixed


@pytest.mark.parametrize("name", [*FAULTS, "stuck"])
def test_a_fault_is_named_within_ten_seconds_and_ends_without_flicker(model, video, name):
    fault, spoil = FAULTS.get(name, ("stuck", lambda image: video[8]))
    stream, seconds = Stream(model, budget=0), 8 if name == "stuck" else 3
    during = play(stream, video[:8]) + play(stream, map(spoil, video[8 : 8 + seconds * FPS]))
    assert runs(during + play(stream, video[9 : 9 + 3 * FPS])) == ["", fault, ""]


@pytest.mark.parametrize(
    ("settings", "options"), [({}, {}), ({"method": "source"}, {}), ({}, {"adapt": False})]
)
def test_every_camera_is_watched(model, street, settings, options):
    stream = Stream(model, **settings)
    play(stream, street[:12], **options)
    assert play(stream, map(fogged, street[12:]), **options)[-1] == "degraded"
    assert stream.state.equaliser.is_repairing == (not settings)
    assert (stream.stats.step > 0) == (not settings and not options)


def test_a_few_test_photos_leave_no_trace(model):
    tried, untried = Stream(model), Stream(model)
    assert tried.predict(murky_scenes(4), adapt=False) == Stream(model, method="source").predict(
        murky_scenes(4)
    )
    assert tried.predict(scenes(8)) == untried.predict(scenes(8))
    assert tried.stats == untried.stats


def test_odd_frames_change_no_status(model, street):
    images = [
        Image.new("RGB", image.size) if n % 4 == 3 else image for n, image in enumerate(street)
    ]
    assert runs(play(Stream(model, budget=0), images)) == [""]


def test_a_still_scene_with_a_live_sensor_is_neither_stuck_nor_learned_by_heart(model, street):
    stream = Stream(model)
    assert runs(play(stream, (live(street[0], n, 1) for n in range(10 * FPS)))) == [""]
    assert (stream.stats.step, stream.stats.distance) == (1, pytest.approx(0, abs=1e-5))


def test_a_photo_that_is_sent_twice_is_answered_as_ever(model, street):
    stream = Stream(model)
    first, second = (stream.predict(Frame(street[0], time)) for time in (0, 600))
    assert (first, first[0].uncertain, stream.state.camera.fault) == (second, None, "")


def test_only_a_frame_that_shows_nothing_is_uncertain(model, tiny, street):
    frames = [street[0], fogged(street[0], 0.9), at_night(street[0])]
    (sky := Image.new("RGB", (192, 144), "skyblue")).paste("black", (90, 70, 98, 76))
    frames += [sky] + [FAULTS[name][1](street[0]) for name in ("white", "covered", "black")]
    for each in (model, load_model(tiny["detector"])):
        answers = Stream(each, budget=0).predict(frames)
        assert [answer.uncertain for answer in answers] == [None] * 4 + [True] * 3


@pytest.mark.parametrize("clear", [8, 0], ids=["later", "from the start"])
def test_fog_is_repaired_toward_the_cameras_own_look_if_it_has_one(data, street, clear):
    path = data / "yolox/yolox_nano.onnx"
    yolox = load_model(path, layout="yolox", labels=str(path.with_name("classes.txt")))
    stream, foggy = Stream(yolox), [fogged(image, 0.8) for image in street[8:12]]
    play(stream, street[:clear] + foggy)
    true, came = (yolox.preprocessing.frame(each)[None] for each in (street[11], foggy[-1]))
    repaired = stream.state.equaliser.apply(came)
    true, came, repaired = (
        each.float().std((2, 3)).mean().item() for each in (true, came, repaired)
    )
    assert repaired > 3 * came
    assert repaired == pytest.approx(true, rel=0.35)
    assert stream.state.equaliser.view == ("degraded" if clear else "never clean")


def test_fog_that_creeps_in_never_becomes_normal(model, street):
    images = (fogged(street[n % 24], max(n - 60, 0) / 200) for n in range(180))
    assert runs(play(Stream(model, budget=0), images)) == ["", "degraded"]


def test_dusk_and_infrared_are_no_faults_and_fog_at_night_is(model, street):
    stream = Stream(model, budget=0)
    dusk = [ImageEnhance.Brightness(street[n % 24]).enhance(0.97**n) for n in range(42)]
    infrared = [image.convert("L").convert("RGB") for image in street[:8]]
    night = list(map(at_night, street))
    assert runs(play(stream, dusk + infrared + street[:8] + night)) == [""]
    assert not stream.state.equaliser.has_repair
    assert play(stream, [at_night(fogged(image)) for image in street])[-1] == "degraded"


def test_each_look_gets_its_own_weights_back_also_from_a_snapshot(vit, tmp_path):
    def weights_after(start, light):
        for first in range(start, start + 32, 16):
            frames = (scene(first + number) for number in range(16))
            stream.predict([ImageEnhance.Brightness(each).enhance(light) for each in frames])
        return stream.state.tensors["weights"]

    stream = Stream(vit)
    day, night = weights_after(0, 1), weights_after(100, 0.25)
    stream.save(tmp_path / "night")
    (stream := Stream(vit, budget=0)).restore(tmp_path / "night")
    stream.change(budget=0)
    assert not torch.equal(day, night)
    assert torch.equal(weights_after(200, 1), day)
    assert torch.equal(weights_after(300, 0.25), night)


def test_changing_views_keep_their_clean_look_through_a_night_that_ends_in_fog(tiny, data):
    model = load_model(tiny["resnet"], size=(96, 96))
    model.calibrated = False
    paths = sorted(data.glob("imagenet/*/*"))[400:560]
    photos = [Image.open(path).resize((96, 96)) for path in paths]
    stream = Stream(model, budget=0)
    play(stream, photos[:64])
    clean = stream.state.equaliser.clean
    play(stream, (live(at_night(photo), 0, 12) for photo in photos[64:112]))
    assert (stream.state.camera.look, stream.state.equaliser.view) == ("night", "many")
    play(stream, map(fogged, photos[112:]))
    assert clean
    assert stream.state.equaliser.clean == clean
    assert stream.state.equaliser.is_repairing


def test_a_new_region_has_a_new_normal(model, street):
    stream = Stream(model, budget=0)
    play(stream, street)
    stream.change(roi=(0, 0, 0.6, 0.5))
    assert runs(play(stream, street)) == [""]


def test_times_change_no_answer(model, street):
    images = street[:8] + list(map(fogged, street[8:16])) + list(map(at_night, street[16:]))
    slow, fast = Stream(model), Stream(model)
    for number, image in enumerate(images):
        assert slow.predict(Frame(image, 60 * number)) == fast.predict(Frame(image, 0))


@given(
    sizes=st.lists(st.tuples(st.integers(1, 70), st.integers(1, 70)), min_size=1, max_size=6),
    levels=st.integers(1, 256),
)
def test_any_pixels_give_finite_measures(sizes, levels):
    camera, random = Camera(), np.random.default_rng(levels)
    for number, size in enumerate(sizes):
        [picture] = pictures_of(random.integers(levels, size=(1, 3, *size), dtype=np.uint8))
        camera, _, seconds = observe(replace(camera, is_fixed=True), picture, -number)
        values = [*camera.condition, camera.steadiness, camera.normal.edges.sum().item(), seconds]
        assert np.isfinite(values).all()


@given(st.lists(st.tuples(st.sampled_from([(20, 50), (56, 56)]), st.integers(1, 256)), max_size=6))
def test_cameras_that_are_measured_together_get_what_each_would_alone(cameras):
    random = torch.Generator().manual_seed(len(cameras))
    batches = [
        torch.randint(levels, (1 + levels % 3, 3, *size), generator=random).byte()
        for size, levels in cameras
    ]
    measure(together := [Frames.of(pixels) for pixels in batches])
    for frames in together:
        alone = [Frames.of(pixels[None]).pictures[0] for pixels in frames.pixels]
        np.testing.assert_equal(frames.measured, alone)
