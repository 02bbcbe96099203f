"""The project as it is installed outside its checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.support.processes import ROOT, Process, Site, eventually, free_port
from tests.support.scenes import write_class_folders


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, so that what is tested is what has been edited."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("m2a", "service", "evaluation"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "test"]):
        run("git", *command, cwd=folder)
    return folder


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_server_and_the_replay_run(repository, tiny, tmp_path, way):
    source = f"git+file://{repository}"
    if way == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, repository)
        (source,) = tmp_path.glob("*.whl")
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "-q",
        "--no-deps",
        "--target",
        tmp_path / "site",
        source,
    )
    # -S keeps the checkout's own install out, and the dependencies come in by path.
    path = {"PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])}
    installed, site = [sys.executable, "-S", "-m"], Site(free_port())
    with Process(
        *installed, "service", "--model", tiny["vit"], "--port", site.port, env=path, cwd=tmp_path
    ):
        eventually(lambda: site.http.get("/readyz").is_success)
        assert site.http.get("/page/page.js").is_success
        data = write_class_folders(tmp_path / "data", ["cod", "tench"])
        run(
            *installed,
            "evaluation.replay",
            "folder",
            "--data",
            data,
            "--url",
            site.url,
            env=os.environ | path,
            cwd=tmp_path,
        )
    assert len(json.loads((tmp_path / "results/results.json").read_bytes())["runs"]) == 2
