"""Checks the arrays that a user passes, and copies those that an output would overwrite."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fencepost.algorithms.calls.work import Work
from fencepost.core.types.arrays import ArrayInfo, Described, describe
from fencepost.core.types.dtypes import UnsupportedDtypeError
from fencepost.core.types.value_types import ArrayType, ElementType, ScalarType
from fencepost.runtime.arrays.strides import broadcast_strides, may_overlap, overlaps_itself


def array_in(name: str, value: Any) -> ArrayInfo | None:
    """Describes the argument called `name`. Returns None for a non-array, such as a number."""
    try:
        found = describe(value)
    except UnsupportedDtypeError as error:
        raise TypeError(f"`{name}` cannot be passed to the device: {error}") from None
    if found is None and isinstance(value, list | range | np.ndarray):
        help = "a.filled(...)" if hasattr(value, "mask") else "fp.asarray(...)"  # pyright: ignore
        raise TypeError(f"`{name}` is a `{type(value).__name__}`: pass `{help}`")  # pyright: ignore
    return found


def require_array(name: str, value: Any) -> ArrayInfo:
    if (found := array_in(name, value)) is None:
        raise TypeError(f"`{name}` must be an array, not a `{type(value).__name__}`")
    return found


def require_output(name: str, value: Any) -> ArrayInfo:
    found = require_array(name, value)
    if found.type.readonly:
        raise ValueError(f"`{name}` is read-only")
    if found.size and overlaps_itself(found):
        raise ValueError(f"some elements of `{name}` share their memory, as a broadcast's do")
    return found


def require_indices(name: str, value: Any) -> ArrayInfo:
    """Describes an argument that has to be a 1-d array of integers."""
    element = (found := require_array(name, value)).type.element
    if not (isinstance(element, ScalarType) and element.is_integer):
        raise TypeError(f"`{name}` must hold integers, not `{element.name}`")
    if len(found.shape) != 1:
        raise ValueError(f"`{name}` must have one axis, and has the shape {found.shape}")
    return found


def output_in(work: Work, position: int, shape: tuple[int, ...]) -> ArrayInfo | None:
    """Returns the operand `out`, if one is given, which has to have this shape."""
    if work.values[position] is None:
        return None
    if (found := require_output("out", work.values[position])).shape != shape:
        raise ValueError(f"`out` has the shape {found.shape}, and the result {shape}")
    return work.operand(position, found, is_written=True)


def offsets_in(work: Work, position: int, shape: tuple[int, ...]) -> ArrayInfo | None:
    """Returns the operand `segments`, if one is given, for an array of this shape."""
    if work.values[position] is None:
        return None
    if not (found := require_indices("segments", work.values[position])).size:
        raise ValueError("`segments` is empty, and n segments have n + 1 offsets")
    if len(shape) != 1:
        raise ValueError(f"`segments` divides an array of one axis, and `a` has the shape {shape}")
    return work.operand(position, found)


def one_axis(axis: Any) -> int | None:
    """Converts the argument `axis`."""
    if isinstance(axis, tuple | list):
        raise TypeError("`axis` is one axis or None: for several, take one after another")
    return None if axis is None else operator.index(axis)


def require_callable(name: str, value: Any, *, comes_first: bool = True) -> None:
    if not callable(value):
        where = ", which comes first," if comes_first else ""
        raise TypeError(f"`{name}`{where} must be a function, not {_kind_of(value)}")


def _kind_of(value: Any) -> str:
    return "an array" if hasattr(value, "shape") and value.shape else repr(value)[:80]


@functools.lru_cache(maxsize=256)
def stand_in(element: ElementType, device: str) -> Described:
    """Returns a 0-d array with no memory, for a probe kernel, which is compiled and never run."""
    return Described(ArrayInfo(ArrayType(element, (), None, 1, True), device, (0,)))


def copy_if_aliased(
    work: Work, outs: Sequence[ArrayInfo], array: ArrayInfo, *, in_place: bool
) -> ArrayInfo:
    """Returns an operand, or a copy of it if writing to `outs` could change it before it is read.

    With `in_place`, the kernel reads each element before it writes the one at the same index.
    """
    for out in outs:
        if may_overlap(out, array) and not (in_place and _is_same(out, array)):
            return work.copy_of(array)
    return array


def _is_same(out: ArrayInfo, array: ArrayInfo) -> bool:
    """Whether each element of `out` lies exactly on the element of `array` with the same index."""
    strides = zip(out.shape, out.strides, broadcast_strides(array, out.shape), strict=True)
    is_alike = (out.address, out.type.element.size) == (array.address, array.type.element.size)
    return is_alike and all(n == 1 or a == b for n, a, b in strides)


def axis_in(axis: int | None, shape: tuple[int, ...]) -> int | None:
    """Returns a non-negative axis, or None for all. As in NumPy, a 0-d array may be given one."""
    found = None if axis is None else normalize_axis_index(axis, len(shape) or 1)
    return found if shape else None
