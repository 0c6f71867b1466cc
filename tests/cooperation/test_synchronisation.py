"""Atomics that order other accesses: locks and flags."""

from dataclasses import dataclass

import numpy as np
import pytest
from support import EXPANSIONS
from xdsl.passes import ModulePass

import fencepost as fp
from fencepost import dialects as fd

pytestmark = pytest.mark.usefixtures("device")

PATIENCE = 200_000_000
"""Bounds every spin, so that a fault fails the test and does not hang the device."""

ORDERS = ("relaxed", "acquire", "release", "acq_rel", "seq_cst")
WORDS = [np.int32, np.uint32, np.int64, np.uint64, np.float32, np.float64]


def acquire(lock, order):
    for _ in range(PATIENCE):
        if fp.atomic.exchange(lock, 0, 1, order=order) == 0:
            return
    raise TimeoutError


@fp.kernel
def count_under_lock(lock, counter, rounds, take="seq_cst", give="seq_cst"):
    for _ in range(rounds):
        acquire(lock, take)
        counter[0] += 1
        fp.atomic.store(lock, 0, 0, order=give)


@pytest.mark.parametrize("orders", [("seq_cst", "seq_cst"), ("acquire", "release")])
def test_spin_lock_loses_no_increment(orders):
    counter = fp.zeros(1, np.int32)
    count_under_lock[132, 1](fp.zeros(1, np.int32), counter, 200, *orders)
    assert counter.item() == 26_400


def test_spin_lock_among_the_threads_of_a_block():
    counter = fp.zeros(1, np.int32)
    count_under_lock[8, 64](fp.zeros(1, np.int32), counter, 5)
    assert counter.item() == 8 * 64 * 5


def test_a_thread_can_wait_for_a_later_one():
    @fp.kernel
    def relay(turn, order):
        me, spins = fp.block_dim.x - 1 - fp.thread_idx.x, 0
        while fp.atomic.load(turn, 0, order="acquire") != me:
            spins += 1
            assert spins < PATIENCE
        order[me] = fp.thread_idx.x
        fp.atomic.store(turn, 0, me + 1, order="release")

    order = fp.zeros(70, np.int32)
    relay[1, 70](fp.zeros(1, np.int32), order)
    np.testing.assert_array_equal(order.numpy(), np.arange(70)[::-1])


def test_seq_cst_float_load_store_and_subtract():
    @fp.kernel
    def floats(a, out):
        fp.atomic.load(a, 2)
        fp.atomic.sub(a, 0, 0.5)
        if fp.global_idx.x == 0:
            fp.atomic.store(a, 1, 2.25)
            out[0] = fp.atomic.load(a, 1)

    a, out = fp.asarray([1000, 0, 0], np.float32), fp.zeros(1, np.float32)
    floats[4, 100](a, out)
    assert (a.numpy().tolist(), out.item()) == ([800, 2.25, 0], 2.25)


@pytest.mark.parametrize("dtype", WORDS)
def test_every_ordering_of_the_basic_operations(dtype):
    @fp.kernel
    def hammer(cells, olds):
        me = fp.global_idx.x
        for k, order in enumerate(ORDERS):
            fp.atomic.add(cells, (k, 0), 3, order=order)
            fp.atomic.sub(cells, (k, 0), 1, order=order)
            olds[k, me] = fp.atomic.exchange(cells, (k, 1), me + 1, order=order)
            seen = fp.atomic.load(cells, (k, 2), order="monotonic")
            for _ in range(PATIENCE):
                seen, done = fp.atomic.compare_exchange(cells, (k, 2), seen, seen + 1, order=order)
                if done:
                    break

    cells, olds = fp.zeros((5, 3), dtype), fp.zeros((5, 512), dtype)
    hammer[8, 64](cells, olds)
    for (total, last, count), seen in zip(cells.numpy(), olds.numpy(), strict=True):
        assert (total, count) == (1024, 512)
        assert sorted([*seen, last]) == list(range(513))


def test_the_last_block_sees_what_the_others_released():
    @fp.kernel
    def total(parts, finished, out):
        parts[fp.block_idx.x] = fp.block_idx.x**2
        fp.atomic.fence(order="release")
        if fp.atomic.add(finished, 0, 1, order="relaxed") == fp.grid_dim.x - 1:
            fp.atomic.fence(order="acquire")
            out[0] = sum(parts)

    out = fp.zeros(1, np.int64)
    total[500, 1](fp.zeros(500, np.int64), fp.zeros(1, np.int32), out)
    assert out.item() == sum(i * i for i in range(500))


@dataclass(frozen=True)
class WidenAndLeave(ModulePass):
    """Puts a grid barrier before the first fence, at which the last block returns instead."""

    name = "widen-and-leave"

    def apply(self, ctx, module):
        fence = next(
            op for op in module.walk() if isinstance(op, fd.FenceOp) and op.order == "seq_cst"
        )
        ir = fd.Builder.before(fence)
        with ir.when(ir.compare("eq", ir.value(fd.CoordinateOp("block_idx", "x")), 2)):
            ir.add(fd.ReturnOp())
        ir.add(fd.GridBarrierOp())


@fp.kernel
def pass_around(a, b, c):
    i = fp.global_idx.x
    a[i] = i
    fp.grid.sync()
    b[i] = a[(i + 4) % 12]
    fp.atomic.fence()
    c[i] = b[(i + 4) % 12]


@pytest.mark.parametrize("after", ["merge-accesses", "expand-grid-barrier", "expand-exceptions"])
def test_a_late_pass_can_add_grid_barriers_and_returns(after):
    kernel = pass_around.options(
        pipeline=fp.Pipeline.default().insert_after(after, WidenAndLeave())
    )
    a, b, c = (fp.zeros(12, np.int64) for _ in range(3))
    kernel[3, 4](a, b, c)
    assert c.numpy().tolist() == [8, 9, 10, 11, 0, 1, 2, 3, 0, 0, 0, 0]


@pytest.mark.compiles_once
@pytest.mark.parametrize("target", ["cpu", "sm_60", "sm_90"])
def test_an_expanded_grid_barrier_passes_through_the_pipeline_unchanged(target):
    c = pass_around.compile(signature="int64[::1], int64[::1], int64[::1]", target=target)
    for name in ("expand-grid-barrier", "expand-exceptions"):
        assert fp.load_ir(c.stage(name).ir, pipeline=EXPANSIONS).compile().asm == c.asm
    with pytest.raises(fp.CompileError, match="and not for sm_80"):
        fp.load_ir(c.stage("expand-grid-barrier").ir).compile(target="sm_80")


@pytest.mark.compiles_once
def test_the_checker_follows_an_expanded_grid_barrier():
    a, b, c = np.zeros((3, 12), np.int64)
    kernel = fp.load_ir(pass_around.compile(a, b, c, target="cpu").stage("expand-exceptions").ir)
    with fp.check(), pytest.raises(fp.RaceError, match="race on `b"):
        kernel[3, 4](a, b, c)
