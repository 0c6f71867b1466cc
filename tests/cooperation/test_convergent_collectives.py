"""Reductions and scans that every thread of the block reaches, which get a shorter expansion."""

import itertools
import math
import operator
from dataclasses import dataclass

import numpy as np
import pytest
from support import instructions
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

import fencepost as fp
from fencepost.dialects import Axis, Builder, Coordinate, CoordinateOp, RecordExceptionOp, ReturnOp

BLOCKS = [1, 5, 32, 33, 64, 96, (7, 3, 5), (16, 4, 2), 256, 993, 1024]
GROUPS = pytest.mark.parametrize(
    ("group", "size"), [(fp.warp, 32), (fp.block, 1024)], ids=["warp", "block"]
)
X = np.ones(64, np.float32)


def rank():
    return fp.thread_idx.x + fp.block_dim.x * (fp.thread_idx.y + fp.block_dim.y * fp.thread_idx.z)


def compose(f, g):
    """Of affine maps modulo 2**32, so that the order matters and no operand can raise."""
    return f[0] * g[0], f[1] * g[0] + g[1]


def counts_warps(kernel, *arguments):
    """Whether the kernel has the general expansion of a block's collective."""
    return "kernel.atomic" in kernel.compile(*arguments).stage("expand-collectives").ir


@GROUPS
@pytest.mark.parametrize("checked", [True, False])
def test_values_combine_in_thread_order(device, group, size, checked):
    @fp.kernel(max_threads=1024, checked=checked)
    def kernel(maps, out):
        f, row = (maps[rank(), 0], maps[rank(), 1]), out[rank()]
        row[0], row[1] = group.reduce(compose, f)[1], group.scan(compose, f)[1]
        row[2] = group.scan(compose, f, init=(3, 4))[1]
        row[3] = group.scan(compose, f, init=(3, 4), exclusive=True)[1]

    def running(maps):
        return [f[1] % 2**32 for f in itertools.accumulate(maps, compose)]

    for block in BLOCKS:
        threads = math.prod(np.atleast_1d(block))
        maps = np.random.default_rng(0).integers(0, 2**32, (threads, 2), np.uint32) | 1
        kernel[1, block](fp.asarray(maps), out := fp.zeros((threads, 4), np.uint32))
        for first in range(0, threads, size):
            part = maps[first : first + size].tolist()
            plain, started = running(part), running([(3, 4), *part])
            expected = [[plain[-1]] * len(part), plain, started[1:], started[:-1]]
            assert out.numpy()[first : first + size].T.tolist() == expected, block
    assert not counts_warps(kernel, fp.asarray(maps), out)


def add_with_a_check(a, b):
    assert a == a
    return a + b


@GROUPS
def test_every_expansion_adds_floats_in_the_same_order(device, group, size):
    @fp.kernel(max_threads=1024)
    def kernel(add, may_return: fp.Const[bool], x, out):
        if may_return and x[rank()] == math.inf:
            return
        v, row = x[rank()], out[rank()]
        row[0], row[1] = group.reduce(add, v), group.scan(add, v, exclusive=True, init=0.5)

    def add_and_negate_twice(a, b):  # it is not seen to commute
        return -(-a - b)

    for block in BLOCKS:
        threads = math.prod(np.atleast_1d(block))
        x = fp.asarray(np.random.default_rng(1).lognormal(0, 3, threads).astype(np.float32))
        results = set()
        for add, may_return in [
            *itertools.product([operator.add, add_and_negate_twice], [False, True]),
            (add_with_a_check, False),
        ]:
            kernel[1, block](add, may_return, x, out := fp.zeros((threads, 2), np.float32))
            results.add(out.numpy().tobytes())
        assert len(results) == 1, block


@pytest.mark.parametrize("may_return", [False, True])
def test_successive_collectives_and_iterations_do_not_race(may_return):
    @fp.kernel
    def kernel(out, absent):
        if may_return and fp.thread_idx.x in (absent, absent + 1):
            return
        for step in range(3):
            total = fp.block.reduce(operator.add, step)
            out[fp.thread_idx.x] += fp.block.scan(operator.add, total)

    for seed, (threads, absent) in enumerate([(7, 9), (33, 40), (96, 99), (70, 0), (66, 64)]):
        with fp.check(seed):
            kernel[1, threads](out := fp.zeros(threads, np.int64), absent)
        live = [t for t in range(threads) if not (may_return and t in (absent, absent + 1))]
        assert out.numpy()[live].tolist() == [3 * len(live) * (n + 1) for n in range(len(live))]


@dataclass(frozen=True)
class RaiseSilently(ModulePass):
    """Lets the other threads run on after a `raise`, as they do on a GPU but not on the CPU."""

    name = "raise-silently"

    def apply(self, ctx, module):
        for op in [op for op in module.walk() if isinstance(op, RecordExceptionOp)]:
            Rewriter.replace_op(op, [], [Builder.before(op).constant(0, op.results[0].type)])


