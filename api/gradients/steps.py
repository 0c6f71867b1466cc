"""What a tape's log holds: launches and fills, on memory that is named but not kept alive.

An allocation from inside the tape's block may be freed, and its address may be used again. So each
gets a range of *tape addresses* of its own. For all other memory, which the log keeps alive, the
tape address is the real one.
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from fencepost.core.forking import NO_FORK
from fencepost.core.types.arrays import ArrayInfo
from fencepost.gradients.buffers import Buffer
from fencepost.gradients.derived import Threads
from fencepost.gradients.originals import Differentiable, Sharing
from fencepost.gradients.ranges import Range, Ranges
from fencepost.passes.gradients.footprint import Footprint
from fencepost.runtime.arrays.strides import byte_range
from fencepost.runtime.device import LoadedKernel


@dataclass(eq=False)
class Allocation:
    """Memory that was allocated inside the tape's block."""

    range: Range
    """Its real addresses."""
    shift: int
    """What to add to those to get its tape addresses."""
    owner: weakref.ref[Any]


class AddressSpace:
    """Gives arrays their tape addresses. Such an array's `owner` may be an `Allocation`."""

    def __init__(self) -> None:
        self._allocations, self._count = Ranges[Allocation](), 0

    def add(self, array: ArrayInfo) -> Allocation:
        self._count += 1
        made = Allocation(byte_range(array), self._count << 64, weakref.ref(array.owner))
        with NO_FORK:
            self._live_near(made.range)
            self._allocations.add(made.range, made)
        return made

    def _live_near(self, range: Range) -> list[Allocation]:
        for each in self._allocations.items_near(range):
            if each.owner() is None:
                self._allocations.remove(each.range, each)
        return self._allocations.items_near(range)

    def name(self, array: ArrayInfo) -> ArrayInfo:
        """Returns a non-empty array with its tape address. Any thread may call this."""
        with NO_FORK:
            near = self._live_near(byte_range(array))
        for each in near:
            if each.range[0] <= array.address < each.range[1]:
                return array._replace(
                    words=(array.address + each.shift, *array.words[1:]), owner=each
                )
        return array


class Region(NamedTuple):
    """The arrays of one step whose ranges overlap. `first` is one of them."""

    range: Range
    names: tuple[str, ...]
    first: ArrayInfo

    def live(self) -> Buffer:
        """Returns the memory that the region had when it was recorded, which must still exist."""
        owner, shift = self.first.owner, 0
        if isinstance(owner, Allocation):
            owner, shift = owner.owner(), owner.shift
            assert owner is not None
        return Buffer(*self.range, self.first.device, self.range[0] - shift, owner)


@dataclass(eq=False)
class Launch:
    """One launch. The non-empty arrays among `values` are also in `arrays`."""

    kernel: Differentiable
    loaded: LoadedKernel
    threads: Threads
    device: str
    slots: tuple[Any, ...]
    values: dict[str, Any]
    arrays: dict[str, ArrayInfo]
    regions: list[Region]
    sharing: Sharing
    footprint: Footprint
    results: list[Buffer] | None = None
    """What it wrote, if it has to be replayed but would not give the same again."""

    def written(self) -> list[Region]:
        return [each for each in self.regions if not self.footprint.written.isdisjoint(each.names)]


@dataclass(eq=False)
class Fill:
    """The first contents of a new array: the bytes in `data`, or with None zeros."""

    region: Region
    data: Any
    source: ArrayInfo | None
    """The array on another device that they came from. Nothing else uses that."""

    @property
    def regions(self) -> list[Region]:
        return [self.region]


Step: TypeAlias = Launch | Fill
