"""Whose code an object is: fencepost's, Python's, an installed package's or the user's."""

import abc
import collections
import functools
import importlib.util
import json
import math
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from support import run_python
from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerAttr
from xdsl.passes import ModulePass

import fencepost as fp
from fencepost.algorithms.kernels import combining
from fencepost.core.host.libraries import (
    Origin,
    is_frozen,
    is_versioned,
    origin_of,
    origin_of_file,
    origin_of_module,
)
from fencepost.frontend.library import reals

SOURCE = "def function(): return 1\nclass Class: pass\n"


def import_file(monkeypatch, path, source=SOURCE):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    monkeypatch.setitem(sys.modules, path.stem, module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    return module


def test_modules_functions_classes_and_instances():
    expected = {
        Origin.FENCEPOST: [fp, fp.kernel, fp.Array, fp.random.normal, reals, combining],
        Origin.STANDARD: [sys, os, math, json, json.dumps, os.path.join, len, collections.deque, 1],
        Origin.INSTALLED: [np, np.ndarray, np.ones, pytest, pytest.raises, np.zeros(1)],
        Origin.USER: [sys.modules[__name__], import_file, abc.ABCMeta("Made", (), {})],
    }
    for origin, objects in expected.items():
        assert [origin_of(found) for found in objects] == [origin] * len(objects)


@pytest.mark.parametrize(
    ("path", "origin"),
    [
        ("fencepost_extras.py", Origin.USER),
        ("fencepost/helpers.py", Origin.USER),
        ("wave.py", Origin.USER),
        ("my-packages/helpers.py", Origin.USER),
        ("site-packages/fencepost_extras.py", Origin.INSTALLED),
        ("dist-packages/wave.py", Origin.INSTALLED),
    ],
)
def test_a_familiar_name_does_not_decide(monkeypatch, tmp_path, path, origin):
    module = import_file(monkeypatch, tmp_path / path)
    objects = [module, module.function, module.Class, module.Class()]
    assert {origin_of(found) for found in objects} == {origin}
    assert origin_of_module(module.__name__) is origin_of_file(module.__file__) is origin
    assert not is_versioned(module.__name__) and not is_frozen(module.__name__)


def test_a_wrapper_belongs_to_its_author_whatever_it_claims():
    assert origin_of(functools.wraps(json.dumps)(lambda: None)) is Origin.USER
    assert origin_of(functools.singledispatch(import_file)) is Origin.STANDARD


@pytest.mark.parametrize(
    ("file", "module", "origin"),
    [
        ("<string>", "json", Origin.STANDARD),
        ("<dynamic-code>", "numpy", Origin.INSTALLED),
        ("<dynamic-code>", "__main__", Origin.USER),
        ("<dynamic-code>", "never_imported", Origin.USER),
        ("<fencepost launch>", None, Origin.FENCEPOST),
    ],
)
def test_code_without_a_file(file, module, origin):
    scope = {"__name__": module, "sys": sys}
    exec(compile("def function(): return sys._getframe()", file, "exec"), scope)
    assert origin_of(scope["function"]) is origin_of(scope["function"]()) is origin


def test_a_wheel_in_site_packages_is_told_from_its_neighbours(tmp_path):
    site = tmp_path / "site-packages"
    shutil.copytree(Path(fp.__file__).parent, site / "fencepost", ignore=lambda *_: ["__pycache__"])
    (site / "fencepost_extras.py").write_text(SOURCE)
    program = (
        f"import sys; sys.path.insert(0, {str(site)!r})\n"
        "import fencepost, fencepost_extras\n"
        "from fencepost.core.host.libraries import origin_of, origin_of_file\n"
        "for m in fencepost, fencepost_extras:\n"
        "    assert m.__file__.startswith(sys.path[0])\n"
        "    print(origin_of(m).name, origin_of_file(m.__file__).name)"
    )
    assert run_python("-c", program).stdout == "FENCEPOST FENCEPOST\nINSTALLED INSTALLED\n"


@pytest.mark.compiles_once
def test_a_launch_notices_an_edit_in_a_folder_named_like_site_packages(monkeypatch, tmp_path):
    settings = import_file(monkeypatch, tmp_path / "my-packages" / "settings.py", "FACTOR = 2")

    @dataclass(frozen=True)
    class Scale(ModulePass):
        name = "scale"

        def apply(self, ctx, op):
            for each in op.walk():
                if isinstance(each, arith.ConstantOp) and each.value.value.data == 77:
                    each.value = IntegerAttr(settings.FACTOR, each.result.type)

    pipeline = fp.Pipeline.default().insert_after("validate", Scale())
    kernel, a = fp.kernel(lambda a: a.fill(77)).options(pipeline=pipeline), np.zeros(1, np.int64)
    for settings.FACTOR in (2, 3):
        kernel[1, 1](a)
        assert a[0] == settings.FACTOR
