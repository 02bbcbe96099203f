from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageFilter
from safetensors.torch import load_file

from m2a import Stream, load_model
from m2a.data.files import find_images
from m2a.equaliser.calibration import Calibration, of_photographs
from m2a.equaliser.equaliser import EVIDENCE_WINDOW, Equaliser
from m2a.equaliser.gains import SLACK
from m2a.equaliser.speckle import despeckle
from m2a.equaliser.spectra import COARSE, FINE, RINGS, Rings, departure, log_saturation
from m2a.media import encode_png, read_image
from m2a.models.passes import run_sync
from m2a.pipeline import learn
from m2a.state.stream import merge_learning
from tests.support.models import answered, logits_of
from tests.support.processes import forked
from tests.support.scenes import murky_scenes, scene, scenes

RELEASE = Path(__file__).parents[1] / "released/cb32e94"
SIDES = st.integers(1, 40)


def as_frames(images):
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)


def as_images(frames):
    return [Image.fromarray(frame.permute(1, 2, 0).numpy()) for frame in frames]


def random_frames(height, width):
    return torch.randint(256, (2, 3, height, width), generator=torch.manual_seed(0)).byte()


def noisy(image, levels=30):
    noise = np.random.default_rng(np.sum(image)).normal(0, levels, np.shape(image))
    return Image.fromarray((image + noise).clip(0, 255).astype(np.uint8))


def speckled(image):
    draws = np.random.default_rng(np.sum(image)).random(np.shape(image))
    return Image.fromarray(np.where(draws < 0.2, 255 * (draws < 0.1), image).astype(np.uint8))


FAULTS = {
    "less contrast": lambda image: ImageEnhance.Contrast(image).enhance(0.25),
    "more noise": lambda image: noisy(image, 18),
    "more blur": lambda image: image.filter(ImageFilter.GaussianBlur(2)),
    "speckle": speckled,
}


@pytest.fixture(scope="module")
def photos(data):
    return [read_image(p).resize((224, 224)) for p in find_images(data / "imagenet")[:48]]


def grey(image):
    return image.convert("L").convert("RGB")


def for_photographs(calibration=None):
    return Equaliser.start(calibration or of_photographs(), (224, 224), True, False, False)


def after(equaliser, images, batch=16):
    for frames in as_frames(images).split(batch):
        equaliser = equaliser.measure(frames)
    return equaliser


@given(height=SIDES, width=SIDES)
def test_a_filter_without_gain_changes_no_pixel_at_any_aspect_ratio(height, width):
    rings, frames = Rings.of(height, width), random_frames(height, width)
    assert torch.equal(rings.filter(frames, rings.response(np.zeros((3, RINGS), "f"))), frames)
    assert rings.log_power(frames).isfinite().all()
    assert of_photographs().at(rings).isfinite().all()


def test_white_noise_has_its_variance_in_every_ring():
    frames = (128 + 20 * torch.randn(64, 3, 48, 80, generator=torch.manual_seed(0))).round().byte()
    power = Rings.of(48, 80).log_power(frames).exp().mean((0, 1))
    assert power.tolist() == pytest.approx([(20 / 255) ** 2] * RINGS, rel=0.15)


@given(height=SIDES, width=SIDES)
def test_despeckling_is_the_median_of_nine(height, width):
    frames = random_frames(height, width)
    padded = F.pad(frames.float(), (1, 1, 1, 1), mode="replicate")
    medians = padded.unfold(2, 3, 1).unfold(3, 3, 1).flatten(4).median(4).values
    assert torch.equal(despeckle(frames), medians.byte())


@pytest.mark.parametrize("batch", [1, 16])
def test_clean_photographs_are_left_as_they_are(photos, batch):
    equaliser, frames = after(for_photographs(), photos, batch), as_frames(photos)
    assert torch.equal(equaliser.apply(frames), frames)
    assert equaliser.explain() == ""


