"""The rules of docs/design.md that can be read off the source."""

import ast
import re
from graphlib import TopologicalSorter

import pytest

from tests.support.processes import ROOT

# The parts of `m2a`, from the bottom. A part imports only from its own layer and those below.
LAYERS = [
    "errors averages files network stored values",
    "media data cli frames base_settings settings_text results arguments client",
    "tasks equaliser",
    "models",
    "adapt tracking teaching",
    "naming",
    "settings",
    "state budget guard watch",
    "answer pipeline labelling",
    "review stream train __main__",
]
LAYER_OF = {part: level for level, layer in enumerate(LAYERS) for part in layer.split()}
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("m2a", "service", "evaluation")
    for path in (ROOT / package).rglob("*.py")
}


def imports(module):
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in FILES else node.module for name in names)


IMPORTS = {module: set(imports(module)) for module in FILES}


@pytest.mark.parametrize(
    ("package", "never"),
    [
        ("m2a", {"service", "evaluation", "fastapi", "starlette", "prometheus_client"}),
        ("service", {"evaluation"}),
        ("evaluation", {"service"}),
    ],
)
def test_packages_import_one_way(package, never):
    ours = [module for module in FILES if module.split(".")[0] == package]
    assert [(m, i) for m in ours for i in IMPORTS[m] if i.split(".")[0] in never] == []


def test_no_part_of_m2a_imports_from_a_layer_above_it():
    pairs = [(m, i) for m in FILES for i in IMPORTS[m] if m[:4] == i[:4] == "m2a."]
    assert len(pairs) > 100
    assert [(m, i) for m, i in pairs if LAYER_OF[i.split(".")[1]] > LAYER_OF[m.split(".")[1]]] == []


def test_no_modules_import_each_other():
    TopologicalSorter(IMPORTS).prepare()  # raises CycleError


def test_only_tasks_interpret_logits():
    reading = re.compile(r"softmax\(|logits\.(argmax|ndim)|logits_shape\) [>=]")
    found = {module for module, path in FILES.items() if reading.search(path.read_text())}
    assert {module for module in found if not module.startswith("m2a.tasks.")} == {
        "m2a.models.vit",  # of attention scores
    }
