"""What reductions and scans share. The operator only ever meets neighbouring runs, in order."""

import typing
from dataclasses import dataclass
from typing import Any

import numpy as np

from fencepost.frontend.library.primitives import as_element, in_bounds, note_result
from fencepost.language.compile_time import Const, static_range
from fencepost.language.memory import load_vector

VECTOR_BYTES = 16
_NUMBERS = (int, float, complex, np.generic)
_AT_ONCE = 8
"""Loads that one thread has under way as it walks."""


@dataclass(frozen=True)
class Combiner:
    """The user's operator, kept to one type."""

    op: Any
    dtype: Any

    def of(self, value: Any) -> Any:
        return as_element(value[()] if isinstance(value, np.ndarray) else value, self.dtype)

    def __call__(self, a: Any, b: Any) -> Any:
        return as_element(self.op(a, b), self.dtype)

    def each(self, these: Any, those: Any) -> Any:
        """Several at once, so that a warp has the shuffles for all of them under way together."""
        return tuple([self(a, b) for a, b in zip(these, those, strict=True)])


def tree(combine: Combiner, values: Any) -> Any:
    if len(values) == 1:
        return combine.of(values[0])
    half = len(values) // 2
    return combine(tree(combine, values[:half]), tree(combine, values[half:]))


@in_bounds
def fold(combine: Combiner, line: Any, start: int, stop: int) -> Any:
    """One thread combines at least one element."""
    total, rest = combine.of(line[start]), start + 1
    for i in range(start, stop - _AT_ONCE + 1, _AT_ONCE):
        part = tree(combine, [line[i + k] for k in static_range(_AT_ONCE)])
        total, rest = part if i == start else combine(total, part), i + _AT_ONCE
    for i in range(rest, stop):
        total = combine(total, combine.of(line[i]))
    return total


@in_bounds
def neighbours(line: Any, i: int, width: Const[int], is_vector: Const[bool]) -> Any:
    if is_vector:
        return load_vector(line, i, width)
    return tuple([line[i + k] for k in static_range(width)])


def _settled(op: Any, x: Any, init: Any, steps: int) -> Any:
    total = op(x, x)
    if not isinstance(total, _NUMBERS):
        return total
    total = typing.cast(Any, total)
    if init is not None:
        total = op(init[()] if isinstance(init, np.ndarray) else init, total)
    for _ in range(steps):  # the type of a loop's variable is one that holds all its values
        total = op(total, total)
    return total


def type_of_total(op: Any, a: Any, init: Any, steps: int) -> None:
    note_result(_settled, op, a[()], init, steps)