@pytest.mark.parametrize("batch", [1, 16])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_and_the_spectrum_moves_back(photos, fault, batch):
    faulty = [FAULTS[fault](photo) for photo in photos]
    equaliser = after(for_photographs(), faulty, batch)
    assert [name for name in FAULTS if name in equaliser.explain()][-1:] == [fault]
    clean, before, repaired = (
        equaliser.rings.log_power(frames).mean(0)
        for frames in (as_frames(photos), as_frames(faulty), equaliser.apply(as_frames(faulty)))
    )
    left = 0.85 if fault == "more blur" else 0.7  # only brightness is sharpened, and halfway
    assert departure(repaired, clean) < left * departure(before, clean)
    assert departure(repaired[0], clean[0]) < 0.75 * departure(before[0], clean[0])


@pytest.mark.parametrize("one_in", [1, 2, 4])
def test_monochrome_frames_are_no_fault_and_spoil_no_calibration(photos, one_in):
    mixed = [photo if place % one_in else grey(photo) for place, photo in enumerate(photos)]
    assert not after(for_photographs(), mixed).has_repair
    calibrated = for_photographs(Calibration.measure(as_frames(mixed), (224, 224)))
    assert not after(calibrated, mixed).has_repair
    assert after(calibrated, photos).has_repair == (one_in == 1)


@pytest.mark.parametrize("fault", ["less contrast", "more blur"])
def test_a_monochrome_camera_is_repaired_like_a_colour_one(photos, fault):
    faulty = list(map(FAULTS[fault], photos))
    in_colour = gains_in(FINE, faulty)[0]
    assert gains_in(FINE, list(map(grey, faulty)))[0] == pytest.approx(in_colour, rel=0.25)


def test_specks_that_clean_frames_have_are_kept(photos):
    frames = list(map(speckled, photos))
    calibration = Calibration.measure(as_frames(frames), (224, 224))
    assert not after(for_photographs(calibration), frames).has_repair


def test_heavy_even_noise_is_not_taken_for_speckle(photos):
    assert after(for_photographs(), [noisy(photo, 97) for photo in photos[:16]]).speckle < 0.05


def test_it_follows_a_change_of_scene_within_one_batch(photos):
    murky = after(after(for_photographs(), photos), list(map(FAULTS["less contrast"], photos[:16])))
    assert (murky.need, murky.condition.contrast) == (1, pytest.approx(0.25, abs=0.08))
    assert not after(murky, photos[16:32]).has_repair


def test_haze_gets_its_colour_back_and_low_contrast_keeps_its_own(photos):
    def saturations(images):
        frames = as_frames(images)
        return log_saturation(frames), log_saturation(
            after(for_photographs(), images).apply(frames)
        )

    clean = log_saturation(as_frames(photos))
    haze = Image.new("RGB", (224, 224), "grey")
    faded, repaired = saturations([Image.blend(photo, haze, 0.75) for photo in photos])
    assert abs(repaired - clean) < 0.4 < 1 < clean - faded
    own_colours = (
        photo.resize((1, 1), Image.Resampling.BOX).resize((224, 224)) for photo in photos
    )
    _, repaired = saturations(
        [Image.blend(*pair, 0.75) for pair in zip(photos, own_colours, strict=True)]
    )
    assert repaired == pytest.approx(clean, abs=0.1)


def gains_in(band, images):
    """The factors by which a band of brightness and of the two colours is raised."""
    equaliser, frames = after(for_photographs(), images), as_frames(images)
    before, repaired = map(equaliser.rings.log_power, (frames, equaliser.apply(frames)))
    return ((repaired - before)[..., band].mean((0, 2)) / 2).exp().tolist()


def test_the_clouds_in_fog_do_not_hide_how_much_contrast_is_lost(photos):
    def foggy(photo):
        levels = np.random.default_rng(np.sum(photo)).integers(256, size=(3, 3), dtype=np.uint8)
        clouds = Image.fromarray(levels).resize(photo.size, Image.Resampling.BICUBIC)
        return Image.blend(photo, clouds.convert("RGB"), 0.75)

    brightness, *_ = gains_in(FINE, list(map(foggy, photos)))
    assert brightness == pytest.approx(4 * np.exp(-SLACK), rel=0.2)


