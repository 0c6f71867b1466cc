"""Follows the work of other threads while a tape records, since no gradient may pass through it."""

from collections.abc import Iterable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from fencepost.core.errors import Error
from fencepost.core.forking import NO_FORK
from fencepost.core.types.arrays import ArrayInfo
from fencepost.core.types.value_types import holds_floats
from fencepost.gradients.originals import arrays_among, differentiable_of, values_of
from fencepost.gradients.ranges import Cluster, Range, Ranges
from fencepost.gradients.steps import AddressSpace
from fencepost.passes.gradients.footprint import footprint_of
from fencepost.runtime.arrays.strides import byte_range
from fencepost.runtime.device import LoadedKernel
from fencepost.runtime.devices import get_device
from fencepost.runtime.launch.saved import SavedDefinition
from fencepost.runtime.recorders import BoundLaunch, Copy

_written = WeakKeyDictionary[LoadedKernel, frozenset[str]]()


class ForeignWrite(NamedTuple):
    """Floats that another thread wrote, and that the recording went on to use."""

    name: str
    sources: frozenset[Range]
    """The tape addresses of the memory that they overwrote or were computed from."""

    def require_constant(self, varied: Ranges[None]) -> None:
        if any(map(varied.near, self.sources)):
            raise Error(
                f"a derivative would pass through {self.name}, which another thread wrote\n"
                "help: a tape records one thread, so do all the work of its block in that thread"
            )


class ForeignWrites:
    """The writes by other threads that the recording has not used yet. Any thread may call it."""

    def __init__(self, addresses: AddressSpace) -> None:
        self._addresses = addresses
        self._by_owner = WeakKeyDictionary[Any, Ranges[Range]]()
        """The ranges that were written, each with its sources as items."""

    def add(self, work: BoundLaunch | Copy) -> None:
        read, written = _accesses_of(work)
        with NO_FORK:
            sources = {x for array in _floats([*read, *written]) for x in self._sources_of(array)}
            for array in filter(_is_private, _floats(written)):
                self._by_owner.setdefault(array.owner, Ranges()).add(byte_range(array), *sources)

    def _near(self, array: ArrayInfo) -> list[Cluster[Range]]:
        ranges = self._by_owner.get(array.owner) if _is_private(array) else None
        return ranges.near(byte_range(array)) if ranges else []

    def _sources_of(self, array: ArrayInfo) -> list[Range]:
        own = self._addresses.range_of(array) if _is_private(array) else byte_range(array)
        return [own, *(source for each in self._near(array) for source in each.items)]

    def find(self, name: str, array: ArrayInfo) -> list[ForeignWrite]:
        with NO_FORK:
            return [ForeignWrite(name, frozenset(each.items)) for each in self._near(array)]

    def take(self, arrays: dict[str, ArrayInfo], kernel: str) -> list[ForeignWrite]:
        """Returns the writes to the arrays of a recorded launch, and forgets them."""
        found: list[ForeignWrite] = []
        for name, array in arrays.items() if self._by_owner else ():
            with NO_FORK:
                if writes := self.find(f"`{name}` of `{kernel}`", array):
                    self._by_owner[array.owner].drop_near(byte_range(array))
            found += writes
        return found


def _is_private(array: ArrayInfo) -> bool:
    """Memory that other libraries can write holds only constants, as far as a tape is concerned."""
    return get_device(array.device).is_private(array.owner)


def _floats(arrays: Iterable[ArrayInfo]) -> list[ArrayInfo]:
    return [each for each in arrays if each.size and holds_floats(each.type)]


def _accesses_of(work: BoundLaunch | Copy) -> tuple[list[ArrayInfo], list[ArrayInfo]]:
    """Returns the arrays that some work may read, and those that it may write."""
    if isinstance(work, Copy):
        return [work.source] if work.source else [], [work.target]
    arrays = arrays_among(values_of(work))
    if not _floats(arrays.values()):
        return [], []
    if (written := _written.get(work.loaded)) is None:
        written = _written[work.loaded] = _written_by(work)
    return [*arrays.values()], [array for name, array in arrays.items() if name in written]


def _written_by(launch: BoundLaunch) -> frozenset[str]:
    """Returns the names of the arrays that a kernel may write."""
    definition = launch.launcher.definition_for(launch.domain)
    if isinstance(definition, SavedDefinition) and definition.saved.module:  # a derived kernel
        return footprint_of(definition.saved.module, ()).written
    try:
        return differentiable_of(launch).footprint(()).written
    except Error:  # that thread has not asked for a gradient, so its launch must go ahead
        arrays = arrays_among(values_of(launch))
        return frozenset(name for name, array in arrays.items() if not array.type.readonly)
