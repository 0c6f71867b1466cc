"""The manual's examples run, and its links lead somewhere."""

import os
import re
import runpy
import shlex
import subprocess
import sys

import pytest
from llvm_tools import need_rocm, run_tool
from support import ROOT, use_cache

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks_of(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.DOTALL)


def python_of(page):
    return "\n".join(blocks_of(page, "python"))


@pytest.mark.parametrize("page", [page for page in PAGES if python_of(page)], ids=lambda p: p.name)
def test_examples_run(device, page, tmp_path, monkeypatch):
    use_cache(monkeypatch, tmp_path)
    monkeypatch.chdir(tmp_path)
    if page.name == "targets.md":
        need_rocm()
        run_tool("clang", "--version")
        subprocess.run(["sh", "-ec", *blocks_of(page, "sh")], check=True)
    script = tmp_path / f"{page.stem}_examples.py"
    script.write_text(python_of(page), encoding="utf-8")
    runpy.run_path(str(script), run_name="__main__")


def test_the_commands_for_a_cluster(tmp_path):
    """`srun` just runs its command here."""
    (tmp_path / "model.py").write_text(
        "import fencepost as fp\nadvance = fp.kernel(lambda a: a.fill(1))\n"
        "if __name__ == '__main__':\n"
        "    advance[1, 1](fp.zeros(3, 'float32', device='cpu'))\n    print(fp.cache_info())\n"
    )
    python = shlex.quote(sys.executable)
    prelude = f'python() {{ {python} "$@"; }}; fencepost() {{ python -m fencepost "$@"; }}'
    script = [prelude, 'srun() { "$@"; }', *blocks_of(ROOT / "docs" / "caching.md", "sh")]
    settings = os.environ | {"PROJECT": str(tmp_path), "FENCEPOST_CACHE": "on"}
    output = subprocess.check_output(["sh", "-ec", "\n".join(script)], cwd=tmp_path, env=settings)
    assert b"compiles=0, disk_hits=1" in output


def test_no_block_of_code_is_left_out():
    """`text` is for output. CI itself runs the README's two commands."""
    found = {
        (p.name, kind) for p in PAGES for kind in re.findall(r"^```(\w+)", p.read_text(), re.M)
    }
    others = {each for each in found if each[1] not in ("python", "text")}
    assert others == {("README.md", "sh"), ("caching.md", "sh"), ("targets.md", "sh")}
    ci = (ROOT / ".ci" / "run").read_text()
    for line in blocks_of(ROOT / "README.md", "sh")[0].splitlines():
        assert line.partition("#")[0].strip() in ci


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        text = (page.parent / file if file else page).read_text("utf-8", "replace")
        headings = [
            re.sub(r"[^\w -]", "", h).lower().replace(" ", "-")
            for h in re.findall(r"^#+ (.*)", text, re.MULTILINE)
        ]
        assert not anchor or anchor in headings


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_source_files_that_a_page_names_exist(page):
    folders = "|".join(path.name for path in ROOT.iterdir() if path.is_dir())
    named = re.findall(rf"`((?:{folders})/[\w/.-]*)`", page.read_text("utf-8"))
    assert [name for name in named if not (ROOT / name).exists() and "build/" not in name] == []
