"""The `m2a` command, as it is installed."""

import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from tests.support.processes import ROOT

M2A = Path(sys.executable).with_name("m2a")
COMMANDS = ["serve", "feed", "count", "finetune", "calibrate", "export", "replay"]
COMMANDS += ["gauntlet", "speed", "inspect", "report"]
LARGE = {"torch", "numpy", "pydantic", "fastapi", "httpx", "PIL"}


def m2a(*arguments, python=()):
    command = [sys.executable, *python, M2A, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def imports_of(done):
    return set(re.findall(r"\| +([\w.]+)$", done.stderr, re.MULTILINE))


def test_help_lists_every_command_and_imports_no_large_library():
    done = m2a("--help", python=["-X", "importtime"])
    assert re.findall(r"^    (\w+) ", done.stdout, re.MULTILINE) == COMMANDS
    assert "m2a.cli" in imports_of(done)
    assert not imports_of(done) & LARGE


def test_version():
    assert m2a("--version").stdout == f"m2a {version('m2a')}\n"


def test_a_mistake_gets_its_cause_and_a_failing_status(tmp_path):
    unknown, missing = m2a("sreve"), m2a("report", tmp_path)
    assert (unknown.returncode, "invalid choice: 'sreve'" in unknown.stderr) == (2, True)
    assert (missing.returncode, len(missing.stderr.splitlines())) == (1, 1)
    assert "results.json" in missing.stderr


def test_a_commands_help_and_a_wrong_flag_import_no_large_library():
    asked, wrong = (m2a("serve", flag, python=["-X", "importtime"]) for flag in ("-h", "--prot=x1"))
    assert (asked.returncode, "--min-batch int" in asked.stdout) == (0, True)
    assert (wrong.returncode, "--prot; did you mean --port?" in wrong.stderr) == (2, True)
    for done in (asked, wrong):
        assert not imports_of(done) & LARGE


def test_each_commands_help_is_the_one_that_its_flags_give(tmp_path):
    subprocess.run([sys.executable, ROOT / "docs/help.py", tmp_path], check=True)
    for command in COMMANDS:
        assert (
            m2a(command, "--help").stdout.split()
            == (tmp_path / f"{command}.txt").read_text().split()
        )


def test_a_server_and_a_count_of_an_onnx_model_import_neither_timm_nor_transformers(squares):
    program = "import sys, m2a, service.__main__, evaluation.count.__main__; "
    program += "m2a.Stream(m2a.load_model(sys.argv[1]))"
    command = [sys.executable, "-X", "importtime", "-c", program, squares]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "onnxruntime.capi" in imports_of(done)
    assert imports_of(done) & {"timm", "transformers"} == set()
