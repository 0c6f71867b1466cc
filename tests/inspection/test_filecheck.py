"""The files of `filecheck/`. Each `RUN:` line's output has to match the file's `CHECK` lines.

`RUN(NAME):` uses `NAME` in place of `CHECK`, and a command after `not` has to fail.
"""

import re
import shlex

import pytest
from support import ROOT, command, run_python

import fencepost as fp

pytestmark = pytest.mark.compiles_once

FOLDER = ROOT / "tests" / "filecheck"
RUNS = [
    pytest.param(path, prefix or "CHECK", line, id=f"{path.stem}-{prefix or 'CHECK'}")
    for path in sorted(FOLDER.glob("*.mlir"))
    for prefix, line in re.findall(r"^// RUN(?:\((\w+)\))?: (.*)", path.read_text(), re.MULTILINE)
]


@pytest.mark.parametrize(("path", "prefix", "line"), RUNS)
def test_file(path, prefix, line):
    words = [w.replace("%s", str(path)).replace("%S", str(FOLDER)) for w in shlex.split(line)]
    fails = words[0] == "not"
    program, *arguments = words[fails:]
    if program == "xdsl-opt":
        done = run_python("-m", "xdsl.tools.xdsl_opt", *arguments)
    else:
        done = command(*arguments)
    assert done.returncode == fails, done.stderr
    output = done.stderr if fails else done.stdout
    checked = run_python("-m", "filecheck", f"--check-prefixes={prefix}", path, input=output)
    assert checked.returncode == 0, checked.stdout + checked.stderr + output


def test_every_pass_has_a_file():
    assert set(fp.Pipeline.default().names) <= {path.stem for path in FOLDER.glob("*.mlir")}
