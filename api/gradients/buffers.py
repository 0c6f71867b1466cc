"""Ranges of a device's memory, which the gradient copies and clears whole."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from fencepost.core.types.arrays import ArrayInfo
from fencepost.gradients.ranges import Range, Ranges
from fencepost.runtime.arrays.strides import byte_range, may_overlap
from fencepost.runtime.device import Memory
from fencepost.runtime.devices import get_device

_ALIGNMENT = 16


class Buffer(NamedTuple):
    """The memory at `address` that stands for the addresses from `low` up to `high`.

    Both are aligned alike, so an array keeps its type when it is moved into a buffer.
    """

    low: int
    high: int
    device: str
    address: int
    owner: object

    @classmethod
    def new(cls, range: Range, device: str) -> Buffer:
        address, owner = get_device(device).allocate(range[1] - range[0] + _ALIGNMENT)
        return cls(*range, device, address + (range[0] - address) % _ALIGNMENT, owner)

    @classmethod
    def zeros(cls, range: Range, device: str) -> Buffer:
        made = cls.new(range, device)
        get_device(device).fill(made.memory, made.size, b"\0")
        return made

    @property
    def size(self) -> int:
        return self.high - self.low

    @property
    def memory(self) -> Memory:
        return Memory(self.address, self.owner)

    def copy(self) -> Buffer:
        made = Buffer.new(self[:2], self.device)
        made.assign(self)
        return made

    def assign(self, source: Buffer) -> None:
        get_device(self.device).copy(self.memory, source.memory, self.size)

    def part(self, range: Range) -> Buffer:
        """Returns the same memory for a smaller range."""
        return Buffer(*range, self.device, self.address + range[0] - self.low, self.owner)

    def view(self, array: ArrayInfo) -> ArrayInfo:
        """Returns the array in this buffer that stands for one in its range."""
        words = array.address - self.low + self.address, *array.words[1:]
        return ArrayInfo(array.type, self.device, words, self.owner)


def groups_of(arrays: Iterable[tuple[str, ArrayInfo]]) -> list[tuple[Range, tuple[str, ...]]]:
    """Returns the names of non-empty arrays in groups whose ranges overlap, each with its range."""
    ranges = Ranges[str]()
    for name, array in arrays:
        ranges.add(byte_range(array), name)
    return [((each.low, each.high), tuple(each.items)) for each in ranges]


def overlapping_pairs(arrays: Mapping[str, ArrayInfo]) -> Iterator[tuple[str, str]]:
    """Yields the names of each two non-empty arrays that may share a byte."""
    for _, names in groups_of(arrays.items()):
        if names[1:]:
            pairs = itertools.combinations([name for name in arrays if name in names], 2)
            yield from ((a, b) for a, b in pairs if may_overlap(arrays[a], arrays[b]))
