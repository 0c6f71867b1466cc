"""Reads the elements of a *source*: an array, or a `Transformed` view of several."""

from typing import Any, NamedTuple

import numpy as np

from fencepost.frontend.library.primitives import in_bounds
from fencepost.language.compile_time import Const, static_range
from fencepost.language.memory import load_vector
from fencepost.language.threads import block_idx


class Transformed(NamedTuple):
    """The results of `f` on the elements of arrays of one shape, computed where they are read."""

    f: Any
    args: tuple[Any, ...]
    """One that is not an array is passed whole."""

    def call(self, values: Any) -> Any:
        """Calls `f`, with the bounds checks that an `in_bounds` caller would drop."""
        return self.f(*values)


def _arrays_of(source: Any) -> list[Any]:
    parts: Any = source.args if isinstance(source, Transformed) else (source,)
    return [each for each in parts if isinstance(each, np.ndarray)]  # pyright: ignore


def shape_of(source: Any) -> Any:
    return _arrays_of(source)[0].shape


@in_bounds
def value_at(given: Any, index: Any) -> Any:
    """Returns an array's element at `index`. Any other argument is returned unchanged."""
    return given[index] if isinstance(given, np.ndarray) else given  # pyright: ignore[reportUnknownVariableType]


def line_of(source: Any, where: Any) -> Any:
    """Returns the 1-d source along the last axis, at the index `where` of the other axes."""
    if isinstance(source, Transformed):
        return Transformed(source.f, tuple([value_at(each, where) for each in source.args]))
    return value_at(source, where)


def element(line: Any, i: int) -> Any:
    if isinstance(line, Transformed):
        return line.call([value_at(each, i) for each in line.args])
    return value_at(line, i)


class Reading(NamedTuple):
    """How a warp reads a *chunk* of a source.

    Each lane loads `width` consecutive elements of each array, `depth` times, before it uses any.
    """

    width: int
    depth: int
    vectors: tuple[bool, ...]
    """For each array, or argument, whether one vector access can load those elements."""


ONE_BY_ONE = Reading(1, 4, (False,))
"""Reads one array without vectors."""


@in_bounds
def _run(given: Any, i: int, width: Const[int], is_vector: Const[bool]) -> Any:
    if is_vector:
        return load_vector(given, i, width)
    return tuple([value_at(given, i + k) for k in static_range(width)])


def neighbours(line: Any, i: int, reading: Const[Reading]) -> Any:
    """Returns `reading.width` consecutive elements from index `i` on."""
    width, _, vectors = reading
    if not isinstance(line, Transformed):
        return _run(line, i, width, vectors[0])
    runs = [_run(each, i, width, can) for each, can in zip(line.args, vectors, strict=True)]
    return tuple([line.call(values) for values in zip(*runs, strict=True)])


@in_bounds
def place_of_block(shape: Any) -> tuple[int, Any]:
    """Returns which part of which line this block takes, if the lines lie along the last axis.

    The first blocks take part 0 of every line, in C order, the next ones part 1, and so on.
    """
    number, where = np.uint32(block_idx.x), ()  # a GPU is slow to divide in 64 bits
    for extent in shape[-2::-1]:
        where, number = (number % extent, *where), number // extent
    return int(number), where
