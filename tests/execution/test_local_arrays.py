"""Each call of `fp.local` or `fp.shared` gives a new array, however long the last one is kept."""

import numpy as np
import pytest
from support import on_device, refused

import fencepost as fp

pytestmark = pytest.mark.usefixtures("device")


def filled(make, *values):
    new = make(3, np.int64)
    new[:] = values
    return new


def rotated(make, v):
    new = make(3, np.int64)
    for k in range(3):
        new[k] = v[(k + 1) % 3]
    return new


def summed(make, u, v):
    new = make(3, np.int64)
    for k in range(3):
        new[k] = u[2 - k] + 2 * v[k - 1]
    return new


def returned(make, n):
    v = filled(make, 1, 2, 3)
    for _ in range(n):
        v = rotated(make, v)
    return v[0], v[1], v[2]


def swapped(make, n):
    u, v = filled(make, 1, 2, 3), filled(make, 5, 7, 11)
    while (n := n - 1) >= 0:
        u, v = v, summed(make, u, v)
    return u[0], u[2], v[0], v[2]


def kept_from_one_step(make, n):
    kept = v = filled(make, 1, 2, 3)
    for i in range(n + 3):
        v = summed(make, v, v)
        if i == 1:
            kept = v[::-1]
    return kept[0], kept[1], v[0]


def kept_by_an_outer_loop(make, n):
    v = filled(make, 1, 2, 3)
    for _ in range(n):
        before = v[1:]
        for _ in range(n):
            v = rotated(make, v)
        v[0] += before[0]
    return v[0], v[1], v[2]


def aliased(make, n):
    u = v = filled(make, 1, 2, 3)
    for _ in range(n):
        u[0] += 10
        u = v = rotated(make, v)
    return u[0], v[1], v[2]


@pytest.mark.parametrize("make", [fp.local, fp.shared])
@pytest.mark.parametrize(
    "function", [returned, swapped, kept_from_one_step, kept_by_an_outer_loop, aliased]
)
def test_arrays_that_a_loop_carries_are_pythons(function, make):
    for n in (0, 1, 3, 4):
        assert on_device(function, make, n) == repr(function(np.empty, n))


def test_an_array_that_is_no_longer_used_gives_its_memory_to_the_next():
    def reuses(n):
        last = fp.shared(1, np.int64)
        for i in range(n):
            if i % 2 == 0:
                last = fp.shared(4000, np.int64)  # two would pass the limit
                last[0] = 7 if i == 0 else last[0] + 1
        return last[0]

    assert on_device(reuses, 6) == "np.int64(9)"


def test_the_copies_count_towards_the_limit():
    def keeps(a):
        old = fp.local(1, np.int64)
        for _ in range(len(a)):
            new = fp.local(30_000, np.int64)
            new[0] = old[0]
            old = new
        a[0] = old[0]

    assert "480,016 bytes" in refused(keeps, np.zeros(3), code="E0405").message


def test_a_returned_array_is_refused_if_its_helper_is_not_inlined():
    kernel = fp.kernel(pipeline=fp.Pipeline.default().without("inline"))
    refused(kernel(lambda n: print(returned(fp.local, n))), 3, code="E0503")