def test_noise_is_filtered_without_touching_coarse_shapes(photos):
    grainy = list(map(FAULTS["more noise"], photos))
    assert gains_in(COARSE, grainy)[0] == pytest.approx(1, abs=0.02)
    assert max(gains_in(FINE, grainy)[1:]) < 0.5


def test_blur_is_sharpened_in_brightness_and_not_in_colour(photos):
    blurred = list(map(FAULTS["more blur"], photos))
    (brightness, *colours), contrast = gains_in(FINE, blurred), max(gains_in(COARSE, blurred))
    assert max(colours) < 1.2 * contrast < brightness


def test_blank_frames_leave_the_spectrum_as_it_was(vit):
    stream = Stream(vit)
    stream.predict(murky_scenes(8))
    before = stream.stats.equaliser
    stream.predict([Image.new("RGB", (32, 32), "grey")] * 8)
    assert stream.stats.equaliser == before


def test_blank_frames_add_no_weight_to_the_one_beside_them(photos):
    alone = after(for_photographs(), photos[:1])
    beside = after(for_photographs(), [photos[0], *[Image.new("RGB", (224, 224))] * 15])
    assert (beside.frames, beside.need) == (1, pytest.approx(alone.need, abs=1e-3))


def test_frames_of_the_last_scene_are_not_learned_from_through_the_new_filter(vit):
    stream = Stream(vit)
    stream.predict(scenes(3))
    stream.predict(murky_scenes(1))
    assert (stream.stats.waiting_frames, stream.stats.unlearned_frames) == (1, 3)


def test_one_frame_or_a_slight_loss_does_not_pause_a_repair():
    equaliser, sure = for_photographs(), torch.full((4,), 0.87)
    assert all(equaliser.judge((k + 8) / 28 * sure[:1], raw=sure[:1]).trusted for k in range(20))
    assert equaliser.judge(0.99 * sure, raw=sure).trusted


def test_without_a_calibration_sharp_frames_of_any_subject_are_their_own_normal(tiny, data):
    model = load_model(tiny["resnet"])
    model.calibrated, model.calibration = False, of_photographs()
    stream, fish = Stream(model, budget=0), find_images(data / "fish/train")[::24]
    stream.predict(fish[::2])
    stream.predict(fish[1::2])
    equaliser = stream.state.equaliser
    assert not equaliser.has_repair
    assert replace(equaliser, view="many").need > 0
    stream.predict([FAULTS["less contrast"](read_image(path)) for path in fish[::2]])
    assert stream.stats.equaliser.contrast == pytest.approx(0.25, abs=0.05)


def test_the_first_batch_is_equalised_with_no_budget_and_no_further_pass(vit):
    stream, frozen, frames = Stream(vit, budget=0), Stream(vit, method="source"), murky_scenes(8)
    answers = stream.predict(frames)
    equalised = as_images(stream.state.equaliser.apply(as_frames(frames)))
    assert answers == frozen.predict(equalised) != frozen.predict(frames)
    assert (stream.stats.forward_passes, stream.stats.equaliser.strength) == (0, 1)


def test_the_guard_falls_back_to_the_frozen_model_on_equalised_frames(vit):
    stream, frames = Stream(vit), murky_scenes(8)
    stream.predict(scenes(8))
    equaliser = stream.state.equaliser.measure(as_frames(frames))
    stream.state = replace(
        stream.state, equaliser=equaliser, guard=replace(stream.state.guard, doubtful=True)
    )
    frozen, equalised = Stream(vit, method="source"), as_images(equaliser.apply(as_frames(frames)))
    assert (
        stream.predict(frames, adapt=False) == frozen.predict(equalised) != frozen.predict(frames)
    )


def test_a_repair_that_costs_confidence_is_paused_until_it_helps_or_the_scene_changes(vit):
    frames = as_frames(murky_scenes(8))
    equaliser = Stream(vit).state.equaliser.measure(frames)
    sure, unsure = torch.full((4,), 0.87), torch.full((4,), 0.48)
    paused = equaliser.judge(repaired=unsure, raw=sure)
    assert torch.equal(paused.apply(frames), frames)
    assert "paused" in paused.explain()
    assert paused.judge(repaired=sure, raw=unsure).trusted
    assert not paused.measure(frames).trusted
    assert paused.measure(random_frames(32, 32)).trusted


