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

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.processes import ROOT, Process, Site, eventually, free_port
from tests.support.scenes import write_class_folders

PACKAGES = ("m2a", "service", "evaluation")


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


def test_an_installed_wheel_serves_and_replays_or_names_the_extra_that_it_lacks(tiny, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in PACKAGES:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    run(sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, source)
    # -S keeps the checkout's own install out, and the dependencies come in by path.
    path = os.pathsep.join([str(site), sysconfig.get_path("purelib")])
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": path}}
    m2a, server = [sys.executable, "-S", "-m", "m2a"], Site(free_port())
    serve = [*m2a, "serve", "--log-level", "error", "--port", str(server.port), "--model"]
    with Process(*serve, tiny["vit"], **options):
        eventually(lambda: server.http.get("/readyz").is_success)
        assert server.http.get("/page/page.js").is_success
        data = write_class_folders(tmp_path / "data", ["cod", "tench"])
        run(*m2a, "replay", "folder", "--data", data, "--url", server.url, **options)
    assert len(json.loads((tmp_path / "results/results.json").read_bytes())["runs"]) == 2

    (site / "transformers.py").write_text("raise ModuleNotFoundError")
    serve.append(tiny["detector"])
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
