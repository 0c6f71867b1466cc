"""`fp.sort`, `fp.argsort` and `fp.unique`, against NumPy and `sorted`."""

import dataclasses
import itertools
import operator
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import in_ci
from views import (
    EVERY_DTYPE,
    assert_same_bits,
    comparable,
    keys,
    layouts,
    offsets,
    quick,
    room,
    stable_order,
)

import fencepost as fp
from fencepost.algorithms.sorting import radix, with_numpy

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.compiles_once]
EDGES = [32, 256, 512, 2048, 4096, 8192]
SIZES = [0, 1, 2, *(edge + k for edge in EDGES for k in (-1, 0, 1))]


def sizes_for(device):
    """The CPU's tiles are too large for its imitation of a GPU to be quick."""
    is_imitation = fp.runtime.devices.get_device().target.vector_bytes and device == "cpu"
    return SIZES if is_imitation else [*SIZES, 65_535, 65_536, 65_537, 300_001]


@pytest.mark.parametrize("dtype", in_ci(EVERY_DTYPE, [np.float32]))
def test_numbers_are_sorted_stably_about_each_tiles_edge(device, dtype):
    kinds = itertools.cycle(["any", "few", "any", "sorted", "any"])
    for at, size in enumerate(sizes_for(device)):
        host, reverse = keys(size, dtype, next(kinds)), at % 2 == 1
        order, a = stable_order(host, reverse), fp.asarray(host)
        assert_same_bits(fp.argsort(a, reverse=reverse), order)
        assert_same_bits(fp.sort(a, reverse=reverse), host[order])
        assert_same_bits(a, host)


@pytest.mark.parametrize("dtype", in_ci([np.int8, np.int16, np.float32, np.int64], [np.int16]))
def test_any_bytes_may_be_the_same_in_all_keys(dtype):
    """Such passes are skipped, which changes the arrays that the others read and write."""
    size = np.dtype(dtype).itemsize
    for mask in range(0, 2**size, 1 if size < 8 else 23):
        kept = np.uint8([255 * (mask >> byte & 1) for byte in range(size)])
        host = (keys(5000, np.uint64).view(np.uint8).reshape(-1, 8)[:, :size] & kept).view(dtype)[
            :, 0
        ]
        assert_same_bits(fp.sort(fp.asarray(host)), host[stable_order(host)])
        assert_same_bits(fp.argsort(fp.asarray(host)), stable_order(host))


@pytest.mark.parametrize("dtype", in_ci([np.float32, np.int64], []))
def test_large_tiles_and_wide_counts(monkeypatch, dtype):
    monkeypatch.setattr(radix, "_MIN_SIZE_FOR_LARGE_TILES", 0)
    monkeypatch.setattr(radix, "STATUS_BITS", 20)
    for size in (4 * 8192, 6 * 6144 + 1, 8 * 4608 - 1):
        host = keys(size, dtype)
        assert_same_bits(fp.sort(fp.asarray(host)), host[stable_order(host)])
        assert_same_bits(fp.argsort(fp.asarray(host)), stable_order(host))


def test_any_axis_of_any_view_also_into_itself():
    shapes = in_ci(every := [(7, 30), (3, 300), (2, 2100), (2, 3, 40), (0, 3)], every[::2])

    @quick(6)
    @given(st.data(), st.sampled_from(shapes), st.booleans())
    def check(data, shape, reverse):
        host, view = keys(room(shape), np.int16), data.draw(layouts(shape))
        axis = data.draw(st.sampled_from([-1, -1, 0, None]))
        flat, given = fp.asarray(host), view(host).ravel() if axis is None else view(host)
        order = stable_order(given, reverse, axis or 0)
        expected = np.take_along_axis(given, order, axis or 0)
        if data.draw(st.booleans()):
            assert_same_bits(fp.argsort(view(flat), axis=axis, reverse=reverse), order)
        else:
            out = data.draw(layouts(given.shape))
            fp.sort(view(flat), axis=axis, reverse=reverse, out=out(flat))
            out(host)[...] = expected
            assert_same_bits(flat, host)

    check()


class Person(NamedTuple):
    team: np.int8
    height: np.float32


def people(size):
    found = np.zeros(size, fp.dtype(Person))
    found["team"], found["height"] = (
        keys(size, np.int8, "few"),
        keys(size, np.float32, "few", 1) - 2,
    )
    return found


def tallest_first(person):
    return -person.height, person.team % 2 == 0


@pytest.mark.parametrize("size", in_ci([30, 1000, 5000], [1000]))
def test_keys_and_reverse_are_those_of_sorted(size):
    host = people(size)
    items = [Person(*each) for each in host.tolist()]
    for reverse in (False, True):
        found = fp.sort(fp.asarray(host), key=tallest_first, reverse=reverse).numpy()
        assert found.tolist() == sorted(items, key=tallest_first, reverse=reverse)
        assert found.dtype == host.dtype


@pytest.mark.parametrize("size", in_ci([30, 1000, 5000], [30]))
def test_records_are_ordered_by_their_fields(size):
    host = np.zeros(size, [("a", np.uint8), ("b", np.float32, 2), ("c", [("d", np.complex64)])])
    host["a"], host["c"]["d"] = keys(size, bool), keys(size, np.complex64)
    host["b"] = keys(2 * size, bool, seed=1).reshape(size, 2)
    order = np.lexsort([host["c"]["d"], *host["b"].T[::-1], host["a"]])
    assert_same_bits(fp.argsort(fp.asarray(host)), order)
    assert_same_bits(fp.sort(fp.asarray(host)), host[order])


