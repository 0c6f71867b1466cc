"""Filters, searches and ranges, against NumPy."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import in_ci
from views import EVERY_DTYPE, assert_same_bits, comparable, keys, layouts, quick, room, shapes

import fencepost as fp
from fencepost.algorithms import selecting
from fencepost.algorithms.kernels.selecting import CPU_TILE

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.compiles_once]
EDGES = [32, 128, 1024, 4096, 8192, 16_384]
SIZES = [1, 2, *(edge + k for edge in EDGES for k in (-1, 0, 1)), 33 * 8192 + 1]


def is_large(x):
    return not abs(x) <= 1


@pytest.mark.parametrize("dtype", in_ci(EVERY_DTYPE, [np.float32]))
def test_filters_keep_the_order_about_each_tiles_edge(dtype):
    for size in (0, *SIZES, CPU_TILE - 1, CPU_TILE, CPU_TILE + 1):
        host = keys(size, dtype)
        with np.errstate(all="ignore"):
            assert_same_bits(fp.filter(is_large, fp.asarray(host)), host[~(abs(host) <= 1)])
        assert_same_bits(fp.flatnonzero(fp.asarray(host)), np.flatnonzero(comparable(host)))


def test_a_mask_of_any_density():
    chances = np.random.default_rng(0).random(2 * CPU_TILE + 77)
    for density in 0, 1e-5, 0.01, 0.5, 0.99, 1 - 1e-5, 1:
        mask = chances < density
        assert_same_bits(fp.flatnonzero(fp.asarray(mask)), np.flatnonzero(mask))


def test_a_filter_of_records_in_any_view_asks_once_about_each(monkeypatch):
    monkeypatch.setattr(selecting, "_MIN_SIZE_FOR_LARGE_TILES", 0)
    host, calls = np.zeros((150, 120), [("x", np.int16), ("v", np.float32, 3)]), fp.zeros(1, int)
    host["x"], host["v"][..., 1] = keys(host.size, np.int16, "few").reshape(host.shape), range(120)

    def keep(record):
        fp.atomic.add(calls, 0, 1)
        return record["x"] == 3

    assert_same_bits(fp.filter(keep, fp.asarray(host).T), host.T[host.T["x"] == 3])
    assert calls.item() == host.size
    assert_same_bits(fp.flatnonzero(fp.asarray(host)[:2]), np.flatnonzero(host[:2]))


def test_a_small_result_does_not_hold_the_memory_for_a_large_one(monkeypatch):
    monkeypatch.setattr(selecting, "_MOST_WASTED_BYTES", 1000)
    before = fp.asarray(np.eye(1, 5000, 77)[0])
    found = fp.filter(None, before)
    owner = found._memory.owner
    assert found.numpy().tolist() == [1] and owner.size < 1000
    assert fp.filter(None, before[100:]).shape == (0,)
    with fp.Tape() as tape:
        found = fp.filter(None, before)
    assert_same_bits(tape.gradient(found, [before])[0], before.numpy())


@pytest.mark.parametrize("dtype", in_ci(EVERY_DTYPE, [np.float32]))
def test_the_first_extreme_or_the_first_nan_is_found(dtype):
    for size, kind in zip(SIZES, itertools.cycle(["any", "few", "sorted"])):
        host = keys(size, dtype, kind)
        with np.errstate(invalid="ignore"):
            numbers = np.where(host == host, host, host.dtype.type(1))
        for each, name in itertools.product((host, numbers), ("argmax", "argmin")):
            expected = getattr(np, name)(comparable(each))
            assert_same_bits(getattr(fp, name)(fp.asarray(each)), expected)


def test_extremes_along_any_axis_of_any_view():
    @quick(8)
    @given(st.data(), shapes(most=40_000, ranks=(1, 3)).filter(all), st.booleans())
    def check(data, shape, keepdims):
        host, view = keys(room(shape), np.int8), data.draw(layouts(shape))
        axis = data.draw(st.sampled_from([None, *range(-1, len(shape))]))
        expected = np.argmin(view(host), axis, keepdims=keepdims)
        out = fp.empty(expected.shape[::-1], int).T if data.draw(st.booleans()) else None
        assert_same_bits(fp.argmin(view(fp.asarray(host)), axis, out, keepdims=keepdims), expected)

    check()


@pytest.mark.parametrize("dtype", in_ci(EVERY_DTYPE, [np.float32]))
def test_searchsorted_on_either_side(dtype):
    needles = keys(2 * 41, dtype, seed=1).reshape(2, 41)
    for size, side in itertools.product((0, 1, 2, 64, 1001), ("left", "right")):
        host = keys(size, dtype, "sorted")
        found = fp.searchsorted(fp.asarray(host), fp.asarray(needles), side)
        assert_same_bits(found, np.searchsorted(comparable(host), comparable(needles), side))


def test_searchsorted_compares_in_the_common_type_and_takes_a_sorter():
    host = np.float32([0.3, 0.1, 2, 0.2])
    a, sorter = fp.asarray(host), fp.asarray(np.argsort(host))
    assert_same_bits(
        fp.searchsorted(a, 0.1, "right", sorter),
        np.searchsorted(host, 0.1, "right", host.argsort()),
    )
    assert fp.searchsorted(fp.asarray(np.uint8([1, 255])), -1).item() == 0
    with pytest.raises(ValueError, match=r"`sorter\[2\]` is 4"):
        fp.searchsorted(a, 0.1, "right", fp.asarray([4, 4, 4, 4])).item()


def test_records_follow_the_order_of_a_sort_and_are_true_if_a_field_is():
    host = np.array([(0, np.nan), (0, 3), (0, 0), (1, 2)], [("a", np.int8), ("b", np.float32)])
    assert fp.argmin(fp.asarray(host)).item() == np.argsort(host)[0]
    assert_same_bits(fp.filter(None, fp.asarray(host)), host[np.flatnonzero(host)])


def test_an_array_of_no_axes_counts_as_one_element():
    for function, expected in ((fp.argsort, np.argsort), (fp.argmax, np.argmax)):
        assert_same_bits(function(fp.asarray(np.int8(2)), axis=-1), expected(np.array(2), -1))
    assert_same_bits(fp.scan(np.add, fp.asarray(2), axis=0), np.cumsum(2, 0))


RANGES = [(5,), (0,), (3, -4, -2), (2, 1), (0.1, 90, 0.7), (1, 1.3, 0.1), (np.float32(0.5), 3)]


@pytest.mark.parametrize(
    "dtype", in_ci(every := [None, np.int8, np.float16, np.float32, np.complex64], every[:1])
)
def test_arange_has_numpys_values_and_dtype(dtype):
    for bounds in (*RANGES, (0, 1, np.inf), (np.int16(3), np.int16(9), np.int16(2)), (300,)):
        assert_same_bits(fp.arange(*bounds, dtype=dtype), np.arange(*bounds, dtype=dtype))


def test_bad_arguments():
    a = fp.zeros((2, 0))
    for error, message, call in [
        (TypeError, "`keep`, which comes first", lambda: fp.filter(a, bool)),
        (ValueError, "no elements", lambda: fp.argmax(a)),
        (ValueError, "no elements", lambda: fp.argmin(a, 1)),
        (TypeError, "one axis or None", lambda: fp.argmin(a, (0, 1))),
        (TypeError, "must hold `int64`", lambda: fp.argmin(a, 0, fp.zeros(0))),
        (ValueError, "must have one axis", lambda: fp.searchsorted(a, 1)),
        (ValueError, '"left" or "right"', lambda: fp.searchsorted(a[0], 1, "middle")),
        (TypeError, "cannot be compared", lambda: fp.searchsorted(fp.zeros(1, [("x", int)]), 1)),
        (TypeError, "must be an array or a number", lambda: fp.searchsorted(a[0], "x")),
        (ZeroDivisionError, "`step` is 0", lambda: fp.arange(0, 1, 0)),
        (ValueError, "no finite size", lambda: fp.arange(np.nan)),
        (TypeError, "real numbers", lambda: fp.arange("3")),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert fp.argmax(a, 0).shape == (0,)


def test_few_unique_values_come_from_a_short_array(each_kind_of_code, monkeypatch):
    monkeypatch.setattr(selecting, "_MOST_WASTED_BYTES", 9000)
    for distinct in [3, 1024, 1025] * 2:  # the later calls are replays
        host = (np.arange(9000) * 7919 % distinct).astype(np.int16)
        values, counts = fp.unique(fp.asarray(host), return_counts=True)
        for found, expected in zip(
            (values, counts), np.unique(host, return_counts=True), strict=True
        ):
            assert_same_bits(found, expected)
            assert found._memory.owner.size <= 9000
        assert_same_bits(fp.unique(fp.asarray(host)), np.arange(distinct, dtype=np.int16))
