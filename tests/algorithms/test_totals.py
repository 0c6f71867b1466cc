"""`fp.reduce` and `fp.scan`, against NumPy and `itertools.accumulate`."""

import builtins
import functools
import itertools
import math
import operator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same, quickly, quiet_numpy
from views import layouts, numbers, quick, room, shapes

import fencepost as fp
from fencepost.algorithms.kernels import look_back

pytestmark = pytest.mark.usefixtures("device")
SIZES = [1, 2, 129, 511, 512, 4097, 40_000, 2**17, 2**17 + 9000]


@pytest.mark.compiles_once
@pytest.mark.parametrize("dtype", quickly([np.float32, np.uint8], [np.float32]))
def test_sums_over_any_shape_strides_offset_and_axis(dtype):
    @quick(25)
    @given(st.data(), shapes(most=20_000))
    def check(data, shape):
        flat, view = numbers(room(shape), dtype), data.draw(layouts(shape))
        axis = data.draw(st.sampled_from([None, *range(-len(shape), len(shape))]))
        result = fp.reduce(np.add, view(fp.asarray(flat)), axis=axis)
        assert_same(result.numpy(), np.sum(view(flat), axis=axis))

    check()


@pytest.mark.compiles_once
def test_scans_over_any_shape_strides_and_offset_also_into_their_input():
    @quick(25)
    @given(st.data(), shapes(most=20_000))
    def check(data, shape):
        host = numbers(room(shape), np.float32)
        flat, view = fp.asarray(host), data.draw(layouts(shape))
        expected, out = np.cumsum(view(host)), data.draw(layouts((view(host).size,)))
        if len(shape) and data.draw(st.booleans()):
            fp.scan(np.add, view(flat), out=out(flat))
            out(host)[...] = expected
            assert np.array_equal(flat.numpy(), host)
        else:
            assert_same(fp.scan(np.add, view(flat)).numpy(), expected)

    check()


def test_a_reduction_into_its_own_input():
    host = numbers(40 * 40, np.int64).reshape(40, 40)
    a = fp.asarray(host)
    fp.reduce(operator.add, a, axis=1, out=a[0], init=a[0, 5])
    assert_same(a.numpy()[0], host.sum(1) + host[0, 5])


class Run(NamedTuple):
    start: np.int32
    stop: np.int32


def join(a, b):
    """It fails unless every call is for neighbours, in order."""
    assert a.stop == b.start
    return Run(a.start, b.stop)


def runs(size):
    return fp.map(lambda i: Run(i, i + 1), fp.asarray(np.arange(size, dtype=np.int32)))


def test_the_operator_of_a_reduction_meets_only_neighbours_in_order():
    for size in (*SIZES, 300_001):
        assert fp.reduce(join, runs(size)).item() == (0, size)
    assert fp.reduce(join, runs(4097), init=Run(-5, 0)).item() == (-5, 4097)
    table = runs(7 * 300).reshape(7, 300)
    assert fp.reduce(join, table, axis=1).numpy().tolist() == [
        (i, i + 300) for i in range(0, 2100, 300)
    ]


@pytest.mark.parametrize("exclusive", quickly([False, True], [True]))
def test_the_operator_of_a_scan_meets_only_neighbours_in_order(exclusive):
    for size in SIZES:
        a = runs(size)
        fp.scan(join, a, init=Run(-5, 0) if exclusive else None, exclusive=exclusive, out=a)
        assert (a.numpy()["start"] == -5 * exclusive).all()
        assert np.array_equal(a.numpy()["stop"], np.arange(size) + (not exclusive))


def compose(f, g):
    """Of two maps `x -> a * x + b` modulo 2**16, each packed in one number."""
    return (f >> 16) * (g >> 16) << 16 | ((f & 0xFFFF) * (g >> 16) + g) & 0xFFFF


def test_an_operator_on_numbers_that_does_not_commute():
    x = np.random.default_rng(0).integers(0, 2**32, (700, 200), np.uint32) | np.uint32(1 << 16)
    with np.errstate(over="ignore"):
        columns = functools.reduce(compose, x)
        running = np.array(list(itertools.accumulate(x.flat, compose)))
    a = fp.asarray(x)
    assert_same(fp.reduce(compose, a, axis=0).numpy(), columns)
    assert_same(fp.reduce(compose, a).numpy(), running[-1])
    assert_same(fp.scan(compose, a).numpy(), running)


