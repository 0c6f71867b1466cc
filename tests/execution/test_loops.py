"""Loops keep their meaning when their checks are hoisted and their loads batched."""

import numpy as np
import pytest
import random_loops
from support import instructions

import fencepost as fp


@pytest.mark.compiles_once
def test_random_loops_agree_with_cpython(each_kind_of_code, tmp_path):
    raised = sum(random_loops.check(seed, tmp_path) for seed in range(20))
    assert 0 < raised < 20 * 12


def add_to(x, y):
    for i in range(fp.global_idx.x, len(y), fp.global_dim.x):
        y[i] += x[i]


@pytest.mark.parametrize("shift", [0, 1, 9, 100])
def test_a_loop_that_reads_what_it_wrote_some_steps_before(each_kind_of_code, shift):
    host = np.ones(200, np.int64)
    a = fp.asarray(host)
    fp.kernel(add_to)[1, 1](a[:100], a[shift : shift + 100])
    for i in range(100):
        host[shift + i] += host[i]
    assert a.numpy().tolist() == host.tolist()


def test_every_step_before_a_bad_index_is_stored(each_kind_of_code):
    y = fp.zeros(100)
    with pytest.raises(IndexError, match="index 43 is"):
        fp.kernel(add_to)[1, 1](fp.full(43, 1.0), y)
        fp.synchronize()
    assert y.numpy().tolist() == [1] * 43 + [0] * 57


def test_a_gather_fails_at_its_first_bad_step(each_kind_of_code):
    @fp.kernel
    def gather(x, where):
        print(sum(x[where[i]] for i in range(len(where))))

    with pytest.raises(IndexError, match="index 70 is"):
        gather[1, 1](fp.zeros(4), fp.asarray([0, 1, 2, 3, 0, 70, 80, 90, 0]))
        fp.synchronize()


def accesses(function):
    ptx = fp.kernel(function).compile(signature="float32[::1], float32[::1]", target="sm_90").asm
    return "".join(opcode[0] for opcode in instructions(ptx, r"(ld|st)\.global\.b32"))


def test_the_loads_of_several_steps_come_before_their_stores():
    assert "l" * 16 + "s" * 8 in accesses(add_to)


def test_no_load_passes_an_acquire():
    def ordered(x, y):
        for i in range(len(x)):
            y[0] += fp.atomic.load(x, 0, order="acquire") * x[i]

    assert "lll" not in accesses(ordered)


def test_a_test_of_the_index_stands_in_for_the_check():
    def stencil(u, out):
        i, j = fp.global_idx.y, fp.global_idx.x
        if i < 1 or i >= u.shape[0] - 1:
            return
        if 0 < j < u.shape[1] - 1:
            out[i, j] += u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] + u[i + 2, j]

    ir = fp.kernel(stencil).compile(signature="int8[:, :], int8[:, :]").stage("remove-checks").ir
    left = [line.partition(" of ")[2][:18] for line in ir.splitlines() if "kernel.index" in line]
    assert [text.split('"')[1] for text in left] == [
        "axis 0 of `out`",
        "axis 1 of `out`",
        "axis 0 of `u`",
    ]


def test_a_loops_guard_uses_what_an_earlier_loop_has_left(device):
    def two_scans(x, out, i, j, n):
        for j in range(n - 1):
            out[j] = 7
            if x[i, j] > 0:
                break
        for _ in range(n):
            out[j - 2] += 1
            if x[i, j] > 0:
                break

    arguments = np.int64([[0, 0, 1, 0]]), np.zeros(5, np.int64), 0, 1, 5
    kernel = fp.kernel(two_scans)
    found = [fp.asarray(x, copy=True) if np.ndim(x) else x for x in arguments]
    kernel.options(pipeline=kernel.pipeline.without("specialise"))[1, 1](*found)
    two_scans(*arguments)
    assert found[1].numpy().tolist() == arguments[1].tolist()
