"""The folders, and which may import what."""

import ast
import functools
import re
import runpy
import tomllib

import pytest
from support import ROOT, run_python

import fencepost as fp

LAYERS = [
    ["core"],
    ["dialects", "language"],
    ["frontend"],
    ["passes"],
    ["lowering"],
    ["compiler"],
    ["runtime"],
    ["api"],
]
HEIGHT = {folder: height for height, row in enumerate(LAYERS) for folder in row}
IMPORTERS = ("import_module", "lazy_import")
FILES = sorted(path.relative_to(ROOT) for f in HEIGHT for path in (ROOT / f).rglob("*.py"))


def find_imports(path):
    for node in ast.walk(ast.parse((ROOT / path).read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = path.parts[: len(path.parts) - node.level] if node.level else ()
            for alias in node.names:
                name = ".".join(filter(None, (*base, node.module, alias.name)))
                yield name.removeprefix("fencepost.")
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(IMPORTERS):
            yield from (a.value for a in node.args[:1] if isinstance(a, ast.Constant))


@functools.cache
def imports(path):
    """The dotted names that a file imports, with ours starting at their top-level folder."""
    return list(find_imports(path))


def importers(prefix):
    return {str(path) for path in FILES if any(n.startswith(prefix) for n in imports(path))}


def test_a_folder_imports_only_from_the_rows_below_its_own():
    for path in FILES:
        for name in imports(path):
            home, other = path.parts[0], name.partition(".")[0]
            assert other == home or HEIGHT.get(other, -1) < HEIGHT[home], (path, name)


@pytest.mark.parametrize(
    ("library", "allowed"),
    [
        ("cuda.bindings.driver", ("runtime/cuda/",)),
        ("llvmlite", ("lowering/", "runtime/cpu/jit.py")),
        ("xdsl", ("dialects/", "frontend/", "passes/", "lowering/", "compiler/driver.py", "api/")),
    ],
)
def test_a_library_is_used_only_where_it_belongs(library, allowed):
    assert importers(library)
    assert [path for path in importers(library) if not path.startswith(allowed)] == []


def test_the_package_list_matches_the_folders():
    config = tomllib.loads((ROOT / "pyproject.toml").read_text())
    folders = {".".join(("fencepost", *path.parts[:-1])).replace(".api", "") for path in FILES}
    assert set(config["tool"]["setuptools"]["packages"]) == folders
    assert config["project"]["version"] == fp.__version__


def test_the_dialect_reference_is_up_to_date():
    page = runpy.run_path(str(ROOT / "docs" / "make_dialect_page.py"))["render"]()
    assert page == (ROOT / "docs" / "dialect.md").read_text("utf-8"), "run `make docs`"
    for name in fp.dialects.__all__:
        assert re.search(rf"`{name}[`(]", page), name
    assert all(f"### {op.name}\n" in page for op in fp.dialects.Kernel.operations)


def test_every_exported_name_exists():
    assert {*fp._HOMES, *fp._MODULES} == {*fp.__all__, "dialects", "passes"}
    assert all(getattr(fp, name) is not None for name in fp.__all__)


def test_decorating_a_kernel_imports_neither_the_compiler_nor_the_driver():
    program = (
        "import sys, fencepost as fp\n"
        "fp.kernel(lambda a: fp.block.sync()), fp.zeros, fp.atomic.add, fp.Pipeline.default()\n"
        "print([m for m in ('xdsl', 'llvmlite', 'cuda.bindings') if m in sys.modules])"
    )
    assert run_python("-c", program).stdout == "[]\n"


def test_no_pass_and_no_part_of_the_front_end_names_a_vendor():
    vendors = re.compile(r"nvidia|nvptx|ptx|cuda|nvvm|sm_\d|\bamd|rocm|gfx|\bhip\b|\.family", re.I)
    for path in (path for path in FILES if path.parts[0] in ("frontend", "passes")):
        assert not vendors.findall((ROOT / path).read_text("utf-8")), path
