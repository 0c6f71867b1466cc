"""Every operation and type gives NumPy's value under contention, by each way of doing it."""

import collections
import math
from dataclasses import dataclass

import numpy as np
import pytest
from atomic_sweep import KINDS, TYPES, is_possible, kind_of
from support import is_quick, legalizing, quiet_numpy

import fencepost as fp

CELLS, THREADS, BLOCKS = 16, 128, 4
PATIENCE = 100_000_000

MEANINGS = {
    "add": np.add,
    "sub": np.subtract,
    "exchange": lambda old, v: v,
    "and_": np.bitwise_and,
    "or_": np.bitwise_or,
    "xor": np.bitwise_xor,
    "min": np.minimum,
    "max": np.maximum,
    "fmin": np.fmin,
    "fmax": np.fmax,
    "nand": lambda old, v: ~(old & v),
    "inc": lambda old, v: np.where(old >= v, 0, old + 1),
    "dec": lambda old, v: np.where((old == 0) | (old > v), v, old - 1),
    "update": lambda old, v: old + v + v,
    "compare_exchange": np.add,
}


@pytest.fixture(params=["its own", "sm_50", "sm_60"])
def target(request, device):
    """A GPU also runs the PTX for old ones, in which most operations are fallbacks."""
    if request.param == "its own":
        return None
    if device == "cpu":
        pytest.skip("the CPU runs no PTX")
    return request.param


def launch(kernel, target, geometry, *arguments):
    (kernel.compile(*arguments, target=target) if target else kernel)[geometry](*arguments)


def perform(name, cells, at, v):
    if name == "update":
        return fp.atomic.update(cells, at, lambda old: old + v + v, order="acq_rel")
    if name != "compare_exchange":
        return getattr(fp.atomic, name)(cells, at, v, order="relaxed")
    old = fp.atomic.load(cells, at)
    for _ in range(PATIENCE):
        old, succeeded = fp.atomic.compare_exchange(cells, at, old, old + v)
        if succeeded:
            return old
    raise TimeoutError


@fp.kernel(checked=False)
def contend(names, in_shared: fp.Const[bool], memory, values, olds):
    me = fp.thread_idx.x
    for k, name in enumerate(names):
        home = memory[k, fp.block_idx.x if in_shared else 0]
        cells = fp.shared(CELLS, home.dtype) if in_shared else home
        if in_shared and me < CELLS:
            fp.atomic.store(cells, me, home[me], scope="block")
        fp.block.sync()
        olds[k, fp.block_idx.x, me] = perform(
            name, cells, me % CELLS, values[k, fp.block_idx.x, me]
        )
        fp.block.sync()
        if in_shared and me < CELLS:
            home[me] = cells[me]


def draw(random, dtype, shape):
    if kind_of(dtype) == "b":
        return random.random(shape) < 0.5
    if kind_of(dtype) in "iu":
        limits = np.iinfo(dtype)
        anything = random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        return np.where(random.random(shape) < 0.5, anything, random.integers(0, 5, shape, dtype))
    special = random.choice([math.nan, math.inf, -math.inf, -0.0, -0.0, 0.0], shape)
    # The odd cells get no special values, which would otherwise soon swamp every sum.
    is_special = (random.random(shape) < 0.15) & (np.arange(shape[-1]) % 2 == 0)
    values = np.where(is_special, special, random.normal(0, 9, shape))
    return (values + 1j * random.normal(0, 9, shape) if kind_of(dtype) == "c" else values).astype(
        dtype
    )


