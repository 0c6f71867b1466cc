"""Random views of a buffer, taken alike on the host and on the device."""

import math

import numpy as np
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from support import is_quick


def quick(examples):
    """Seeded, and with more examples unless the run is a quick one."""
    return settings(
        max_examples=examples * (1 if is_quick() else 3),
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