@pytest.mark.compiles_once
@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        (np.add, np.bool_),
        pytest.param(np.multiply, np.int8, marks=pytest.mark.slow),
        pytest.param(np.maximum, np.int16, marks=pytest.mark.slow),
        (np.logical_xor, np.float32),
        pytest.param(np.add, np.complex64, marks=pytest.mark.slow),
    ],
)
def test_types_are_those_of_numpy(op, dtype):
    x = numbers(140_000, dtype)
    x = x | 1 if op is np.multiply else x
    assert_same(fp.reduce(op, fp.asarray(x)).numpy(), op.reduce(x))
    assert_same(fp.scan(op, fp.asarray(x)).numpy(), op.accumulate(x))


@pytest.mark.compiles_once
def test_16_bit_floats_accumulate_in_float32():
    for half in (np.float16, fp.bfloat16):
        x = np.full(20_000, 0.25, half)
        total = fp.reduce(operator.add, fp.asarray(x))
        assert (total.dtype, total.numpy()) == (half, half(5000))
    running = fp.scan(np.add, fp.asarray(x)).numpy()
    assert np.array_equal(running, np.cumsum(x, dtype=np.float32).astype(half))


@pytest.mark.compiles_once
def test_init_counts_once_and_dtype_chooses_the_type():
    x = numbers(20_000, np.uint8)
    a = fp.asarray(x)
    assert_same(fp.reduce(np.add, a, init=0.5).numpy(), x.sum() + 0.5)
    assert_same(fp.reduce(np.add, a, init=3, dtype=np.uint8).numpy(), x.sum(initial=3, dtype="u1"))
    assert_same(fp.scan(np.add, a, init=3, dtype=np.int32).numpy(), np.cumsum(x, dtype="i4") + 3)
    assert_same(fp.scan(operator.add, a, exclusive=True).numpy(), np.cumsum(x) - x)


def test_no_elements():
    nothing = fp.zeros((0, 3), np.uint8)
    assert_same(fp.reduce(operator.and_, nothing, axis=0).numpy(), np.full(3, 255, np.uint8))
    assert_same(fp.reduce(max, nothing, init=9).numpy(), np.uint8(9))
    assert fp.reduce(max, nothing, axis=1).shape == fp.scan(max, nothing).shape == (0,)
    with pytest.raises(ValueError, match=r"no elements to reduce.*give `init=`"):
        fp.reduce(np.maximum, nothing)
    with pytest.raises(ValueError, match=r"needs a first value.*give `init=`"):
        fp.scan(max, nothing, exclusive=True)


def test_plain_records():
    host = np.array([(i % 11, i) for i in range(3000)], [("key", "u1"), ("at", "i4")])
    best = fp.reduce(lambda a, b: b if b["key"] > a["key"] else a, fp.asarray(host))
    assert (best.dtype, best.item()) == (host.dtype, (10, 10))


@pytest.mark.compiles_once
def test_floats_have_the_same_bits_on_every_run_and_at_every_address(device):
    size = 1 << 24 if device == "cuda" else 100_000
    x = np.random.default_rng(0).normal(1, 100, size).astype(np.float32)
    a, moved = fp.asarray(x), fp.asarray(np.append(x[:1], x))[1:]
    exact = np.cumsum(x, dtype=np.float64)
    for total, expected in ((fp.reduce, exact[-1]), (fp.scan, exact)):
        results = [total(np.add, each).numpy() for each in (a, a, a, a, moved)]
        assert len({result.tobytes() for result in results}) == 1
        assert abs(results[0] - expected).max() < 1e-5 * abs(exact).max()


def by_a_warp(combine, board, tile):
    return look_back.look_back_together(combine, board, tile, np.uint64(look_back.NOTHING))


@pytest.mark.parametrize("look", [look_back.look_back_alone, by_a_warp])
def test_a_prefix_is_folded_from_the_left_whichever_is_found(look):
    """Only a GPU that is full has long runs of tiles that have no prefix yet."""

    @fp.kernel
    def find(totals, prefixes, known, board, out):
        if fp.thread_idx.x == 0:
            for tile, total in enumerate(totals):
                look_back.publish(board, tile, look_back.TOTAL, total)
            look_back.publish(board, known, look_back.PREFIX, prefixes[known])
        fp.block.sync()
        out[fp.thread_idx.x] = look(look_back.Combiner(np.add, out.dtype), board, len(totals))

    totals = np.random.default_rng(0).normal(0, 1e3, 32).astype(np.float32)
    prefixes, out = np.cumsum(totals), fp.zeros(32, np.float32)
    for known in (0, 20, 30, 31):
        board = look_back.Board(fp.zeros(65, np.uint64), None)
        find[1, 32](fp.asarray(totals), fp.asarray(prefixes), known, board, out)
        assert set(out.numpy()) == {prefixes[-1]}


