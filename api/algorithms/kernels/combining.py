"""Helpers that the kernels of reductions and scans share.

The operator is only applied to the totals of adjacent ranges, left one first. So it has to be
associative, but need not be commutative.
"""

import typing
from dataclasses import dataclass
from typing import Any

import numpy as np

from fencepost.algorithms.kernels.sources import Reading, element, neighbours
from fencepost.frontend.library.primitives import (
    as_element,
    every_lane,
    in_bounds,
    note_result,
    take,
)
from fencepost.language import warp
from fencepost.language.compile_time import Const, static_range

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

    def after(self, init: Any, total: Any) -> Any:
        """Returns `total`, with `init` combined in front of it if there is one."""
        return total if init is None else self(self.of(init), total)


def tree(combine: Combiner, values: Any) -> Any:
    """Returns the total of a sequence of fixed length, combined as a balanced tree."""
    if len(values) == 1:
        return combine.of(values[0])
    half = len(values) // 2
    return combine(tree(combine, values[:half]), tree(combine, values[half:]))


def fold(combine: Combiner, line: Any, start: int, stop: int) -> Any:
    """Returns the total of `line[start:stop]`, which must not be empty, using one thread."""
    total, rest = combine.of(element(line, start)), start + 1
    for i in range(start, stop - _LOADS_IN_FLIGHT + 1, _LOADS_IN_FLIGHT):
        part = tree(combine, [element(line, i + k) for k in static_range(_LOADS_IN_FLIGHT)])
        total, rest = part if i == start else combine(total, part), i + _LOADS_IN_FLIGHT
    for i in range(rest, stop):
        total = combine(total, combine.of(element(line, i)))
    return total


@in_bounds
def _fold_chunk(
    combine: Combiner, line: Any, start: int, count: Any, reading: Const[Reading]
) -> Any:
    """Returns the total of the first `count` vectors of a chunk. Later lanes repeat the last."""
    (width, depth), lane, size = reading[:2], np.int32(warp.lane), warp.size
    numbers = [min(row * size + lane, count - 1) for row in static_range(depth)]
    rows = [neighbours(line, start + int(n) * width, reading) for n in numbers]
    totals = tuple([tree(combine, row) for row in rows])
    ahead = [min(count - row * size, size) - lane for row in static_range(depth)]
    for step in static_range(size.bit_length() - 1):
        others = take(every_lane(), totals, warp.lane + (1 << step))
        parts = list(zip(ahead, totals, others, strict=True))
        totals = tuple([combine(a, b) if n > 1 << step else a for n, a, b in parts])
    totals = take(every_lane(), totals, 0)
    total = totals[0]
    for row in static_range(1, depth):
        if row * size < count:
            total = combine(total, totals[row])
    return total


@in_bounds
def fold_together(
    combine: Combiner, line: Any, start: int, stop: int, reading: Const[Reading]
) -> Any:
    """Returns the total of `line[start:stop]`, which must not be empty, using a whole warp.

    Vectors start at multiples of their width. The few elements before the first one and after the
    last are loaded first, by the lower and the upper half of the warp. The range is short enough
    for 32 bits.
    """
    (width, depth), half, size = reading[:2], warp.size // 2, np.int32(stop - start)
    head = min(size, np.int32(-start & width - 1))
    count, tail = size - head >> width.bit_length() - 1, size - head & width - 1
    own = np.int32(warp.lane) if warp.lane < half else size - tail + np.int32(warp.lane - half)
    total = edge = combine.of(element(line, start + int(min(own, size - 1))))
    done, start = np.int32(0), start + int(head)
    while done < count:
        part = _fold_chunk(combine, line, start + int(done) * width, count - done, reading)
        total, done = combine(total, part) if done else part, done + warp.size * depth
    done = np.int32(0)
    while done < tail:
        x = take(every_lane(), edge, half + int(done))
        total, done = combine(total, x) if count or done else x, done + 1
    while head:
        head -= 1
        x = take(every_lane(), edge, int(head))
        total = combine(x, total) if head + 1 < size else x
    return total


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


def opaque_copy(value: Any) -> Any:
    """Returns an equal value that the compiler cannot relate to this one. The whole warp calls it.

    The result stays in a register, and what was derived from the argument need not.
    """
    return take(every_lane(), value, warp.lane)
