"""`fencepost bisect` finds a planted miscompile, and `fencepost reduce` shrinks its input."""

import contextlib
import re
import sys
from pathlib import Path

import pytest
from support import command

from fencepost.cli import bisect, reduce

pytestmark = pytest.mark.compiles_once

PLANTED = '''
import os, signal
from dataclasses import dataclass
import numpy as np
from xdsl.dialects import arith
from xdsl.passes import ModulePass
import fencepost as fp
from fencepost import dialects as fd

def is_constant(value):
    return isinstance(value.owner, arith.ConstantOp)

@dataclass(frozen=True)
class SortOperands(ModulePass):
    """Puts constants last, and forgets that a difference does not commute."""

    name = "sort-operands"

    def apply(self, ctx, module):
        for op in module.walk():
            if isinstance(op, arith.AddfOp | arith.MulfOp | arith.SubfOp):
                op.operands = sorted(op.operands, key=is_constant)

@dataclass(frozen=True)
class Break(ModulePass):
    name = "break"

    def apply(self, ctx, module):
        os.kill(os.getpid(), signal.SIGKILL)

def blend(a, b, share):
    return a * share + b * (1 - share)

@fp.kernel
def smooth(x, out, counts):
    i = fp.global_idx.x
    total = x[i] * 0.5
    for step in fp.static_range(1, 9):
        if i + step < len(x):
            total += 0.25 * x[i + step] * step - x[i - step] / 3
        counts[i] += (i * step) % 5
    for j in range(3):
        total = blend(total, x[j], x[i] / 16) if counts[i] > 4 else total
    out[i] = total
'''
LAUNCH = ["--args", "np.arange(16.0), np.zeros(16), np.zeros(16, int)", "--block", "16"]
WITH_THE_PASS = ["--load", "planted.py", "--insert-after", "simplify", "sort-operands"]
FOUND = "the pass `sort-operands` is the first to change the result"


@pytest.fixture(autouse=True)
def planted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FENCEPOST_DEBUG", "0")
    Path("planted.py").write_text(PLANTED)


@pytest.fixture
def in_this_process(monkeypatch):
    """Starting a process for each run would take most of the time."""

    def outcome_of(words, timeout):
        done = command(*words[1:])
        return done.returncode, done.stdout + done.stderr

    monkeypatch.setattr(bisect, "isolated", lambda _: contextlib.nullcontext(bisect._trial))
    monkeypatch.setattr(reduce, "outcome_of", outcome_of)


def test_a_planted_miscompile_is_named_and_reduced(in_this_process, monkeypatch):
    monkeypatch.setenv("FENCEPOST_DEVICE", "cpu")
    done = command("bisect", "planted.py", *LAUNCH, *WITH_THE_PASS, "-o", "before.mlir")
    assert (done.returncode, done.stdout.splitlines()[0]) == (1, FOUND)
    assert re.search(r"`out\[\d+\]` is .*, and was .*; \d+ of 16 elements differ", done.stdout)

    test = ["fencepost", "bisect", "{}", *LAUNCH, "--load", "planted.py"]
    test += ["-p", "sort-operands,lower-to-llvm"]
    done = command("reduce", "before.mlir", "-o", "small.mlir", "--", *test)
    before, after = map(int, re.search(r"(\d+) ops became (\d+)", done.stderr).groups())
    assert before >= 300
    assert after < 20
    assert "arith.subf" in Path("small.mlir").read_text()
    assert FOUND in command(*(word.replace("{}", "small.mlir") for word in test[1:])).stdout


def test_a_launch_over_a_shape_is_bisected(in_this_process):
    Path("over.py").write_text(
        "import fencepost as fp\n@fp.kernel\ndef k(x):\n    x[fp.index()] = 1 - x[fp.index()]\n"
    )
    done = command("bisect", "over.py", "--args", "np.arange(4.0)", "--over", "4", *WITH_THE_PASS)
    assert done.stdout.splitlines()[0] == FOUND


def test_the_default_passes_change_nothing(in_this_process, device):
    done = command("bisect", "planted.py", *LAUNCH)
    assert (done.returncode, done.stdout) == (0, "no pass changes the result\n")


def test_arguments_that_vary_are_refused(in_this_process):
    arguments = "np.random.default_rng().random(16), np.zeros(16), np.zeros(16, int)"
    done = command("bisect", "planted.py", "--args", arguments)
    assert "two runs of the same code differ: `x[0]`" in done.stderr


@pytest.mark.slow
def test_a_pass_that_ends_the_process_is_named():
    done = command("bisect", "planted.py", *LAUNCH, "-p", "inline,break,lower-to-llvm")
    assert done.stdout.splitlines() == [
        "the pass `break` is the first to change the result",
        "  it crashes the process, where before it ends normally",
    ]


def test_reduce_runs_a_real_command_and_refuses_one_that_succeeds():
    command("compile", "planted.py", *LAUNCH[:2], "--emit", "capture", "-o", "a file.mlir")
    done = command("reduce", "a file.mlir", "--", "sh", "-c", '! grep -q arith.divf "$0"')
    assert "arith.divf" in done.stdout
    assert done.stdout.count(" loc(") < 15
    assert "the command succeeds" in command("reduce", "a file.mlir", "--", "true").stderr
    assert "would replace" in command("reduce", "a file.mlir", "-o", "a file.mlir", "false").stderr


def test_a_command_that_hangs_is_stopped():
    assert reduce.outcome_of([sys.executable, "-c", "while True: pass"], 0.2) == (None, "")
