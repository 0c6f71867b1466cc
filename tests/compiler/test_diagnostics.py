"""Snapshots of every diagnostic. Each file in `diagnostics/` is a program, a rule, and its message.

After a change of wording, rewrite them with `UPDATE_SNAPSHOTS=1 pytest`, and read the difference.
"""

import os
import re
import runpy
import traceback
import warnings

import numpy as np
import pytest
from support import ROOT, run_python

import fencepost as fp
from fencepost.core.messages.codes import EXPLANATIONS

RULE = "-" * 40 + "\n"


@pytest.mark.parametrize("code", EXPLANATIONS)
def test_snapshot(code, tmp_path, monkeypatch):
    snapshot = ROOT / "tests" / "diagnostics" / f"{code}.txt"
    source, _, expected = snapshot.read_text(encoding="utf-8").partition(RULE)
    (tmp_path / "user.py").write_text(source, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FENCEPOST_DEBUG")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    try:
        with warnings.catch_warnings(action="ignore"):
            diagnostics = runpy.run_path(str(tmp_path / "user.py"))["compiled"].remarks
        message = "\n\n".join(map(str, diagnostics))
    except (fp.CompileError, fp.RaceError) as error:
        diagnostics, message = error.diagnostics, str(error)
    except AssertionError as error:  # the race checker's note on a kernel's exception is text
        diagnostics, message = [], error.__notes__[-1]
    message = re.sub(r"nvJitLink [\d.]+", "nvJitLink N", message) + "\n"
    message = re.sub(r"fencepost-\w+/", "fencepost-X/", message).replace(str(tmp_path), "/folder")
    if os.environ.get("UPDATE_SNAPSHOTS"):
        snapshot.write_text(source + RULE + (expected := message), encoding="utf-8")
    assert message == expected
    assert code in [diagnostic.code for diagnostic in diagnostics] or code == message[6:11]


def test_every_code_in_the_source_has_an_explanation():
    folders = ("api", "compiler", "core", "dialects", "frontend", "lowering", "passes", "runtime")
    files = [path for f in folders for path in (ROOT / f).rglob("*.py") if path.name != "codes.py"]
    used = {c for path in files for c in re.findall(r'"([ER]\d{4})"', path.read_text("utf-8"))}
    assert used == set(EXPLANATIONS)


def test_explain():
    assert "one type" in run_python("-m", "fencepost", "explain", "e0204").stdout
    assert len(run_python("-m", "fencepost", "explain").stdout.splitlines()) == len(EXPLANATIONS)
    unknown = run_python("-m", "fencepost", "explain", "E9")
    assert (unknown.returncode, "no code `E9`" in unknown.stderr) == (1, True)


def test_an_error_shows_no_frame_of_the_compiler():
    @fp.kernel
    def broken(a):
        a[0.5] = 1

    with pytest.raises(fp.CompileError) as error:
        broken[1, 1](np.zeros(1))
    files = [frame.filename for frame in traceback.extract_tb(error.value.__traceback__)]
    assert not [file for file in files if re.search("/(frontend|compiler/driver|xdsl)", file)]
    assert error.value.__suppress_context__


def test_a_narrow_sum_warns():
    with pytest.warns(RuntimeWarning, match="accumulated in `float16`") as caught:
        fp.kernel(lambda a: print(sum(a))).compile(np.zeros(2, np.float16), target="cpu")
    assert caught[0].filename == __file__