def test_an_exception_in_the_operator_ends_every_tile():
    def careful(a, b):
        if b < 0:
            raise ArithmeticError("negative")
        return a + b

    x = np.ones(100_000, np.int32)
    x[20_001] = -9
    for total in (fp.reduce, fp.scan):
        with pytest.raises(ArithmeticError, match="negative"):
            total(careful, fp.asarray(x)).numpy()


@dataclass
class Pair:
    a: np.float32
    b: np.float32


@dataclass
class Summable(Pair):
    def __add__(self, other):
        return Summable(self.a + other.a, self.b + other.b)


@pytest.mark.compiles_once
def test_numpy_functions_and_elements_serve_for_structs():
    a = fp.asarray([Summable(1, 2), Summable(3, 4)])
    assert fp.reduce(np.add, a, init=a.numpy()[0]).item() == (5, 8)


def test_bad_arguments():
    a, pairs = fp.zeros((2, 3)), fp.zeros(3, Pair)
    for kind, message, call in [
        (np.exceptions.AxisError, "axis 2", lambda: fp.reduce(max, a, axis=2)),
        (TypeError, "one axis or None", lambda: fp.reduce(max, a, axis=(0, 1))),
        (ValueError, r"the result \(3,\)", lambda: fp.reduce(max, a, axis=0, out=a)),
        (ValueError, r"the result \(6,\)", lambda: fp.scan(max, a, out=a)),
        (ValueError, "`init` is one value", lambda: fp.reduce(max, a, init=a)),
        (TypeError, "must be a function", lambda: fp.reduce(a, max)),
        (TypeError, "must be an array", lambda: fp.scan(max, 3)),
        (TypeError, r"with `transform=`", lambda: fp.reduce(lambda x, y: (x, y), a)),
        (fp.CompileError, "test_totals", lambda: fp.reduce(np.add, pairs)),
        (TypeError, "cannot hold the `float64`", lambda: fp.reduce(lambda x, y: x > y, a)),
        (fp.CompileError, "this is a `float32`", lambda: fp.reduce(lambda x, y: x.a, pairs)),
        (fp.CompileError, "this is an `int`", lambda: fp.scan(lambda x, y: x, pairs, init=0)),
        (ValueError, "`subtract` is not", lambda: fp.reduce(np.subtract, a)),
        (TypeError, r"pass `np\.maximum`", lambda: fp.scan(np.max, a)),
    ]:
        with pytest.raises(kind, match=message):
            call()


@pytest.mark.parametrize("op", [np.gcd, np.hypot])
def test_a_lone_element_loses_its_sign_where_numpy_takes_it(op):
    x = np.array([[-3], [4]], np.int32 if op is np.gcd else np.float32)
    assert_same(fp.reduce(op, fp.asarray(x), axis=1).numpy(), op.reduce(x, axis=1))


def counterexample(op):
    """Three numbers that show that `op` is not associative, if there are any."""
    for numbers_to_try in ([3, 1, 2, 0, 7, -2], [3.0, 0.5, 2.0, 0.0, -2.0]):
        for a, b, c in itertools.product(numbers_to_try, repeat=3):
            try:
                with quiet_numpy():
                    left, right = op(op(a, b), c), op(a, op(b, c))
                if not np.isclose(left, right, rtol=1e-12, atol=0, equal_nan=True):
                    return a, b, c
            except (ArithmeticError, TypeError, ValueError):
                continue
    return None


def test_every_known_function_that_is_not_associative_is_refused():
    functions = {f for f in vars(np).values() if isinstance(f, np.ufunc) and f.nin == 2}
    functions |= {f for module in (math, operator) for f in vars(module).values() if callable(f)}
    functions |= {builtins.pow, builtins.round, builtins.max, builtins.min}
    unordered = [op for op in functions if not isinstance(op, type) and counterexample(op)]
    assert {np.fmod, np.arctan2, operator.lshift, math.atan2} <= set(unordered)
    for op, call in itertools.product(unordered, (fp.reduce, fp.scan)):
        with pytest.raises((ValueError, fp.CompileError), match=r"must be associative|error\[E0"):
            call(op, fp.asarray([7, 3, 2]))
            pytest.fail(f"{op} was taken")


def test_equality_is_associative_on_bools():
    flags = np.array([True, False, False, True, False])
    for op in (np.equal, np.not_equal):
        assert fp.reduce(op, fp.asarray(flags)).item() == op.reduce(flags)
