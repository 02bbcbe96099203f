import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from m2a import load_model
from m2a.models.hardware import choose_device
from tests.support.devices import SIMULATED, SimulatedDevice
from tests.support.libraries import save_clip
from tests.support.models import save_tiny_model
from tests.support.processes import Server
from tests.support.traffic import save_detector

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail where a test would skip")
    parser.addoption(
        "--devices",
        help="for the library's tests, such as cpu,cuda or simulated (the CPU, and any GPU)",
    )


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        given = metafunc.config.getoption("--devices")
        names = given.split(",") if given else dict.fromkeys(["cpu", choose_device().type])
        metafunc.parametrize("device", names, indirect=True, scope="session")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "fish_model" in item.fixturenames:  # one worker trains it, once
            item.add_marker(pytest.mark.xdist_group("fish"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"would skip: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _own_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("M2A_")]:
            if name != "M2A_TEST_DATA":
                patch.delenv(name)
        patch.setenv("M2A_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("COLUMNS", "160")
        yield


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("M2A_TEST_DATA"):
        pytest.skip("set M2A_TEST_DATA to the folder of real images")
    return Path(os.environ["M2A_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Folders of small models with random weights."""
    kinds = ("vit", "resnet", "segmenter", "retrained", "detector")
    return {kind: save_tiny_model(kind, tmp_path_factory.mktemp(kind)) for kind in kinds}


@pytest.fixture(scope="session")
def squares(tmp_path_factory):
    return save_detector(tmp_path_factory.mktemp("squares"))


@pytest.fixture(scope="session")
def clip_folder(tmp_path_factory):
    return save_clip(tmp_path_factory.mktemp("clip"))


@pytest.fixture(scope="session")
def device(request):
    if request.param == "simulated":
        with SimulatedDevice():
            yield SIMULATED
    else:
        torch.backends.cudnn.allow_tf32 = False  # else fp32 convolutions have only 10 bits
        yield request.param


@pytest.fixture(scope="session")
def load(device):
    return partial(load_model, device=device, precision="fp32")


@pytest.fixture(scope="session")
def vit(tiny, load):
    return load(tiny["vit"])


@pytest.fixture(scope="session")
def resnet(tiny, load):
    return load(tiny["resnet"])


@pytest.fixture(scope="session")
def fish_model(data, tmp_path_factory):
    """The README's recipe at half its image size, which makes a step four times cheaper."""
    out = tmp_path_factory.mktemp("fish") / "model"
    recipe = ["--model", "facebook/dinov2-small", "--image-size", "56", "--head-only"]
    command = [sys.executable, "-m", "m2a", "finetune", data / "fish/train", "--out", out]
    subprocess.run([*command, *recipe], check=True)
    return out


@pytest.fixture(scope="session")
def server(tiny, tmp_path_factory):
    """Shared, so a test uses streams of its own."""
    with Server(tiny["vit"], tmp_path_factory.mktemp("state")).ready() as running:
        yield running


@pytest.fixture(scope="session")
def segmenter(tiny, tmp_path_factory):
    with Server(tiny["segmenter"], tmp_path_factory.mktemp("state")).ready() as running:
        yield running


@pytest.fixture(scope="session")
def detector(tiny, tmp_path_factory):
    with Server(tiny["detector"], tmp_path_factory.mktemp("state")).ready() as running:
        yield running


@pytest.fixture(scope="session")
def fish_server(fish_model, tmp_path_factory):
    with Server(fish_model, tmp_path_factory.mktemp("state")).ready() as running:
        yield running


@pytest.fixture
def stream(server):
    return server.stream()
