"""The description of an array argument, whoever owns its memory."""

from __future__ import annotations

import functools
import math
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import limits
from .dtypes import UnsupportedDtypeError, element_type
from .value_types import ArrayType, ElementType, alignment_of

CPU = "cpu"
_MATRIX = (
    "a kernel takes an `np.matrix` for a plain array, so `*` is elementwise and a row has one "
    "axis: convert it with `np.asarray`, and use `@`"
)
_INTERFACE = "__cuda_array_interface__"


class ArrayInfo(NamedTuple):
    """An array as a launch sees it.

    Guards compare by identity first: equal types are usually one object, and device names always.
    """

    type: ArrayType
    device: str
    words: tuple[int, ...]
    """The address, then the extents, then the strides in bytes."""
    owner: Any = None
    """The object that keeps the memory alive, and tells the runtime which streams use it."""

    @property
    def address(self) -> int:
        return self.words[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.words[1 : 1 + len(self.words) // 2]

    @property
    def strides(self) -> tuple[int, ...]:
        return self.words[1 + len(self.words) // 2 :]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def restrided(self, shape: tuple[int, ...], strides: tuple[int, ...]) -> ArrayInfo:
        """Returns a view with another shape and strides that starts at the same element."""
        type, device, (address, *_), owner = self
        type = _type_at(address & 15, shape, strides, type.element, type.readonly)
        return ArrayInfo(type, device, (address, *shape, *strides), owner)


class Described:
    """An array that carries its own description: an `fp.Array`, or an internal view."""

    __slots__ = ("_info",)

    def __init__(self, info: ArrayInfo) -> None:
        self._info = info

    def __fencepost_info__(self) -> ArrayInfo:
        return self._info


def info_of(array: Described) -> ArrayInfo:
    """Returns the description that an array carries. A method would be public on `fp.Array`."""
    return array.__fencepost_info__()


@functools.lru_cache(maxsize=1024)
def _array_type(
    element: ElementType, ndim: int, unit_axis: int | None, alignment: int, readonly: bool
) -> ArrayType:
    """Interns array types, so that guards can compare them by identity."""
    return ArrayType(element, (None,) * ndim, unit_axis, alignment, readonly)


def describe_memory(
    address: int,
    shape: Sequence[int],
    strides: Sequence[int],
    dtype: np.dtype[Any],
    readonly: bool,
    device: str,
    owner: object,
) -> ArrayInfo:
    """Describes strided memory. Raises `UnsupportedDtypeError` if no kernel could read it."""
    type = _type_at(address & 15, tuple(shape), tuple(strides), element_type(dtype), readonly)
    return ArrayInfo(type, sys.intern(device), (address, *shape, *strides), owner)


@functools.lru_cache(maxsize=1024)
def _type_at(
    address: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    element: ElementType,
    readonly: bool,
) -> ArrayType:
    """Returns the type of an array with this layout. Only the address's low bits are needed."""
    if max(shape, default=0) > limits.EXTENT or math.prod(shape) * element.size >= 2**63:
        raise UnsupportedDtypeError(
            f"an array of shape {shape} is too large",
            "a kernel takes at most 2**62 elements along an axis, and fewer than 2**63 bytes",
        )
    # The stride of an axis with at most one element is never used, so any value will do.
    empty = 0 in shape
    used = [None if empty or n == 1 else stride for n, stride in zip(shape, strides, strict=True)]
    unit_axis = None
    if used and used[-1] in (None, element.size):
        unit_axis = len(used) - 1
    elif element.size in used:
        unit_axis = used.index(element.size)
    alignment = alignment_of(0 if empty else address, *filter(None, used), most=element.alignment)
    return _array_type(element, len(used), unit_axis, alignment, readonly)


_adapters: list[Callable[[Any], ArrayInfo | None]] = []


def register_array_adapter(adapter: Callable[[Any], ArrayInfo | None]) -> None:
    """Teaches `describe` about arrays that offer DLPack or the CUDA array interface.

    Describing one takes its library's streams and perhaps a GPU's driver, which this layer does
    not know. An adapter returns None for an object that it does not recognise.
    """
    _adapters.append(adapter)


def describe(value: object) -> ArrayInfo | None:
    """Describes `value`, or returns None if it is not an array.

    Raises `UnsupportedDtypeError` for an array that no kernel could read.
    """
    if isinstance(value, Described):
        return value.__fencepost_info__()
    kind = type(value)
    if isinstance(value, np.ndarray):
        array: Any = value  # pyright: ignore[reportUnknownVariableType]
        if hasattr(kind, "mask"):  # a masked array's elements are not just its data
            return None
        if issubclass(kind, np.matrix):
            warnings.warn(_MATRIX, RuntimeWarning, stacklevel=2)
        layout = array.ctypes.data, array.shape, array.strides, array.dtype
        return describe_memory(*layout, not array.flags.writeable, CPU, array)
    if issubclass(kind, np.generic):  # NumPy's scalars offer DLPack too, from NumPy 2.6 on
        return None
    if (
        hasattr(kind, "__dlpack__")
        or hasattr(kind, _INTERFACE)
        or (not isinstance(value, type) and _INTERFACE in getattr(value, "__dict__", ()))
    ):
        for adapter in _adapters:
            if info := adapter(value):
                return info
    return None


def describe_if_supported(value: object) -> ArrayInfo | None:
    """As `describe`, but also returns None for an array that no kernel could read."""
    try:
        return describe(value)
    except UnsupportedDtypeError:
        return None
