import re
import subprocess
import sys

from tests.support.processes import ROOT


def test_the_committed_options_page_is_the_generated_one():
    generated = subprocess.check_output([sys.executable, ROOT / "docs/options.py"], text=True)
    assert generated == (ROOT / "docs/options.md").read_text()


def test_every_link_leads_to_a_file():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    links = [
        page.parent / link
        for page in pages
        for link in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text())
    ]
    assert len(links) > 10
    assert [link for link in links if not link.exists()] == []
