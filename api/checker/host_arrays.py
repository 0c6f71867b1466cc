"""Gives the checker a launch's arrays in host memory, copying those on a GPU there and back."""

import ctypes
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from fencepost.checker.analysis import too_large
from fencepost.core import limits
from fencepost.core.abi.layout import Layout, slot_codes
from fencepost.core.types.arrays import CPU, ArrayInfo
from fencepost.core.types.value_types import ArrayType, ScalarType
from fencepost.runtime.arrays.strides import byte_range
from fencepost.runtime.device import Device, Memory

_ALIGNMENT = 256
"""A copy has the same address as its original modulo this, so that it is aligned alike."""


class ArrayArgument(NamedTuple):
    """An array that a launch is given. `slot` is the position of its address among the slots."""

    name: str
    slot: int
    info: ArrayInfo


def arrays_in(
    layout: Layout, slots: Sequence[Any], owners: Sequence[Any]
) -> Iterator[ArrayArgument]:
    """Yields the arguments of a launch that are arrays with at least one element."""
    at, rest = 0, iter(owners)
    for name, type in layout.parameters:
        size = len(slot_codes(type))
        if isinstance(type, ArrayType):
            info = ArrayInfo(type, CPU, tuple(slots[at : at + size]), next(rest))
            yield from [ArrayArgument(name, at, info)] * bool(info.size)
        at += size


def overlapping(arrays: Sequence[ArrayArgument]) -> list[tuple[int, int, list[ArrayArgument]]]:
    """Groups arrays whose byte ranges overlap. Returns the start, end and arrays of each group."""
    regions: list[tuple[int, int, list[ArrayArgument]]] = []
    for array in sorted(arrays, key=lambda each: byte_range(each.info)):
        start, end = byte_range(array.info)
        members = [array]
        if regions and start < regions[-1][1]:
            start, other_end, others = regions.pop()
            end, members = max(end, other_end), [*others, array]
        regions.append((start, end, members))
    return regions


@contextmanager
def on_the_host(
    device: Device, arrays: Sequence[ArrayArgument], slots: Sequence[Any], written: Collection[str]
) -> Generator[tuple[list[Any], object]]:
    """Yields the launch's slots with host addresses, and the buffers that those point into.

    Arrays on the CPU stay where they are. Arrays on a GPU that overlap share one copy, so they
    still alias. On exit, each copy that holds an array named in `written` is copied back.
    """
    moved, changed = list(slots), list[tuple[Memory, Any]]()
    regions = overlapping(arrays) if device.name != CPU else []
    if sum(end - start for start, end, _ in regions) > limits.CHECKED_BYTES:
        raise too_large(f"its arrays take more than {limits.CHECKED_BYTES >> 30} GiB")
    copies: list[Any] = []
    for start, end, members in regions:
        room = np.empty(end - start + _ALIGNMENT, np.uint8)
        copies.append(copy := room[(start - room.ctypes.data) % _ALIGNMENT :][: end - start])
        device.read(start, copy)
        for array in members:
            moved[array.slot] += copy.ctypes.data - start
        if any(array.name in written for array in members):
            changed.append((Memory(start, members[0].info.owner), copy))
    try:
        yield moved, copies
    finally:
        for memory, copy in changed:
            device.copy(memory, Memory(copy.ctypes.data, copy), copy.size)
        device.synchronize()


def contents_of(array: ArrayArgument) -> np.ndarray[Any, Any]:
    """Returns a NumPy view of an array on the host. A record is bytes: a layout has no fields."""
    info, (start, end) = array.info, byte_range(array.info)
    memory: Any = (ctypes.c_char * (end - start)).from_address(start)
    element = info.type.element
    dtype = element.dtype if isinstance(element, ScalarType) else np.dtype(f"V{element.size}")
    return np.ndarray(info.shape, dtype, memory, info.address - start, info.strides)


class Snapshot:
    """A copy of some arrays' elements, with which a launch can be run again."""

    def __init__(self, views: Sequence[np.ndarray[Any, Any]]) -> None:
        if sum(view.nbytes for view in views) > limits.CHECKED_BYTES:
            raise too_large(f"its arrays take more than {limits.CHECKED_BYTES >> 30} GiB")
        self._views, self.copies = views, [view.copy() for view in views]

    def restore(self) -> None:
        for view, copy in zip(self._views, self.copies, strict=True):
            view[...] = copy

    def present_bytes(self) -> tuple[bytes, ...]:
        return tuple(view.tobytes() for view in self._views)
