"""Random views of a buffer, taken alike on the host and on the device."""

import math

import numpy as np
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from support import FLOATS, INTEGERS

import fencepost as fp


def quick(examples):
    """Seeded, and with more examples on a machine that has a GPU."""
    return settings(
        max_examples=examples * (3 if len(fp.devices()) > 1 else 1),
        deadline=None,
        derandomize=True,
        database=None,
        phases=[Phase.explicit, Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


def shapes(most=4000, ranks=(0, 3)):
    extents = st.sampled_from([1, 2, 3, 4, 5, 8, 12, 33, 64, 129, 300, 1024, 1100, 0])
    lists = st.lists(extents, min_size=ranks[0], max_size=ranks[1])
    return lists.map(tuple).filter(lambda shape: math.prod(shape) <= most)


@st.composite
def layouts(draw, shape):
    """A function from a flat buffer, of `room(shape)` elements, to a view of that shape."""
    is_plain = draw(st.booleans())
    order = list(range(len(shape))) if is_plain else draw(st.permutations(range(len(shape))))
    steps = [1 if is_plain else draw(st.sampled_from([1, 1, 2, -1])) for _ in shape]
    offset = draw(st.sampled_from([0, 0, 1, 4, 16]))

    def take(flat):
        stored = [shape[axis] * abs(steps[axis]) for axis in order]
        view = flat[offset : offset + math.prod(stored)].reshape(stored)
        view = view[(*(slice(None, None, steps[axis]) for axis in order), ...)]
        return transposed(view, np.argsort(order))

    return take


def transposed(array, axes):
    if isinstance(array, np.ndarray):
        return array.transpose(axes)
    return array._derive(lambda layout: layout.transpose(axes))


def room(shape):
    return math.prod(n or 1 for n in shape) * 2 ** len(shape) + 16


def numbers(size, dtype, seed=0):
    """Small whole numbers, so that every grouping of a sum is exact."""
    values = np.random.default_rng(seed).integers(0, 2 if dtype is np.bool_ else 8, size)
    return (values + 1j * values[::-1] if np.dtype(dtype).kind == "c" else values).astype(dtype)


def keys(size, dtype, kind="any", seed=0):
    """Numbers with duplicates, the extremes, both zeros and NaNs of either sign and any payload.

    Keys of the kind "few" differ in a few bytes only, and "sorted" ones are in order.
    """
    rng, dtype = np.random.default_rng([seed, size]), np.dtype(dtype)
    if dtype.kind == "c":
        parts = rng.choice([0.0, -0.0, 1, -2.5, np.inf, np.nan], (size, 2))
        found = parts.view(complex)[:, 0].astype(dtype)
    elif dtype.kind == "b" or kind == "few":
        found = rng.integers(0, 2 if dtype.kind == "b" else 5, size).astype(dtype)
    else:
        found = rng.integers(0, 256, size * dtype.itemsize, np.uint8).view(dtype)
        if dtype.kind in "iu":
            special = np.array([0, 1, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
        else:
            special = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan]).astype(dtype)
        if dtype == fp.bfloat16:  # x86 moves these as float32, which makes a NaN quiet
            with np.errstate(invalid="ignore"):
                found = comparable(found).astype(dtype)
        found = np.where(rng.random(size) < 0.3, rng.choice(special, size), found)
    return found[stable_order(found)] if kind == "sorted" else found


def comparable(a):
    """NumPy orders NaN wrongly among the floats of ml_dtypes, so those become float32."""
    with np.errstate(invalid="ignore"):
        is_foreign = a.dtype.name.startswith(("bfloat", "float8"))
        return a.astype(np.float32) if is_foreign else a


def stable_order(a, reverse=False, axis=-1):
    if not reverse:
        return np.argsort(comparable(a), axis, kind="stable")
    return a.shape[axis] - 1 - np.flip(stable_order(np.flip(a, axis), axis=axis), axis)


def assert_same_bits(actual, expected):
    actual, expected = actual.numpy(), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if actual.dtype.names:
        assert repr(actual.tolist()) == repr(expected.tolist())
    else:
        np.testing.assert_array_equal(
            *(x.copy().reshape(-1).view(np.uint8) for x in (actual, expected))
        )


@st.composite
def offsets(draw, size):
    """Segments of very uneven length, with empty ones, which need not cover the array."""
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    count = min(draw(st.sampled_from([1, 3, 40, 700])), size + 2)
    cuts = np.sort((rng.random(count) ** draw(st.sampled_from([1, 6])) * (size + 1)).astype(int))
    return np.r_[0, cuts, size] if draw(st.booleans()) else cuts


EVERY_DTYPE = [
    *(np.bool_, *INTEGERS, *FLOATS, fp.bfloat16, fp.float8_e4m3fn, fp.float8_e5m2),
    *(np.complex64, np.complex128),
]
