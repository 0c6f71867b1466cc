"""The compiler finds a function's source wherever Python kept it, and never compiles other code."""

import importlib
import linecache
import os
import sys

import numpy as np
import pytest
from support import codes, run_python

import fencepost as fp

MODULE = """import math

def größe(x):
    if x > 0:  # ✓ positive
        return math.sqrt(x) + 1
    return -x

def kernel(a):
    a[0] = größe(a[0])
    a[1] = "é" == "é" and a[2]
"""


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes and imports a module; `module.path` is its file."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("FENCEPOST_DEVICE", "cpu")

    def make(data):
        make.path.write_bytes(data)
        return importlib.import_module("données")

    make.path = tmp_path / "données.py"
    yield make
    sys.modules.pop("données", None)


def result(module, size=3):
    a = np.array([9.0, 0, 0][:size])
    fp.kernel(module.kernel)[1, 1](a)
    return a[0]


@pytest.mark.parametrize(
    "data",
    [
        MODULE.encode(),
        MODULE.replace("\n", "\r\n").encode(),
        MODULE.encode("utf-8-sig"),
        MODULE.replace("    ", "\t").encode(),
        MODULE.rstrip().encode(),
        MODULE.replace("math\n\n", "math\n\f\n").encode(),
        ("# coding: latin-1\n" + MODULE.replace("\n\n", "\n", 1)).encode("latin-1", "ignore"),
    ],
    ids=["plain", "crlf", "bom", "tabs", "no-final-newline", "form-feed", "latin-1"],
)
def test_files_as_users_save_them(module, data):
    loaded = module(data)
    assert result(loaded) == 4
    with pytest.raises(IndexError, match="of `a` with size 2") as error:
        result(loaded, size=2)
    assert error.traceback[-1].lineno + 1 == 10


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("+ 1", "+ 2"),
        ("+ 1", "- 1"),
        ("+ 1", "+ 1.0"),
        ("sqrt", "cbrt"),
        ("x > 0:", "x > 0"),
        (MODULE, ""),
    ],
)
def test_an_edited_function_is_never_compiled(module, old, new):
    loaded = module(MODULE.encode())
    module.path.write_text(MODULE.replace(old, new), encoding="utf-8")
    with pytest.raises(fp.CompileError) as error:
        result(loaded)
    assert codes(error) == ["E0102"]


def test_an_edit_elsewhere_in_the_file_does_no_harm(module):
    loaded = module(MODULE.encode())
    module.path.write_text(f"import os\n\ndef other(): pass\n{MODULE}", encoding="utf-8")
    assert result(loaded) == 4


def test_the_text_that_python_remembers_still_serves(module):
    loaded = module(MODULE.encode())
    linecache.getlines(str(module.path))
    module.path.unlink()
    assert result(loaded) == 4


def test_a_reload_is_seen_even_with_size_and_time_unchanged(module):
    loaded = module(MODULE.encode())
    assert result(loaded) == 4
    before = module.path.stat()
    module.path.write_text(MODULE.replace("+ 1", "+ 5"), encoding="utf-8")
    os.utime(module.path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert result(importlib.reload(loaded)) == 8


SESSION = """import math, fencepost as fp
def helper(x): return math.sqrt(x)

@fp.kernel
def kernel(a): a[0] = helper(a[0])

a = fp.asarray([16.0]); kernel[1, 1](a); print("got", a.item())
"""
REDEFINE = 'def helper(x): return x * 10\n\nkernel[1, 1](a); print("got", a.item())\n'


def test_notebook_cells():
    pytest.importorskip("IPython", reason="IPython is not installed")
    program = (
        "from IPython.core.interactiveshell import InteractiveShell as S\n"
        f"[S.instance().run_cell(cell).raise_error() for cell in {[SESSION, REDEFINE]}]"
    )
    assert run_python("-c", program).stdout == "got 4.0\ngot 40.0\n"


def test_the_interactive_prompt():
    done = run_python("-i", "-q", input=SESSION + REDEFINE)
    if sys.version_info >= (3, 13):
        assert done.stdout == "got 4.0\ngot 40.0\n", done.stderr
    else:
        assert "error[E0101]: the source of `kernel` is not available" in done.stderr
