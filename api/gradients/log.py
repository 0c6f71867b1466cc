"""Records the work of one thread, in segments that can each be run backwards by themselves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from fencepost.core.errors import LaunchError
from fencepost.core.types.arrays import ArrayInfo
from fencepost.gradients.buffers import Buffer, groups_of
from fencepost.gradients.derived import Threads
from fencepost.gradients.originals import arrays_among, differentiable_of, sharing_of, values_of
from fencepost.gradients.other_threads import ForeignWrite, ForeignWrites
from fencepost.gradients.ranges import Range, Ranges, overlap
from fencepost.gradients.saving import Saver
from fencepost.gradients.steps import AddressSpace, Allocation, Fill, Launch, Region, Step
from fencepost.gradients.watching import Watcher
from fencepost.runtime.arrays.kernels import copy_element
from fencepost.runtime.arrays.strides import byte_range
from fencepost.runtime.current_stream import is_recording, using_stream
from fencepost.runtime.devices import get_device
from fencepost.runtime.instruments import current_instrument
from fencepost.runtime.launch.kernel import dispatcher_of
from fencepost.runtime.recorders import BoundLaunch, Recorder, Transfer, recording_with


@dataclass(eq=False)
class Segment:
    """The steps between two checkpoints."""

    steps: list[Step] = field(default_factory=list[Step])
    made: set[Allocation] = field(default_factory=set[Allocation])
    older: dict[Range, Buffer] = field(default_factory=dict[Range, Buffer])
    """The memory that the steps use, and that was there before them."""
    undo: dict[Range, Buffer] = field(default_factory=dict[Range, Buffer])
    """A copy of each range of `older` from just before its first write, oldest first."""


class Log(Recorder):
    """The launches and fills that a tape has recorded, with the memory that their gradient needs.

    With `checkpoints`, segment `k` has `k` launches, so `n` launches take `sqrt(2 n)` segments.
    Without them there is one segment, and `saver` keeps what its gradient needs.

    The log of another library's op has `arguments`, which that library keeps unchanged. It cannot
    wait for checksums, so it copies what it needs of other memory, which a later call may reuse.
    """

    def __init__(self, *, checkpoints: bool, arguments: Sequence[ArrayInfo] | None = None) -> None:
        self.addresses, self.segments = AddressSpace(), [Segment()]
        self.saver = None if checkpoints else Saver()
        self.watcher = Watcher() if arguments is None else None
        self._arguments = [each.owner for each in arguments or ()]
        self.exposed = Ranges[None]()
        """The memory that another library could reach while a launch used it."""
        self.has_failed = False
        """Whether a launch has raised, perhaps after some of its writes."""
        self.foreign = ForeignWrites(self.addresses, self.exposed, self._arguments)
        self.foreign_before: dict[int, list[ForeignWrite]] = {}
        """For the number of a step, what other threads had written to its arrays."""
        self._needed = Ranges[None]()
        self._launches = 0
        self._repeated: dict[object, Launch] = {}

    def allocated(self, array: ArrayInfo) -> None:
        if array.size:
            self.segments[-1].made.add(self.addresses.add(array))

    def filled(self, array: ArrayInfo, data: Any, source: ArrayInfo | None) -> None:
        if array.size and (source or not self.saver):
            named = self.addresses.name(array)
            kept = None if data is None or self.saver else data.copy()
            fill = Fill(
                Region(byte_range(named), (), named), kept, source and self.addresses.name(source)
            )
            self.segments[-1].steps.append(fill)

    def missed(self, work: BoundLaunch | Transfer) -> None:
        self.foreign.add(work)

    def launch(self, launch: BoundLaunch, start: Callable[[], None]) -> None:
        if is_recording() and self.watcher:
            raise LaunchError("a tape cannot record inside a graph, where nothing runs yet")
        with recording_with(None):
            step, segment = self._describe(launch), self.segments[-1]
            with using_stream(launch.config[1]):
                self._before(step, segment)
            self.has_failed, had_failed = True, self.has_failed
            start()
            self.has_failed = had_failed
            with using_stream(launch.config[1]):
                self._after(step)
        segment.steps.append(step)
        self._launches += 1
        if not self.saver and self._launches >= len(self.segments):
            self.segments.append(Segment())
            self._launches = 0

    def _describe(self, launch: BoundLaunch) -> Launch:
        kernel, values = differentiable_of(launch), values_of(launch)
        real = arrays_among(values)
        if writes := self.foreign.take(real, launch.loaded.artifact.name):
            self.foreign_before[sum(len(each.steps) for each in self.segments)] = writes
        arrays = {name: self.addresses.name(array) for name, array in real.items()}
        threads = Threads.of(launch.config, launch.domain)
        # A simulation repeats the same few launches, which then take one word each in the log.
        key = launch.loaded, threads, repr(launch.bound[1]), *(x.address for x in arrays.values())
        if found := self._repeated.get(key):
            return found
        sharing = sharing_of(real, threads)
        step = Launch(
            kernel,
            launch.loaded,
            threads,
            launch.bound[0] or get_device().name,
            launch.bound[1],
            values | arrays,
            arrays,
            [Region(range, names, arrays[names[0]]) for range, names in groups_of(arrays.items())],
            sharing,
            kernel.footprint(sharing.aliased),
        )
        is_repeatable = step.footprint.is_repeatable and not launch.loaded.artifact.prints
        # The user may fill an array of their own again once it has been copied.
        is_import = launch.launcher is dispatcher_of(copy_element) and not all(
            map(is_private, real.values())
        )
        if self.saver or (is_repeatable and not is_import and not current_instrument()):
            self._repeated[key] = step
        else:
            step.results = []
        return step

    def _before(self, step: Launch, segment: Segment) -> None:
        for region in step.regions:
            buffer = region.live()
            if is_exposed := not (is_private(buffer) or self._is_an_argument(buffer)):
                self.exposed.add(region.range)
            if self.watcher:
                self.watcher.compare(region.range, self._is_needed)
                if is_exposed:
                    self.watcher.watch(buffer)
            owner = region.first.owner
            if not (self.saver or (isinstance(owner, Allocation) and owner in segment.made)):
                segment.older.setdefault(region.range, buffer)
        is_replayed = not self.saver and step.results is None
        needed = frozenset(step.arrays) if is_replayed else step.kernel.needed(step.sharing)
        for name in needed & step.arrays.keys() if self.watcher else ():
            self._needed.add(byte_range(step.arrays[name]))
        if self.saver:
            self.saver.before(step, needed, Region.live)
            for region in () if self.watcher else step.regions:
                if self.exposed.near(region.range):
                    self.saver.copy_now(region.range)
            return
        for region in step.written():
            if region.range in segment.older and region.range not in segment.undo:
                segment.undo[region.range] = region.live().copy()

    def _after(self, step: Launch) -> None:
        for region in step.written():
            if self.watcher:
                self.watcher.renew(region.range)
            if step.results is not None:
                step.results.append(region.live().copy())

    def live(self) -> list[Buffer]:
        """Returns the memory that the gradient is going to read where it is."""
        if self.saver:
            return self.saver.live()
        return list(
            {x: buffer for each in self.segments for x, buffer in each.older.items()}.values()
        )

    def finish(self) -> None:
        """Ends the recording. A later write to what the gradient needs is noticed, or harmless."""
        if self.watcher:
            self.watcher.compare(None, self._is_needed)
            self.watcher.watch_only(self.live())
        elif self.saver:
            for buffer in self.saver.live():
                if not self._is_an_argument(buffer):
                    self.saver.copy_now(buffer[:2])

    def _is_an_argument(self, buffer: Buffer) -> bool:
        return any(buffer.owner is owner for owner in self._arguments)

    def look_for_changes(self) -> None:
        """Has `watcher` compare the needed memory with what it was at the end of the recording."""
        if self.watcher:
            self.watcher.compare(None, self._is_needed)

    def older_arrays(self) -> list[ArrayInfo]:
        """Returns the arrays of the recorded launches that were not made inside the block."""
        steps = {step for each in self.segments for step in each.steps if isinstance(step, Launch)}
        arrays = (array for step in steps for array in step.arrays.values())
        return [each for each in arrays if not isinstance(each.owner, Allocation)]

    def has_seen(self, array: ArrayInfo) -> bool:
        """Returns whether a non-empty array, with its tape address, has a part in the recording."""
        range, steps = (
            byte_range(array),
            (x for each in self.segments[::-1] for x in each.steps[::-1]),
        )
        regions = (region for step in steps for region in step.regions)
        return isinstance(array.owner, Allocation) or any(overlap(x.range, range) for x in regions)

    def _is_needed(self, range: Range) -> bool:
        return bool(self._needed.near(range))


def is_private(memory: ArrayInfo | Buffer) -> bool:
    return get_device(memory.device).is_private(memory.owner)
