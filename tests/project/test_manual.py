"""The manual's examples run, and its links lead somewhere."""

import re
import runpy

import pytest
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_of(page):
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    return "\n".join(blocks)


@pytest.mark.parametrize("page", [page for page in PAGES if python_of(page)], ids=lambda p: p.name)
def test_examples_run(device, page, tmp_path, monkeypatch):
    monkeypatch.setenv("FENCEPOST_CACHE", "on")
    monkeypatch.setenv("FENCEPOST_CACHE_DIR", str(tmp_path))
    script = tmp_path / f"{page.stem}_examples.py"
    script.write_text(python_of(page), encoding="utf-8")
    runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        text = (page.parent / file if file else page).read_text("utf-8", "replace")
        headings = [
            h.lower().replace(" ", "-") for h in re.findall(r"^#+ (.*)", text, re.MULTILINE)
        ]
        assert not anchor or anchor in headings
