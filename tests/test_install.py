"""The project as it is installed outside its checkout."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.processes import ROOT, Process, Site, eventually, free_port
from tests.support.scenes import scenes, write_class_folders

PACKAGES = ("m2a", "service", "evaluation")


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, so that what is tested is what has been edited."""
    folder = tmp_path_factory.mktemp("repository")
    for name in PACKAGES:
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


def test_a_wheel_serves_a_detector_or_names_the_extra_that_it_lacks(repository, tiny, tmp_path):
    site, path = tmp_path / "site", [tmp_path / "site", sysconfig.get_path("purelib")]
    run(sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, repository)
    server, options = Site(free_port()), {"cwd": tmp_path}
    options["env"] = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path))}
    serve = [sys.executable, "-S", "-m", "m2a", "serve", "--log-level", "error"]
    serve += ["--model", str(tiny["detector"]), "--port", str(server.port)]
    with Process(*serve, **options):
        eventually(lambda: server.http.get("/readyz").is_success)
        assert server.stream().predict(scenes(1), threshold=0)["predictions"][0]["boxes"]

    (site / "transformers.py").write_text("raise ModuleNotFoundError")
    done = subprocess.run(serve, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 1
    assert re.fullmatch(r"error: .*pip install 'm2a\[transformers\]'\n", done.stderr)


def test_every_package_that_is_imported_is_declared_with_a_floor():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [lines for name, lines in project["optional-dependencies"].items() if name != "dev"]
    requirements = [
        Requirement(line) for lines in (project["dependencies"], *extras) for line in lines
    ]
    declared = {canonicalize_name(each.name) for each in requirements if each.specifier}
    imported = set()
    for path in (path for name in PACKAGES for path in (ROOT / name).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.split(".")[0])
    foreign, providers = imported - {*sys.stdlib_module_names, *PACKAGES}, packages_distributions()
    assert {"torch", "PIL"} < foreign
    assert [m for m in foreign if declared.isdisjoint(map(canonicalize_name, providers[m]))] == []
