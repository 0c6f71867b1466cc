"""Checks the arrays that a user passes, and makes the views and copies that our kernels take."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fencepost.core.host.guards import refuse_mixed_devices
from fencepost.core.types.arrays import CPU, ArrayInfo, Described, describe, info_of
from fencepost.core.types.dtypes import UnsupportedDtypeError
from fencepost.core.types.value_types import ArrayType, ElementType, ScalarType
from fencepost.runtime.arrays.array import Array, borrow, duplicate
from fencepost.runtime.arrays.strides import broadcast_strides, may_overlap, overlaps_itself
from fencepost.runtime.device import Device
from fencepost.runtime.devices import get_device, warn_if_gpu_is_unused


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


def require_callable(name: str, value: Any) -> None:
    if not callable(value):
        raise TypeError(f"`{name}`, which comes first, must be a function, not {_kind_of(value)}")


def _kind_of(value: Any) -> str:
    return "an array" if hasattr(value, "shape") and value.shape else repr(value)[:80]


def device_of(arrays: Mapping[str, ArrayInfo], given: Sequence[Any]) -> Device:
    """Returns the device that holds the arrays, or the default one if there are none.

    `given` are the user's own arguments, which decide whether to warn of an unused GPU.
    """
    places = {array.device for array in arrays.values()}
    if len(places) > 1:
        refuse_mixed_devices(list(arrays), list(arrays.values()))
    if CPU in places:
        warn_if_gpu_is_unused(given)
    return get_device(places.pop() if places else None)


@functools.lru_cache(maxsize=256)
def stand_in(element: ElementType, device: str) -> Described:
    """Returns a 0-d array with no memory, for a probe kernel, which is compiled and never run."""
    return Described(ArrayInfo(ArrayType(element, (), None, 1, True), device, (0,)))


def as_array(value: Any) -> Array:
    array = borrow(value)
    assert array is not None
    return array


def copy_if_aliased(
    outs: Sequence[ArrayInfo], value: Any, array: ArrayInfo, *, in_place: bool
) -> Any:
    """Describes `value`, or a copy of it if writing to `outs` could change it before it is read.

    `array` is the description of `value`. With `in_place`, the kernel reads each element before it
    writes the one at the same index.
    """
    for out in outs:
        if may_overlap(out, array) and not (in_place and _is_same(out, array)):
            return info_of(duplicate(as_array(value)))
    return array


def _is_same(out: ArrayInfo, array: ArrayInfo) -> bool:
    """Whether each element of `out` lies exactly on the element of `array` with the same index."""
    strides = zip(out.shape, out.strides, broadcast_strides(array, out.shape), strict=True)
    is_alike = (out.address, out.type.element.size) == (array.address, array.type.element.size)
    return is_alike and all(n == 1 or a == b for n, a, b in strides)


def has_vectors(array: ArrayInfo, width: int) -> bool:
    """Whether each aligned group of `width` elements along the last axis is one vector access."""
    element, size = array.type.element, width * array.type.element.size
    if not (isinstance(element, ScalarType) and element.kind in "iuf" and width > 1 and size >= 4):
        return False
    *outer, inner = array.strides
    return inner == element.size and not any(at % size for at in (array.address, *outer))
