"""Arrays of any rank and stride, as arguments and as views made in the kernel."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices
from support import (
    FLOATS,
    INTEGERS,
    agrees,
    assert_same,
    on_device,
    same_as_python,
    tries_every_case,
)

import fencepost as fp

pytestmark = pytest.mark.usefixtures("device")


@fp.kernel
def copy(target, source):
    for i in range(len(source)):
        target[i] = source[i]


@pytest.mark.parametrize("dtype", [np.bool_, *INTEGERS, *FLOATS, fp.bfloat16, np.complex64])
def test_every_dtype_is_an_element_and_an_argument(dtype):
    def mix(a, x):
        a[0], a[2] = a[1], x

    agrees(mix, np.array([0, 1, 0]).astype(dtype), np.array([77]).astype(dtype)[0])


def test_reversed_slices():
    numbers, out = fp.asarray(np.arange(10)), fp.zeros(3, np.int64)
    copy[1, 1](out, numbers[8:1:-3])
    assert out.numpy().tolist() == numbers[8:1:-3].numpy().tolist() == [8, 5, 2]
    assert on_device(lambda a: [int(a[8:1:-3][i]) for i in range(3)], np.arange(10)) == "[8, 5, 2]"


def test_stores_through_a_view_leave_the_gaps_alone():
    @fp.kernel
    def mark(a, m):
        a[fp.thread_idx.y, fp.thread_idx.x] = 7
        m[:, 2][fp.thread_idx.y] = 9

    base, matrix = fp.zeros((6, 8), np.int16), fp.zeros((3, 4), np.int16)
    mark[1, (4, 3)](base[::2, 1::2], matrix)
    expected = np.zeros((6, 8), np.int16)
    expected[::2, 1::2] = 7
    assert_same(base.numpy(), expected)
    assert matrix.numpy().tolist() == [[0, 0, 9, 0]] * 3


def test_numpy_views_are_arguments_on_the_cpu(monkeypatch):
    monkeypatch.setenv("FENCEPOST_DEVICE", "cpu")

    @fp.kernel
    def add(out, a, b):
        for i in range(out.shape[0]):
            for j in range(out.shape[1]):
                out[i, j] = a[i, j] + b[i, j]

    base, a = np.zeros((6, 9)), np.asfortranarray(np.arange(12.0).reshape(3, 4))
    b = np.broadcast_to(np.arange(4)[::-1], (3, 4))
    add[1, 1](base[::-2, 1::2], a, b)
    assert_same(base[::-2, 1::2], a + b)
    assert base.sum() == (a + b).sum()


def _checksum(view):
    if view.ndim == 0:
        return int(view[()])
    total = len(view)
    for i in range(len(view)):
        total = (total * 31 + _checksum(view[i, ...])) % 1_000_003
    return total


def test_any_basic_index_selects_what_numpy_selects():
    cube = np.arange(4 * 5 * 3, dtype=np.int32).reshape(4, 5, 3)

    @settings(
        max_examples=25 if tries_every_case() else 10,
        derandomize=True,
        deadline=None,
        database=None,
    )
    @given(basic_indices(cube.shape, allow_newaxis=True, allow_ellipsis=False))
    def check(index):
        index = (*index, ...) if isinstance(index, tuple) else (index, ...)
        same_as_python(lambda a, index: (a[index].shape, _checksum(a[index])), cube, index)
        assert_same(fp.asarray(cube)[index].numpy(), cube[index])

    check()


def test_slices_with_run_time_bounds():
    bound = st.integers(-9, 9) | st.sampled_from([-(2**63), 2**63 - 1])

    def take(a, start, stop, step):
        return _checksum(a[start:stop:step]), _checksum(a[start::step]), _checksum(a[:stop:step])

    @settings(
        max_examples=300 if tries_every_case() else 100,
        derandomize=True,
        deadline=None,
        database=None,
    )
    @given(bound, bound, st.integers(-8, 8).filter(bool))
    def check(start, stop, step):
        same_as_python(take, np.arange(7), start, stop, step)

    check()
    with pytest.raises(ValueError, match="slice step cannot be zero"):
        on_device(take, np.arange(7), 0, 5, 0)


def test_zero_dimensional_and_empty_arrays():
    def touch(z, empty, flat):
        z[()] += len(empty) + flat.shape[0] + flat.size + 1
        for row in flat:
            for x in row:
                z[()] = x

    agrees(touch, np.array(5.0), np.zeros(0), np.zeros((4, 0)))


def test_negative_and_narrow_indices():
    three = np.array([10, 20, 30])
    same_as_python(lambda v, i: (v[-1], v[i], v[np.int8(i)]), three, -3)
    same_as_python(lambda v, i: v[i], np.arange(300), np.uint8(255))
    for index in (-4, 3, np.uint64(2**64 - 1), np.int8(-128), -(2**63)):
        with pytest.raises(IndexError, match=f"index {index} is out of bounds .* with size 3"):
            on_device(lambda v, i: v[i], three, index)


def test_negative_indices_still_wrap_without_checks():
    def last(a, i):
        a[0] = a[i]

    agrees(last, np.arange(5), -2, checked=False)


def test_offsets_are_64_bits():
    @fp.kernel
    def poke(a, i):
        a[i] = 42

    large = fp.empty(2**29 + 8, np.int64)
    poke[1, 1](large, np.int32(2**29 + 3))
    assert large[2**29 + 3].item() == 42


def test_one_array_as_two_arguments():
    @fp.kernel
    def alias(a, b, out):
        before = b[0]
        a[0] = 5
        out[0], out[1] = before, b[0]

    a, out = fp.zeros(1, np.int32), fp.zeros(2, np.int32)
    alias[1, 1](a, a, out)
    assert out.numpy().tolist() == [0, 5]


def test_array_attributes():
    def describe(m):
        row = m.T[1]
        return m.shape, m.ndim, m.size, m.strides, m.itemsize, m.nbytes, len(row), row[2], m.dtype

    same_as_python(describe, np.arange(12, dtype=np.int16).reshape(3, 4))


def test_assignment_to_slices():
    def paint(m, z):
        m[1:, ::2] = 7
        m[0] = (1, 2.5, 3, 4)
        m[:, 3].fill(-1)
        z.imag[0] = z.real[1]

    agrees(paint, np.zeros((3, 4)), np.array([1 + 2j, 3 + 4j], np.complex64))


def test_a_variable_can_hold_either_of_two_arrays():
    def pick(a, m, first):
        chosen = a if first else m[:, 1]
        return chosen[1], len(chosen)

    for first in (True, False):
        same_as_python(pick, np.arange(5), np.arange(12).reshape(3, 4), first)


PACKED = np.dtype([("tag", "u1"), ("w", "f8")])
NESTED = np.dtype(
    [("id", "i2"), ("at", [("x", "f4"), ("y", "f4")]), ("v", "i4", (2, 2))], align=True
)


def test_packed_records_and_their_field_views():
    def scale(r):
        for i in range(len(r)):
            r[i]["w"] *= r[i]["tag"]
            r["w"][i] += 0.5

    records = np.array([(1, 1.5), (2, -2.25), (3, 1e300)], PACKED)
    agrees(scale, records)
    out = fp.zeros(3)
    copy[1, 1](out, fp.asarray(records)["w"])
    assert_same(out.numpy(), records["w"])


def test_a_record_is_a_reference():
    def edit(r):
        first = r[0]
        r[0]["id"] = 9
        first["at"]["y"] = first["id"]
        first["v"][1, 0] = 4
        r[1] = first
        r[2] = (3, (0.5, 1.5), ((1, 2), (3, 4)))
        r[2][0] += 1

    host = np.zeros(3, NESTED)
    moved = fp.asarray(host)
    fp.kernel(edit)[1, 1](moved)
    edit(host)
    assert (moved.numpy() == host).all()
    assert host[1]["at"]["y"] == 9
