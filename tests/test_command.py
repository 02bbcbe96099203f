"""The `m2a` command, as it is installed."""

import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

M2A = Path(sys.executable).with_name("m2a")
COMMANDS = ["serve", "feed", "count", "finetune", "calibrate", "export", "replay"]
COMMANDS += ["gauntlet", "speed", "inspect", "report"]


def m2a(*arguments, python=()):
    command = [sys.executable, *python, M2A, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_help_lists_every_command_and_imports_no_large_library():
    done = m2a("--help", python=["-X", "importtime"])
    assert re.findall(r"^    (\w+) ", done.stdout, re.MULTILINE) == COMMANDS
    imported = set(re.findall(r"\| +([\w.]+)$", done.stderr, re.MULTILINE))
    assert "m2a.cli" in imported
    assert not imported & {"torch", "numpy", "pydantic", "fastapi", "httpx", "PIL"}


def test_version():
    assert m2a("--version").stdout == f"m2a {version('m2a')}\n"


def test_a_mistake_gets_its_cause_and_a_failing_status(tmp_path):
    unknown, missing = m2a("sreve"), m2a("report", tmp_path)
    assert (unknown.returncode, "invalid choice: 'sreve'" in unknown.stderr) == (2, True)
    assert (missing.returncode, len(missing.stderr.splitlines())) == (1, 1)
    assert "results.json" in missing.stderr
