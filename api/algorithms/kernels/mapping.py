"""The kernels that compute each element by itself: those of `fp.map` and `fp.arange`."""

from typing import Any

import numpy as np

from fencepost.algorithms.kernels.sources import value_at
from fencepost.frontend.library.primitives import note_result
from fencepost.language import threads


def _store(out: Any, index: Any, value: Any) -> None:
    """Stores a result in `out`, or each item of a tuple in the matching array of `out`."""
    if type(out) is tuple:
        for array, item in zip(out, value, strict=True):  # pyright: ignore
            _store(array, index, item)
    else:
        out[index] = value


def itself(element: Any) -> Any:
    return element


def map_elements(f: Any, args: Any, out: Any) -> None:
    index = threads.index()
    _store(out, index, f(*[value_at(given, index) for given in args]))


def type_of_map(f: Any, args: Any) -> None:
    """A probe kernel, which is compiled only to find the type that `f` returns."""
    note_result(f, *[value_at(given, ()) for given in args])


def clear(out: Any) -> None:
    out[threads.index()] = 0


def count_up(first: Any, second: Any, out: Any) -> None:
    """Fills `out` as `np.arange` does: the step is the distance between its first two elements."""
    i = threads.index()[0]
    if out.dtype.kind == "c":
        step = second - first
        value = first + complex(step.real * i, step.imag * i)
    else:
        value = first + (second - first) * np.int64(i).astype(first.dtype)
    out[i] = first if i == 0 else second if i == 1 else value
