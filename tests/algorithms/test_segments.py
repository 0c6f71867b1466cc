"""`transform=`, `segments=` and a scan's `axis=`, against NumPy and plain loops."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import in_ci
from views import assert_same_bits, layouts, numbers, offsets, quick, room, shapes

import fencepost as fp
from fencepost.algorithms import segments

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.compiles_once]


class Run(NamedTuple):
    start: np.int32
    stop: np.int32


def run_at(i):
    return Run(i, i + 1)


def join(a, b):
    """It fails unless every call is for neighbours, in order. `Run(-1, -1)` may come first."""
    assert a.stop in (b.start, -1)
    return Run(a.start, b.stop)


def test_a_transform_takes_broadcast_arrays_and_whole_arguments():
    x, w = numbers(300 * 140, np.float32).reshape(300, 140), numbers(140, np.int8)
    given = fp.asarray(x), fp.asarray(w), 2

    def term(x, w, power):
        return x**power * w

    assert_same_bits(fp.reduce(np.add, given, transform=term, axis=1), (x**2 * w).sum(1))
    assert_same_bits(fp.scan(np.add, given, transform=term), np.cumsum(x**2 * w))
    assert_same_bits(fp.reduce(np.add, given[0], transform=lambda x: x > 3), (x > 3).sum())


def test_a_transform_may_give_a_tuple_and_keeps_its_bounds_checks():
    table = fp.asarray([4, -1, 9])
    given = {"transform": lambda i: (table[i], table[i])}

    def extremes(a, b):
        return min(a[0], b[0]), max(a[1], b[1])

    assert fp.reduce(extremes, fp.arange(3), **given).item() == (-1, 9)
    with pytest.raises(IndexError, match="table"):
        fp.reduce(extremes, fp.arange(4), **given).item()


@pytest.mark.parametrize("has_stretches", [False, True])
def test_the_operator_meets_only_neighbours_within_a_segment(monkeypatch, has_stretches):
    monkeypatch.setattr(segments, "_MOST_BYTES_WITHOUT_STRETCHES", 0 if has_stretches else 1 << 30)

    @quick(6)
    @given(st.data(), st.sampled_from([3000, 16_000] if has_stretches else [0, 5, 2000]))
    def check(data, size):
        bounds, a = data.draw(offsets(size)), fp.arange(size, dtype=np.int32)
        found = fp.reduce(join, a, transform=run_at, segments=fp.asarray(bounds), init=Run(-1, -1))
        pairs = itertools.pairwise(bounds)
        assert found.numpy().tolist() == [(-1, -1 if x == y else y) for x, y in pairs]

    check()


@pytest.mark.parametrize(
    "dtype", in_ci([np.float32, np.uint8, np.float16, np.complex128], [np.float32])
)
@pytest.mark.parametrize("size", in_ci([2000, 40_000, 3_000_000], [2000]))
def test_segmented_sums_of_any_view(device, dtype, size):
    if size > 100_000 and device == "cpu":
        size //= 40

    @quick(4)
    @given(offsets(size), layouts((size,)))
    def check(bounds, view):
        host = (
            numbers(room((size,)), dtype) // 4
            if dtype is np.float32
            else numbers(room((size,)), dtype)
        )
        wide = np.float32 if dtype is np.float16 else None
        with np.errstate(over="ignore"):
            sums = [view(host)[x:y].sum(dtype=wide) for x, y in itertools.pairwise(bounds)]
            expected = np.array(sums, host[:0].sum().dtype)
        found = fp.reduce(np.add, view(fp.asarray(host)), segments=fp.asarray(bounds, np.uint32))
        assert_same_bits(found, expected)

    check()


@pytest.mark.parametrize("exclusive", in_ci([False, True], [True]))
@pytest.mark.parametrize("size", in_ci([0, 1500, 2**17 + 600], [1500]))
def test_a_scan_starts_again_in_each_segment(exclusive, size):
    @quick(3)
    @given(offsets(size))
    def check(bounds):
        host = numbers(size, np.float32)
        expected, a = 100 + host * (not exclusive), fp.asarray(host)
        for start, stop in itertools.pairwise(bounds):
            expected[start:stop] += np.cumsum(host[start:stop]) - host[start:stop]
        fp.scan(np.add, a, init=100, exclusive=exclusive, segments=fp.asarray(bounds), out=a)
        assert_same_bits(a, expected)

    check()


def test_a_scan_along_any_axis_of_any_view():
    @quick(5)
    @given(st.data(), shapes(most=20_000, ranks=(2, 3)))
    def check(data, shape):
        host, view = numbers(room(shape), np.int32), data.draw(layouts(shape))
        axis = data.draw(st.sampled_from([-1, *range(len(shape))]))
        assert_same_bits(
            fp.scan(np.add, view(fp.asarray(host)), axis=axis), view(host).cumsum(axis)
        )

    check()


@pytest.mark.parametrize("axis", in_ci([0, 1], [1]))
def test_a_scan_along_an_axis_meets_only_neighbours(axis):
    host = np.arange(3 * 700, dtype=np.int32).reshape(3, 700)
    a = fp.asarray(host if axis else host.T.copy())
    found = fp.scan(join, a, axis=axis, transform=run_at).numpy()
    found = found if axis else found.T
    assert (found["start"] == host[:, :1]).all() and (found["stop"] == host + 1).all()


@pytest.mark.parametrize("name", ["reduce", "scan", "sort"])
def test_bad_offsets_raise_and_nothing_is_written_outside_the_result(name):
    a, given = fp.zeros(30, np.float32), () if name == "sort" else (np.add,)
    for bounds, message in [
        ([0, 20, 10, 30], "decreases from 20 to 10, after index 1"),
        ([0, 1, 2, 2**40], "segment 2 is 2:1099511627776, and the array has 30"),
        ([-5, 1, 2, 3], "segment 0 is -5:1"),
    ]:
        memory = fp.full(300, 7, np.float32)
        out = memory[100 : 103 if name == "reduce" else 130]
        with pytest.raises(ValueError, match=message):
            getattr(fp, name)(*given, a, segments=fp.asarray(bounds), out=out).numpy()
        assert set(np.delete(memory.numpy(), np.s_[100 : 100 + len(out)])) == {7}


def test_bad_arguments():
    a, bounds = fp.zeros(3), fp.asarray([0, 0, 3])
    for error, message, call in [
        (ValueError, "segment 0 is empty", lambda: fp.reduce(max, a, segments=bounds).numpy()),
        (ValueError, "has 3 elements", lambda: fp.reduce(max, a, segments=fp.full(1, 4)).numpy()),
        (ValueError, r"n \+ 1 offsets", lambda: fp.reduce(max, a, segments=bounds[:0])),
        (TypeError, "pass `fp.asarray", lambda: fp.scan(max, a, segments=[0, 3])),
        (TypeError, "give `transform=`", lambda: fp.reduce(max, (a, a))),
        (TypeError, "`transform` must be a function", lambda: fp.reduce(max, a, transform=1)),
        (TypeError, "combines the fields", lambda: fp.reduce(np.add, a, transform=np.frexp)),
        (TypeError, "a tuple that has one", lambda: fp.reduce(max, (1, 2), transform=max)),
        (ValueError, "broadcast", lambda: fp.scan(max, (a, a[1:]), transform=max)),
        (np.exceptions.AxisError, "out of bounds", lambda: fp.scan(max, a, axis=1)),
    ]:
        with pytest.raises(error, match=message):
            call()
