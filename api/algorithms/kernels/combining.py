"""Helpers that the kernels of reductions and scans share.

The operator is only applied to the totals of adjacent ranges, left one first. So it has to be
associative, but need not be commutative.
"""

import typing
from dataclasses import dataclass
from typing import Any

import numpy as np

from fencepost.frontend.library.primitives import as_element, in_bounds, note_result
from fencepost.language.compile_time import Const, static_range
from fencepost.language.memory import load_vector

VECTOR_BYTES = 16
_NUMBERS = (int, float, complex, np.generic)
_LOADS_IN_FLIGHT = 8
"""The number of elements that `fold` loads before it combines them."""


@dataclass(frozen=True)
class Combiner:
    """Wraps the user's operator, and converts each of its results to the accumulator's `dtype`."""

    op: Any
    dtype: Any

    def of(self, value: Any) -> Any:
        """Converts an element or a 0-d array to the accumulator's type."""
        return as_element(value[()] if isinstance(value, np.ndarray) else value, self.dtype)

    def __call__(self, a: Any, b: Any) -> Any:
        return as_element(self.op(a, b), self.dtype)

    def each(self, these: Any, those: Any) -> Any:
        """Combines two tuples pairwise, so that a warp can overlap the shuffles of their items."""
        return tuple([self(a, b) for a, b in zip(these, those, strict=True)])


def tree(combine: Combiner, values: Any) -> Any:
    """Returns the total of a sequence of fixed length, combined as a balanced tree."""
    if len(values) == 1:
        return combine.of(values[0])
    half = len(values) // 2
    return combine(tree(combine, values[:half]), tree(combine, values[half:]))


@in_bounds
def fold(combine: Combiner, line: Any, start: int, stop: int) -> Any:
    """Returns the total of `line[start:stop]`, which must not be empty, using one thread."""
    total, rest = combine.of(line[start]), start + 1
    for i in range(start, stop - _LOADS_IN_FLIGHT + 1, _LOADS_IN_FLIGHT):
        part = tree(combine, [line[i + k] for k in static_range(_LOADS_IN_FLIGHT)])
        total, rest = part if i == start else combine(total, part), i + _LOADS_IN_FLIGHT
    for i in range(rest, stop):
        total = combine(total, combine.of(line[i]))
    return total


@in_bounds
def neighbours(line: Any, i: int, width: Const[int], is_vector: Const[bool]) -> Any:
    """Loads `width` consecutive elements from index `i` on, as one vector if `is_vector`."""
    if is_vector:
        return load_vector(line, i, width)
    return tuple([line[i + k] for k in static_range(width)])


def _widened_total(op: Any, x: Any, init: Any, steps: int) -> Any:
    """Returns a value of the type that a total of any number of elements like `x` has."""
    total = op(x, x)
    if not isinstance(total, _NUMBERS):
        return total
    total = typing.cast(Any, total)
    if init is not None:
        total = op(init[()] if isinstance(init, np.ndarray) else init, total)
    for _ in range(steps):  # type inference widens a loop variable until it holds all its values
        total = op(total, total)
    return total


def type_of_total(op: Any, a: Any, init: Any, steps: int) -> None:
    """A probe kernel, which is compiled only to find the accumulator's type."""
    note_result(_widened_total, op, a[()], init, steps)