@pytest.mark.parametrize("gained", [-0.2, 0.0], ids=["paused", "trusted"])
def test_evidence_and_drift_come_from_the_frozen_model_on_the_right_frames(vit, gained):
    stream, frames = Stream(vit), as_frames(murky_scenes(8))
    equaliser = replace(stream.state.equaliser.measure(frames), confidence_gained=gained)
    stream.state = replace(stream.state, equaliser=equaliser)
    stream.predict(as_images(frames))
    raw, repaired = (
        vit.task.confidence(logits_of(vit, vit.backend.normalise(each), vit.source))
        for each in (frames, equaliser.measure(frames).repair(frames))
    )
    found = stream.state.equaliser.confidence_gained
    earlier = gained * (1 - 1 / EVIDENCE_WINDOW) ** 4
    assert found - earlier == pytest.approx((repaired / raw)[::2].log().sum().item(), abs=2e-3)
    monitored = raw if gained else raw[::2]
    assert stream.stats.frozen_confidence == pytest.approx(monitored.mean().item())


def test_learning_in_spare_time_keeps_its_evidence_and_the_newer_spectrum(vit):
    def answer(state, images):
        return answered(vit, state, images)

    before = answer(Stream(vit, budget="auto").state, murky_scenes(8))
    learned = run_sync(vit, learn(vit, before))
    merged = merge_learning(before, learned, answer(before, murky_scenes(8, 8))).equaliser
    assert merged.frames == 16
    assert merged.confidence_gained == learned.equaliser.confidence_gained != 0
    elsewhere = answer(before, map(FAULTS["more noise"], map(scene, range(4))))
    assert merge_learning(before, learned, elsewhere).equaliser.confidence_gained == 0


def test_a_stream_that_ran_on_the_contrast_stretch_keeps_its_weights_and_is_equalised():
    stream = Stream(load_model(RELEASE / "models/vit"))
    stream.restore(path := RELEASE / "snapshots/murky.safetensors")
    assert torch.equal(stream.state.tensors["weights"].cpu(), load_file(path)["tensors.weights"])
    stream.predict(murky_scenes(8))
    assert (stream.settings.enhance, stream.stats.guard.verdict) == ("auto", "healthy")
    assert stream.stats.equaliser.contrast < 0.5


@pytest.mark.parametrize("doubtful", [False, True])
def test_an_export_despeckles_and_equalises(tiny, vit, tmp_path, doubtful):
    stream, frames = (
        Stream(vit, budget=0),
        [speckled(ImageEnhance.Contrast(scene(n)).enhance(0.4)) for n in range(9)],
    )
    stream.predict(frames)
    assert stream.stats.equaliser.speckle > 0.1
    assert stream.stats.equaliser.strength > 0
    stream.state = replace(stream.state, guard=replace(stream.state.guard, doubtful=doubtful))
    stream.save(snapshot := tmp_path / "snapshot")
    out = tmp_path / "model.onnx"
    done = forked("m2a", "export", "--model", tiny["vit"], "--snapshot", snapshot, "--out", out)
    assert done.returncode == 0, done.stderr
    (logits,) = onnxruntime.InferenceSession(out).run(None, {"pixels": np.stack(frames)})
    assert torch.from_numpy(logits).softmax(1).amax(1).tolist() == pytest.approx(
        [answer.confidence for answer in stream.predict(frames, adapt=False)], abs=1e-3
    )


def test_the_state_and_the_metrics_say_what_it_sees(server, stream):
    stream.predict([encode_png(frame) for frame in murky_scenes(8)])
    seen = stream.state()["equaliser"]
    assert seen["contrast"] < 0.2
    assert seen["noise"] < 2
    assert seen["calibrated"]
    assert "less contrast" in stream.state()["guard"]["explanation"]
    assert server.metric("m2a_contrast_ratio", stream=stream.name) == seen["contrast"]
