"""The folders, and which may import what."""

import re
import runpy
import tomllib

import pytest
from import_graph import HEIGHT, MOST_FILES, faults, imports_in, module_of
from support import ROOT, run_python

import fencepost as fp
from fencepost.compiler.registry import REGISTERED

SOURCES = {
    str(path.relative_to(ROOT)): path.read_text("utf-8")
    for folder in HEIGHT
    for path in sorted((ROOT / folder).rglob("*.py"))
}
DRIVERS = [f"compiler/{name}.py" for name in ("driver", "pass_runner", "deriving", "reading")]
COMPUTED_IMPORTS = {
    "api/__init__.py": [f"fencepost{name}" for name in (*fp._EXPORTS, *fp._MODULES.values())],
    "compiler/registry.py": [f"fencepost.{each.module}" for each in REGISTERED],
    # These import what their caller names: users' modules, or other libraries.
    "api/cli/info.py": [],
    "api/cli/loading.py": [],
    "core/forking.py": [],
    "runtime/launch/pickling.py": [],
}


def importers(prefix):
    return {
        path
        for path, source in SOURCES.items()
        if any(each.name.startswith(prefix) for each in imports_in(path, source))
    }


def test_folders_are_small_and_imports_go_down_and_form_no_ring():
    assert faults(SOURCES, COMPUTED_IMPORTS) == []


UPWARD = "passes/inline.py imports api/"


@pytest.mark.parametrize(
    ("path", "planted", "expected"),
    [
        ("passes/inline.py", "import fencepost", UPWARD),
        ("passes/inline.py", "import fencepost as fp", UPWARD),
        ("passes/inline.py", "from fencepost import kernel", UPWARD),
        ("passes/inline.py", "from .. import kernel", UPWARD),
        ("passes/inline.py", "from .. import cli", UPWARD),
        ("passes/inline.py", "from ..cli.main import main", UPWARD),
        ("passes/inline.py", "def f():\n    import fencepost.cli.main", UPWARD),
        ("passes/inline.py", "importlib.import_module('fencepost.cli.main')", UPWARD),
        ("passes/inline.py", "import_module('..cli.main', __package__)", UPWARD),
        ("passes/inline.py", "import_module('.checker', package='fencepost')", UPWARD),
        ("passes/inline.py", "from importlib import import_module as f\nf('fencepost')", UPWARD),
        ("passes/inline.py", "__import__('fencepost')", UPWARD),
        ("passes/inline.py", "import_module(name)", "imports a computed name"),
        ("core/limits.py", "lazy_import('..compiler.job', __package__)", "imports compiler/job.py"),
        ("core/limits.py", "if TYPE_CHECKING:\n    from ..compiler import job", "compiler/job.py"),
        ("dialects/module.py", "from ..language import warp", "imports language/warp.py"),
        ("dialects/attributes.py", "from . import builder", "in a ring"),
        ("dialects/attributes.py", "def f():\n    from .builder import Builder", "in a ring"),
        ("dialects/attributes.py", "lazy_import('.builder', __package__)", "in a ring"),
    ],
)
def test_a_planted_import_is_found(path, planted, expected):
    found = faults(SOURCES | {path: f"{SOURCES[path]}\n{planted}\n"}, COMPUTED_IMPORTS)
    assert any(expected in message and path in message for message in found), found


def test_a_crowded_folder_is_found():
    planted = {f"core/heap/file{n}.py": "" for n in range(MOST_FILES + 1)}
    assert "core/heap has 16 files" in faults(SOURCES | planted, COMPUTED_IMPORTS)


@pytest.mark.parametrize(
    ("library", "allowed"),
    [
        ("cuda.bindings.driver", ("runtime/cuda/",)),
        ("llvmlite", ("lowering/", "runtime/jit.py")),
        ("xdsl", ("dialects/", "frontend/", "passes/", "lowering/", *DRIVERS, "api/")),
    ],
)
def test_a_library_is_used_only_where_it_belongs(library, allowed):
    assert importers(library)
    assert [path for path in importers(library) if not path.startswith(allowed)] == []


def test_the_package_list_matches_the_folders():
    config = tomllib.loads((ROOT / "pyproject.toml").read_text())
    folders = {module_of(f"{path.rpartition('/')[0]}/__init__.py") for path in SOURCES}
    assert set(config["tool"]["setuptools"]["packages"]) == folders
    assert config["project"]["version"] == fp.__version__


def test_the_dialect_reference_is_up_to_date():
    page = runpy.run_path(str(ROOT / "docs" / "make_dialect_page.py"))["render"]()
    assert page == (ROOT / "docs" / "dialect.md").read_text("utf-8"), "run `make docs`"
    for name in fp.dialects.__all__:
        assert re.search(rf"`{name}[`(]", page), name
    assert all(f"### {op.name}\n" in page for op in fp.dialects.Kernel.operations)


def test_every_default_pass_is_exported_and_has_a_row_in_the_manual():
    manual = (ROOT / "docs" / "compiler.md").read_text("utf-8")
    for each in (each for each in REGISTERED if each.is_default):
        assert f"\n| `{each.name}` |" in manual
        assert each.class_name in fp.passes.__all__ or each.name == "lower-to-llvm"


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
    for path in (path for path in SOURCES if path.startswith(("frontend/", "passes/"))):
        assert not vendors.findall(SOURCES[path]), path
