import re
import runpy
import subprocess
import sys

from tests.support.processes import ROOT, component

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").rglob("*.md")]


def test_the_committed_options_page_is_the_generated_one():
    generated = subprocess.check_output([sys.executable, ROOT / "docs/options.py"], text=True)
    assert generated == (ROOT / "docs/reference/options.md").read_text()


def test_every_link_leads_to_a_file():
    links = [
        page.parent / link
        for page in PAGES
        for link in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text())
    ]
    assert len(links) > 10
    assert [link for link in links if not link.exists()] == []


def test_every_link_to_a_section_finds_its_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    links = [
        (page.parent / file if file else page, anchor)
        for page in PAGES
        for file, anchor in re.findall(r"\]\(([\w./-]*)#([\w-]+)\)", page.read_text())
    ]
    assert len(links) > 10
    assert [(page.name, anchor) for page, anchor in links if anchor not in anchors(page)] == []


def test_the_python_pages_first_examples_run(data, tmp_path, monkeypatch):
    page = (ROOT / "docs/reference/python.md").read_text().partition("## Teaching")[0]
    (tmp_path / "example.py").write_text("".join(re.findall(r"```python\n(.*?)```", page, re.S)))
    for name in ("yolox_nano.onnx", "classes.txt"):
        (tmp_path / name).symlink_to(data / "yolox" / name)
    cut = [component("ffmpeg"), "-nostdin", "-i", data / "pets/video.mp4", "-t", "6"]
    subprocess.run([*cut, tmp_path / "gate.mp4"], check=True)
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path("example.py")
    assert example["found"].counts.keys() == {"person", "car"}
    assert example["gate"].settings.choices == {"threshold": 0.4}
    assert example["road"].counts["gate", "in", "person"] == 1
