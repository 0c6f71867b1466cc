"""Long functions are split before LLVM sees them, and no result or traceback shows it."""

import re
import traceback

import numpy as np
import pytest
import random_loops
import random_programs
from support import EXPANSIONS, load, thinned

import fencepost as fp
from fencepost.lowering import chains
from fencepost.lowering.backend import Backend
from fencepost.lowering.cpu.backend import CpuBackend


@pytest.fixture
def everything_is_long(monkeypatch):
    for backend in (Backend, CpuBackend):
        monkeypatch.setattr(backend, "HEAVIEST_FUNCTION", 160)
    monkeypatch.setattr(chains, "_LONGEST", 2)


def longest_function(llvm_ir):
    return max(body.count("\n") for body in re.findall(r"(?ms)^define .*?^}", llvm_ir))


@pytest.mark.parametrize("seed", thinned(range(100, 124), 4))
@pytest.mark.usefixtures("everything_is_long", "device")
def test_random_programs_in_small_pieces(seed, tmp_path):
    assert sum(random_programs.check(seed).values())
    random_loops.check(seed, tmp_path, runs=4)


@pytest.mark.usefixtures("everything_is_long", "device")
def test_barriers_and_shared_arrays_stay_in_the_kernel():
    @fp.kernel(pipeline=EXPANSIONS)
    def rotate(a):
        i = fp.thread_idx.x
        for k in fp.static_range(4):
            tile = fp.shared(32, np.float32)
            tile[i] = a[i] + a[i] * k + a[i]
            fp.block.sync()
            a[i] = tile[i - 1] * 0.5 + tile[i - 2] * 0.25

    a, expected = fp.asarray(np.arange(32, dtype=np.float32)), np.arange(32, dtype=np.float32)
    rotate[1, 32](a)
    for k in range(4):
        expected = np.roll(expected * (2 + k), 1) * 0.5 + np.roll(expected * (2 + k), 2) * 0.25
    assert a.numpy().tolist() == expected.tolist()
    assert ".piece" in rotate.compile(a).llvm_ir


@pytest.mark.compiles_once
def test_an_unrolled_loop_is_split_and_raises_at_its_own_line(device):
    @fp.kernel
    def double(a, b):
        for i in fp.static_range(1024):
            b[i] = a[i] * 2

    a, b = fp.asarray(np.arange(1024)), fp.zeros(1024, np.int64)
    double[1, 1](a, b)
    assert b.numpy().tolist() == list(range(0, 2048, 2))
    with pytest.raises(IndexError, match=r"index 700 .* `b`") as error:
        double[1, 1](a, b[:700])
        fp.synchronize()
    frames = [frame.line for frame in traceback.extract_tb(error.tb) if frame.name == "double"]
    assert frames == ["b[i] = a[i] * 2"]
    assert longest_function(double.compile(a, b, target="cpu").llvm_ir) < 2000


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
def test_helpers_that_each_call_the_last_one_twice_do_not_double_the_code(tmp_path, target):
    helpers = [f"def f{i + 1}(x): return f{i}(x * 3) ^ f{i}(x + {i})" for i in range(18)]
    source = ["def f0(x): return x * x >> 3", *helpers, "def kernel(a): a[0] = f18(a[0])"]
    module = load(tmp_path, "\n".join(source))
    a = fp.asarray([5], device="cpu")
    compiled = fp.kernel(module["kernel"]).compile(a, target=target)
    assert compiled.llvm_ir.count("\n") < 10_000
    if target == "cpu":
        compiled[1, 1](a)
        with np.errstate(over="ignore"):
            assert a.item() == module["f18"](np.int64(5))
