"""Follows the work of other threads while a tape records, since no gradient may pass through it."""

import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from fencepost.core.errors import Error
from fencepost.core.forking import NO_FORK
from fencepost.core.host.reads import Read
from fencepost.core.types.arrays import ArrayInfo
from fencepost.core.types.value_types import holds_floats
from fencepost.gradients.originals import arrays_among, differentiable_of, values_of
from fencepost.gradients.ranges import Cluster, Range, Ranges
from fencepost.gradients.steps import AddressSpace, Allocation
from fencepost.passes.gradients.footprint import footprint_of
from fencepost.runtime.arrays.strides import byte_range
from fencepost.runtime.device import LoadedKernel
from fencepost.runtime.devices import get_device
from fencepost.runtime.launch.arguments import guard_for
from fencepost.runtime.launch.saved import SavedDefinition
from fencepost.runtime.recorders import BoundLaunch, Transfer

_written = weakref.WeakKeyDictionary[LoadedKernel, frozenset[str]]()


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
    """The writes by other threads that the recording has not used yet. Any thread may call it.

    Of the memory that other libraries can reach, a derivative can be only in what the recording
    has used, which is `exposed`, and in the memory of its `arguments`.
    """

    def __init__(
        self, addresses: AddressSpace, exposed: Ranges[None], arguments: Sequence[object]
    ) -> None:
        self._addresses, self._exposed, self._arguments = addresses, exposed, arguments
        self._writes = Ranges[Range]()
        """The ranges that were written, each with its sources as items."""
        self._owners: dict[Cluster[Range], Callable[[], object]] = {}
        """For each of those, a function that gives None once the memory has been freed."""

    def add(self, work: BoundLaunch | Transfer) -> None:
        written, read = map(_floats, work if isinstance(work, Transfer) else _transfer_of(work))
        private = {id(x) for x in (*read, *written) if get_device(x.device).is_private(x.owner)}
        with NO_FORK:
            sources = {x for a in (*read, *written) for x in self._sources_of(a, id(a) in private)}
            for array in written if sources else ():
                # Only our own memory tells us when it is freed, so any other is kept alive.
                held = weakref.ref(array.owner) if id(array) in private else lambda x=array: x
                owners = [self._owners.pop(each) for each in self._near(array)]
                self._writes.add(byte_range(array), *sources)
                (merged,) = self._writes.near(byte_range(array))
                self._owners[merged] = owners[0] if owners else held

    def _near(self, array: ArrayInfo) -> list[Cluster[Range]]:
        for each in self._writes.near(byte_range(array)):
            if self._owners[each]() is None:
                self._forget(each)
        return self._writes.near(byte_range(array))

    def _forget(self, write: Cluster[Range]) -> None:
        self._writes.drop_near((write.low, write.high))
        del self._owners[write]

    def _sources_of(self, array: ArrayInfo, is_private: bool) -> list[Range]:
        found = [source for each in self._near(array) for source in each.items]
        named = self._addresses.name(array)
        is_ours = is_private or isinstance(named.owner, Allocation)
        is_argument = any(array.owner is each for each in self._arguments)
        if is_ours or is_argument or self._exposed.near(byte_range(named)):
            found.append(byte_range(named))
        return found

    def find(self, name: str, array: ArrayInfo) -> list[ForeignWrite]:
        with NO_FORK:
            return [ForeignWrite(name, frozenset(each.items)) for each in self._near(array)]

    def take(self, arrays: dict[str, ArrayInfo], kernel: str) -> list[ForeignWrite]:
        """Returns the writes to the arrays of a recorded launch, and forgets them."""
        found: list[ForeignWrite] = []
        for name, array in arrays.items() if self._owners else ():
            with NO_FORK:
                found += self.find(f"`{name}` of `{kernel}`", array)
                for each in self._near(array):
                    self._forget(each)
        return found


def _floats(arrays: Iterable[ArrayInfo]) -> list[ArrayInfo]:
    return [each for each in arrays if each.size and holds_floats(each.type)]


def _transfer_of(work: BoundLaunch) -> Transfer:
    """Returns the arrays that a launch may write, and those that it may read."""
    arrays = arrays_among(values_of(work))
    if not _floats(arrays.values()):
        return Transfer([], [])
    if (written := _written.get(work.loaded)) is None:
        written = _written[work.loaded] = _written_by(work)
    return Transfer(
        [array for name, array in arrays.items() if name in written], [*arrays.values()]
    )


def _written_by(launch: BoundLaunch) -> frozenset[str]:
    """Returns the names of the arrays that a kernel may write."""
    definition = launch.launcher.definition_for(launch.domain)
    if isinstance(definition, SavedDefinition) and definition.saved.module:  # a derived kernel
        return footprint_of(definition.saved.module, ()).written
    with suppress(Error, TypeError):  # that thread has not asked for a gradient, so it must go on
        # A graph keeps old code, whose IR cannot be captured again once a global has changed.
        given = tuple(definition.examples(launch.arguments, launch.keywords).values())
        guard = guard_for(launch.loaded.artifact, exact=False)
        if not isinstance(guard(definition.function, given, launch.keywords), Read):
            return differentiable_of(launch).footprint(()).written
    arrays = arrays_among(values_of(launch))
    return frozenset(name for name, array in arrays.items() if not array.type.readonly)