@pytest.mark.parametrize("size", in_ci([0, 20, 1500, 5000], [5000]))
def test_each_segment_is_sorted_alone(size):
    @quick(4)
    @given(offsets(size), st.booleans())
    def check(bounds, reverse):
        host, order = keys(size, np.int16), np.arange(size)
        for start, stop in itertools.pairwise(bounds):
            order[start:stop] = start + stable_order(host[start:stop], reverse)
        given = {"segments": fp.asarray(bounds), "reverse": reverse}
        assert_same_bits(fp.argsort(fp.asarray(host), **given), order)
        assert_same_bits(fp.sort(fp.asarray(host), **given), host[order])

    check()


@pytest.mark.parametrize("dtype", in_ci(EVERY_DTYPE, [np.float32]))
@pytest.mark.parametrize("sizes", in_ci([(0, 1, 30), (1000, 4097, 17_000)], [(0, 1, 30)]))
def test_unique_gives_what_numpy_gives(dtype, sizes):
    for size, equal_nan in itertools.product(sizes, (True, False)):
        host = keys(2 * size, dtype).reshape(2, size)[:, : size // 2 + 1]
        a, flat = fp.asarray(host), host.ravel()
        order = stable_order(flat)
        _, _, inverse, counts = np.unique(comparable(host), True, True, True, equal_nan=equal_nan)
        index = order[np.cumsum(counts) - counts]  # of the first in order, among complex NaNs too
        assert_same_bits(fp.unique(a, equal_nan=equal_nan), flat[index])
        found = fp.unique(a, True, True, True, equal_nan=equal_nan)
        for actual, expected in zip(found, (flat[index], index, inverse, counts), strict=True):
            assert_same_bits(actual, expected)


def test_unique_records_and_their_counts():
    host = people(25)
    values, counts = fp.unique(fp.asarray(host), return_counts=True)
    assert_same_bits(values, np.unique(host))
    assert_same_bits(counts, np.unique(host, return_counts=True)[1])


def test_a_read_only_array_of_numpys_is_sorted():
    (host := keys(2100, np.int16)).flags.writeable = False
    assert_same_bits(fp.sort(host), np.sort(host))
    assert_same_bits(fp.argsort(host), stable_order(host))


@dataclasses.dataclass(order=True)
class Job:
    name: np.int8 = dataclasses.field(compare=False)
    priority: np.int8


class Backwards(NamedTuple):
    value: np.int8

    def __lt__(self, other):
        return self.value > other.value


def test_structs_are_ordered_as_by_sorted_or_refused():
    jobs = [Job(1, 9), Job(2, 1), Job(0, 5), Job(-1, 1)]
    for key in (None, operator.attrgetter("name"), operator.attrgetter("priority", "name.real")):
        found = fp.sort(fp.asarray(jobs), key=key).numpy().tolist()
        assert found == [*map(dataclasses.astuple, sorted(jobs, key=key))]
    items = [Backwards(1), Backwards(3), Backwards(2)]
    assert fp.argsort(fp.asarray(items), key=operator.itemgetter(0)).numpy().tolist() == [0, 2, 1]
    with pytest.raises(TypeError, match="`Backwards` has its own `__lt__`"):
        fp.sort(fp.asarray(items))


def test_bad_arguments():
    a = fp.zeros((2, 3))
    for error, message, call in [
        (TypeError, "pass `fp.asarray", lambda: fp.sort([2, 1])),
        (TypeError, "`key` must be a function", lambda: fp.sort(a, key=a)),
        (TypeError, "small array", lambda: fp.sort(a, key=lambda x: np.array([x, x]))),
        (TypeError, "must hold `int64`", lambda: fp.argsort(a, out=a)),
        (ValueError, "`out` has the shape", lambda: fp.sort(a, out=a.T)),
        (np.exceptions.AxisError, "out of bounds", lambda: fp.sort(a, axis=2)),
        (ValueError, "one axis", lambda: fp.sort(a, segments=fp.zeros(2, int))),
        (TypeError, "must hold integers", lambda: fp.sort(a[0], segments=fp.zeros(2))),
        (
            TypeError,
            "cannot compare",
            lambda: fp.argsort(fp.zeros(2, [("t", "M8[s]"), ("x", int)])),
        ),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize("rare", [0, 2000])
def test_numpy_sorts_few_values_in_pieces(monkeypatch, rare):
    monkeypatch.setattr(with_numpy, "core_count", lambda: 3)
    rng = np.random.default_rng(rare)
    host = rng.choice(np.float32([np.nan, -np.nan, 0.0, -0.0, 2.5, -np.inf]), 400_001)
    host[rng.integers(len(host), size=rare)] = rng.normal(size=rare)
    assert_same_bits(fp.sort(fp.asarray(host, device="cpu")), np.sort(host, kind="stable"))


@pytest.mark.parametrize("by_numpy", [False, True])
@pytest.mark.parametrize(("dtype", "values"), [(np.int16, 2**16), (np.uint16, 16)])
def test_both_sorts_of_short_integers_on_the_cpu(monkeypatch, by_numpy, dtype, values):
    monkeypatch.setattr(with_numpy, "_has_vectors_of_16_bits", lambda: by_numpy)
    monkeypatch.setattr(with_numpy, "core_count", lambda: 3)
    host = np.random.default_rng(0).integers(values, size=400_001 + by_numpy).astype(dtype)
    a, expected = fp.asarray(host, device="cpu"), np.sort(host, kind="stable")
    assert_same_bits(fp.sort(a), expected)
    assert_same_bits(fp.sort(a, reverse=True), expected[::-1])
