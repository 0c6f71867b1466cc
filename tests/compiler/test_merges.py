"""Where control flow merges a Python number with a NumPy type, any loss of value is reported."""

import numpy as np
import pytest
from support import on_device

import fencepost as fp

U8, F16, F32 = np.uint8([200]), np.float16([-1]), np.float32([2])


def remarks(function, *arguments):
    kernel = fp.kernel(lambda *given: print(function(*given)))
    return [remark.code for remark in kernel.compile(*arguments, target="cpu").remarks]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda a, n: min(np.uint8(200), n - 1), "np.uint8(200)"),
        (lambda a, n: max(-n, a[0], -2 * n), "np.uint8(200)"),
        (lambda a, n: (n, a[0], -n)[n - 999], "np.uint8(200)"),
        (lambda a, n: min((a[0], 1), (n, 2))[0], "np.uint8(200)"),
        (lambda a, n: min(a[0], n // 10), "np.uint8(100)"),
    ],
)
def test_only_the_int_that_is_chosen_has_to_fit(device, function, expected):
    assert on_device(function, U8, 1000) == expected


def test_a_chosen_int_that_does_not_fit_raises(device):
    with pytest.raises(OverflowError, match="1000 out of bounds for uint8"):
        on_device(lambda a, n: max(a[0], n), U8, 1000)


@pytest.mark.parametrize(
    ("function", "array", "said"),
    [
        (lambda a: 1 / max(a[0], 1e-9), F16, "`1e-09` becomes the `float16` 0.0"),
        (lambda a: max(a[0], 1e-7), F16, "`1e-07` becomes the `float16` 1.19"),
        (lambda a: a[0] if a[0] else 1e6, F16, "`1000000.0` becomes the `float16` inf"),
        (lambda a: a[0] or 20000001, F32, "`20000001` becomes the `float32` 20000000"),
        (lambda a: (a[0], 1e300)[int(a[0])], F32, "becomes the `float32` inf"),
    ],
)
def test_a_lost_constant_warns(function, array, said):
    with pytest.warns(RuntimeWarning, match=said):
        assert "R0105" in remarks(function, array)


@pytest.mark.parametrize(
    "function",
    [
        lambda u, f, i: min(100, u[0]) * 4,
        lambda u, f, i: f[0] if u[0] else i,
        lambda u, f, i: f[0] if u[0] else float(i),
        lambda u, f, i: max(np.int32(u[0]), i),
        lambda u, f, i: max(np.int32(u[0]), 100_000) * 100_000,
        lambda u, f, i: max(np.float16(f[0]), 0.1),
    ],
)
def test_a_number_that_may_be_lost_gets_a_remark(function):
    assert "R0106" in remarks(function, U8, F32, 20000001)


def test_ordinary_merges_get_neither():
    def ordinary(f, h, n):
        floats = max(f[0], 0.1), max(h[0], h[0]), f[0] if n else np.inf, max(f[0], 0), sum(f)
        return floats, max(np.int32(n), 0), max(np.int64(n), n), max(np.float64(n), n)

    assert not {"R0105", "R0106"} & {*remarks(ordinary, F32, F16, 3)}