@pytest.mark.parametrize("in_shared", [False, True], ids=["global", "shared"])
@pytest.mark.parametrize("dtype", TYPES)
def test_under_contention(target, dtype, in_shared):
    if is_quick() and in_shared != TYPES.index(dtype) % 2:
        pytest.skip("a quick run tries each type in one of the two spaces")
    if not is_possible(target or "sm_90", "exchange", dtype, "relaxed", "device"):
        pytest.skip("128-bit updates need sm_90")
    names = tuple(name for name in MEANINGS if kind_of(dtype) in KINDS[name])
    random = np.random.default_rng(7)
    initial = draw(random, dtype, (len(names), BLOCKS, CELLS))
    values = draw(random, dtype, (len(names), BLOCKS, THREADS))
    memory, olds = fp.asarray(initial), fp.empty_like(values)
    # One kernel for all the cases would warn that it keeps being compiled again.
    kernel = fp.kernel(checked=False)(contend.__wrapped__)
    launch(kernel, target, (BLOCKS, THREADS), names, in_shared, memory, fp.asarray(values), olds)

    # In some order, each operation read what the one before it wrote. So what was read, with the
    # final value, is what was written, with the initial one.
    final, olds = memory.numpy(), olds.numpy()
    for k, name in enumerate(names):
        with quiet_numpy():
            news = MEANINGS[name](olds[k], values[k]).astype(dtype)
        for block in range(BLOCKS) if in_shared else [0]:
            for cell in range(CELLS):
                users = (block if in_shared else slice(None), slice(cell, None, CELLS))
                read = [*olds[k][users].flat, final[k, block, cell]]
                written = [*news[users].flat, initial[k, block, cell]]
                assert tally(read, name) == tally(written, name), (name, cell)


def tally(values, name):
    # NumPy does not say which zero is the least, and no NaN has a promised sign.
    zero = 0 if name.endswith(("min", "max")) else -0.0
    with quiet_numpy():
        items = np.array(values).tolist()
    return collections.Counter(repr(x + zero if isinstance(x, float) else x) for x in items)


def test_subtracting_zero_keeps_its_sign(target):
    @fp.kernel
    def subtract(a, v):
        fp.atomic.sub(a, fp.thread_idx.x, v[fp.thread_idx.x])

    for dtype in (np.float16, np.float32, np.float64):
        a, v = np.array([[0.0, 0.0, -0.0, -0.0], [0.0, -0.0, 0.0, -0.0]], dtype)
        moved = fp.asarray(a)
        launch(subtract, target, (1, 4), moved, fp.asarray(v))
        assert moved.numpy().tobytes() == (a - v).tobytes()


def test_max_and_fmax_with_nan(target):
    @fp.kernel
    def maximums(cells, values):
        fp.atomic.max(cells, 0, values[fp.block_idx.x])
        fp.atomic.fmax(cells, 1, values[fp.block_idx.x])

    for values in ([2, math.nan, 5], [math.nan, 5, 2], [5, 2, math.nan]):
        cells = fp.full(2, values[0], np.float32)
        launch(maximums, target, (2, 1), cells, fp.asarray(values[1:], np.float32))
        assert repr(cells.numpy().tolist()) == "[nan, 5.0]"


def test_max_returns_the_old_value(device):
    @fp.kernel
    def twice(a):
        a[1], a[2] = fp.atomic.max(a, 0, 8), fp.atomic.max(a, 0, 1)

    a = fp.asarray([3, 0, 0], np.int32)
    twice[1, 1](a)
    assert a.numpy().tolist() == [8, 3, 8]


def test_a_byte_never_changes_its_neighbours(target):
    @fp.kernel
    def count(a):
        fp.atomic.add(a, 1, 1)

    a = fp.asarray([9, 0, 9], np.uint8)
    launch(count, target, (6, 100), a)
    assert a.numpy().tolist() == [9, 88, 9]


def test_a_narrow_compare_exchange_does_not_fail_when_neighbours_change(target):
    @fp.kernel
    def own_byte(a):
        for k in range(200):
            assert fp.atomic.compare_exchange(a, fp.block_idx.x, k, k + 1).succeeded
            assert not fp.atomic.compare_exchange(a, fp.block_idx.x, k, 0).succeeded

    a = fp.zeros(9, np.uint8)
    launch(own_byte, target, (8, 1), a[1:])
    assert a.numpy().tolist() == [0] + [200] * 8