# Earlier on, the compiler would see that nothing can fail, and drop its tests for missing threads.
SILENT = fp.Pipeline.default().insert_after("expand-exceptions", RaiseSilently())
SILENT = SILENT.replace("expand-collectives", "expand-collectives{convergent=true}")


@GROUPS
@pytest.mark.parametrize("name", ["reduce", "scan"])
def test_no_thread_gets_a_result_that_lacks_a_thread_which_raised(device, group, size, name):
    collective = getattr(group, name)

    @fp.kernel(pipeline=SILENT, checked=False)
    def kernel(out, first, last):
        if first <= fp.thread_idx.x <= last:
            raise KeyError
        out[fp.thread_idx.x] = collective(operator.add, 1)

    for threads, first, last in [(64, 0, 0), (64, 63, 63), (96, 32, 63), (45, 44, 44), (45, 3, 3)]:
        kernel[1, threads](out := fp.zeros(threads, np.int64), first, last)
        ended = [t // size == first // size for t in range(threads)]
        assert (out.numpy() == 0).tolist() == ended


@pytest.mark.parametrize("collective", [fp.block.reduce, fp.block.scan], ids=["reduce", "scan"])
def test_no_thread_gets_a_result_after_the_function_raised_on_warps_totals(device, collective):
    def add(a, b):
        total = fp.local(1, np.int64)  # this gets it inlined, so that `return` ends the thread
        total[0] = a + b
        if total[0] > 70:
            raise OverflowError
        return total[0]

    @fp.kernel(pipeline=SILENT)
    def kernel(out):
        out[fp.thread_idx.x] = collective(add, np.int64(1))

    kernel[1, 96](out := fp.zeros(96, np.int64))
    assert not out.numpy().any()


def test_a_thread_that_raises_ends_a_loop_that_waits_for_a_total(device):
    @fp.kernel
    def kernel(x):
        error = np.float32(1 << 20)
        while fp.block.reduce(max, error) > 1:
            error = error / 2 if error > 1000 else x[fp.thread_idx.x]

    with pytest.raises(IndexError):
        kernel[1, 128](fp.asarray(X))
        fp.synchronize()


def test_a_block_for_each_row_gets_two_barriers_and_no_votes():
    def kernel(x):
        if fp.block_idx.x >= len(x):
            return
        total = np.float32(0)
        for i in range(fp.thread_idx.x, len(x), fp.block_dim.x):
            total += x[i + 1]
        x[fp.block_idx.x] = fp.block.reduce(operator.add, total)

    for checked, first in [(False, "barrier.sync"), (True, "barrier.red.popc.u32")]:
        ptx = fp.kernel(checked=checked)(kernel).compile(X, target="sm_90").asm
        assert instructions(ptx, "barrier|vote") == [first, "barrier.sync"]
        assert instructions(ptx, "shfl") == ["shfl.sync.up.b32"] * 5 + ["shfl.sync.idx.b32"]


@pytest.mark.parametrize(("op", "butterflies"), [(operator.add, 5), (max, 0)], ids=["add", "max"])
def test_a_warp_uses_a_butterfly_if_the_function_commutes(op, butterflies):
    def kernel(x):
        x[fp.thread_idx.x] = fp.warp.reduce(op, x[fp.thread_idx.x])

    ptx = fp.kernel(kernel).compile(X, target="sm_90").asm
    assert len(instructions(ptx, "shfl.sync.bfly")) == butterflies


@pytest.mark.parametrize("may_return", [False, True])
def test_the_expansions_have_no_checks(may_return):
    @fp.kernel
    def kernel(v):
        if may_return and fp.thread_idx.x == 3:
            return
        for group in (fp.warp, fp.block):
            print(group.reduce(max, v), group.scan(operator.add, v, exclusive=True))
        print(fp.warp.shuffle_down(v, 1))

    ir = kernel.compile(1.0).stage("expand-collectives").ir
    assert "kernel.check" not in ir and " check " not in ir and "kernel.raise" not in ir


@dataclass(frozen=True)
class EndTheSecondWarp(ModulePass):
    name = "end-the-second-warp"

    def apply(self, ctx, module):
        ir = Builder.before(next(iter(module.ops)).body.block.first_op)
        thread = ir.value(CoordinateOp(Coordinate.THREAD_IDX, Axis.X))
        with ir.when(ir.compare("sge", thread, 32)):
            ir.add(ReturnOp())


def test_a_later_pass_may_add_a_return(device):
    @fp.kernel(pipeline=fp.Pipeline.default().insert_after("remove-checks", EndTheSecondWarp()))
    def kernel(out):
        out[fp.thread_idx.x] = fp.block.reduce(operator.add, 1)

    kernel[1, 64](out := fp.zeros(64, np.int64))
    assert out.numpy().tolist() == [32] * 32 + [0] * 32
