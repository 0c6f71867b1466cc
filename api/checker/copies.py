"""A launch's arrays as the checker has them: where they are, or copied from a GPU."""

from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from fencepost.checker.analysis import too_large
from fencepost.core import limits
from fencepost.core.abi.layout import Layout, slot_codes
from fencepost.core.types.arrays import CPU, ArrayInfo
from fencepost.core.types.value_types import ArrayType
from fencepost.runtime.arrays.strides import byte_range
from fencepost.runtime.device import Device, Memory

_ALIGNMENT = 256


class ArrayArgument(NamedTuple):
    name: str
    slot: int
    info: ArrayInfo


def arrays_in(
    layout: Layout, slots: Sequence[Any], owners: Sequence[Any]
) -> Iterator[ArrayArgument]:
    """Those that have elements."""
    at, rest = 0, iter(owners)
    for name, type in layout.parameters:
        size = len(slot_codes(type))
        if isinstance(type, ArrayType):
            info = ArrayInfo(type, CPU, tuple(slots[at : at + size]), next(rest))
            yield from [ArrayArgument(name, at, info)] * bool(info.size)
        at += size


def overlapping(arrays: Sequence[ArrayArgument]) -> list[tuple[int, int, list[ArrayArgument]]]:
    """The stretches of memory that they lie in, each with its arrays."""
    stretches: list[tuple[int, int, list[ArrayArgument]]] = []
    for array in sorted(arrays, key=lambda each: byte_range(each.info)):
        start, end = byte_range(array.info)
        members = [array]
        if stretches and start < stretches[-1][1]:
            start, other_end, others = stretches.pop()
            end, members = max(end, other_end), [*others, array]
        stretches.append((start, end, members))
    return stretches


@contextmanager
def on_the_host(
    device: Device, arrays: Sequence[ArrayArgument], slots: Sequence[Any], written: Collection[str]
) -> Generator[tuple[list[Any], object]]:
    """Gives the slots for the CPU, and their memory. Arrays that overlap go on doing so."""
    moved, changed = list(slots), list[tuple[Memory, Any]]()
    stretches = overlapping(arrays) if device.name != CPU else []
    if sum(end - start for start, end, _ in stretches) > limits.CHECKED_BYTES:
        raise too_large(f"its arrays take more than {limits.CHECKED_BYTES >> 30} GiB")
    copies: list[Any] = []
    for start, end, members in stretches:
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