def test_compare_exchange_compares_bits(device):
    @fp.kernel
    def swap(a, worked):
        worked[0] = fp.atomic.compare_exchange(a, 0, 0.0, 1).succeeded
        worked[1] = fp.atomic.compare_exchange(a, 1, a[1], 1).succeeded

    worked = fp.zeros(2, bool)
    swap[1, 1](fp.asarray([-0.0, math.nan]), worked)
    assert worked.numpy().tolist() == [False, True]


def bump(a, i):
    fp.atomic.add(a, i, 0.5, order="relaxed")


def test_one_helper_on_shared_global_and_either(target):
    @fp.kernel
    def both(out):
        near = fp.shared(1, out.dtype)
        if fp.thread_idx.x == 0:
            near[0] = 0
        fp.block.sync()
        bump(near, 0)
        bump(out, 0)
        bump(near if fp.thread_idx.x % 4 else out, 0)
        fp.block.sync()
        out[1] = near[0]

    for dtype in (np.float16, np.float32):
        out = fp.zeros(2, dtype)
        launch(both, target, (1, 64), out)
        assert out.numpy().tolist() == [40, 56]


def test_views_and_record_fields(target):
    @fp.kernel
    def count(m, records):
        fp.atomic.add(m[::-1, 1], 0, 1)
        fp.atomic.xor(m.T, (0, 1), fp.global_idx.x)
        fp.atomic.add(records["small"], -1, 1)
        fp.atomic.fmax(records["wide"], 0, fp.global_idx.x)

    m = fp.zeros((3, 2), np.int16)
    records = fp.zeros(2, np.dtype([("flag", "?"), ("small", "u1"), ("wide", "f8")], align=True))
    launch(count, target, (3, 67), m, records)
    assert m.numpy().tolist() == [[0, 0], [np.bitwise_xor.reduce(np.arange(201)), 0], [0, 201]]
    assert records.numpy().tolist() == [(False, 0, 200), (False, 201, 0)]


@dataclass
class Best:
    score: np.float64
    index: np.int64


@pytest.mark.parametrize("options", ["", "loads=cmpxchg stores=exchange"])
def test_128_bit_structs_are_never_torn(device, options):
    @fp.kernel(pipeline=legalizing(options))
    def race(cells, scores):
        me = fp.global_idx.x
        mine = Best(scores[me], np.int64(me))
        fp.atomic.update(cells, 0, lambda best: mine if mine.score > best.score else best)
        fp.atomic.store(cells, 1, mine)
        for seen in (fp.atomic.load(cells, 1), fp.atomic.exchange(cells, 1, mine)):
            assert seen.score == scores[seen.index]
        if fp.atomic.compare_exchange(cells, 2, Best(0, 0), mine).succeeded:
            fp.atomic.add(cells["index"], 3, 1)

    scores, cells = np.random.default_rng(0).random(2048) + 1, fp.zeros(4, Best)
    race[32, 64](cells, fp.asarray(scores))
    best, _, first, winners = cells.numpy().tolist()
    assert (best, first[0], winners) == ((scores.max(), scores.argmax()), scores[first[1]], (0, 1))


def test_plain_records_come_back_as_tuples(target):
    @fp.kernel
    def step(pairs):
        fp.atomic.update(pairs, 0, lambda old: (old[0] + 1, old[1] + 0.5))

    pairs = fp.zeros(1, np.dtype("i2, f4", align=True))
    launch(step, target, (4, 50), pairs)
    assert pairs.item() == (200, 100)


def test_subnormals_are_kept_except_by_float32_add(target):
    @fp.kernel
    def double(a):
        tiny = a[2]
        fp.atomic.update(a, 0, lambda x: x + tiny)
        fp.atomic.add(a, 1, tiny)

    for dtype, bits in [(np.float16, "u2"), (fp.bfloat16, "u2"), (np.float32, "u4"), (float, "u8")]:
        a = fp.asarray(np.ones(3, bits).view(dtype))
        launch(double, target, (1, 1), a)
        by_update, by_add, _ = a.view(bits).numpy()
        flushes = dtype is np.float32 and a.device != "cpu"
        assert (by_update, by_add) == (2, 0 if flushes else 2)
