"""Chooses the stream for a piece of work, and orders it with what its arrays went through before.

The streams of `fp.Stream` are *blocking* ones, which the driver itself orders with the legacy
default stream. Those of other libraries may not be.

The handle of a transient stream (see `Queue`) is never kept past the call that was given it. Memory
remembers an event on that stream instead.
"""

import ctypes
import itertools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from ...core.errors import LaunchError
from ..device import Queue, current, queue_on
from ..interop.foreign import PER_THREAD, Borrowed, require_unmoved
from . import driver
from .context import Context
from .foreign_graphs import Capture, ForeignGraphs, is_capturing, is_legacy_barred, legacy_probe

_T = TypeVar("_T")
LEGACY = Queue(0)
_MOST_STREAMS = 64
"""How many one allocation remembers, and so keeps alive. A forgotten one just waits again."""


class Bookmark(Queue):
    """An event that stands in for the transient stream on which it was recorded.

    Its handle is negative and its own, so that nothing takes it for a stream.
    """

    __slots__ = ("_spares", "event")
    _handles = itertools.count(-1, -1)

    def __init__(self, queue: Queue, event: Any, spares: list[Any]) -> None:
        # One object stands for the per-thread streams of all threads, so it identifies none.
        super().__init__(next(self._handles), None if queue.handle == PER_THREAD else queue.keeper)
        self.event, self._spares = event, spares

    def advance(self, stream: int) -> None:
        """Moves it to the end of the work that is now on its stream."""
        driver.call("cuEventRecord", self.event, stream)

    def __del__(self) -> None:
        self._spares.append(self.event)


class Usage:
    """The streams that may have work pending on some memory of ours. The first made it ready."""

    __slots__ = ("is_exclusive", "is_shared", "last", "made_in", "queues")

    def __init__(self, queue: Queue, is_exclusive: bool = False) -> None:
        self.queues: dict[int, Queue] = {queue.handle: queue}
        self.last = queue.handle
        self.is_exclusive = is_exclusive
        """Whether even two of the user's own streams have to take turns with it."""
        self.is_shared = False
        """Whether another library has it, whose work we cannot see."""
        self.made_in: Capture | None = None
        """The capture that computes it. Until that ends, work on the memory has to join it."""

    def behind_all(self) -> Queue:
        """A stream whose next work follows all that is pending on the memory."""
        first, *rest = self.queues.values()
        return LEGACY if rest else first  # it waits for blocking ones, as several always are


class Owner:
    """Holds an allocation, and calls `release(address, size, usage)` when it is dropped."""

    __slots__ = ("address", "release", "size", "usage")

    def __init__(self, usage: Usage, release: Any = None, address: int = 0, size: int = 0) -> None:
        self.usage, self.release, self.address, self.size = usage, release, address, size

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if self.release and not is_finalizing():
            self.release(self.address, self.size, self.usage)


def plain_stream(given: Queue | None, owners: Sequence[Any], device: str) -> int | None:
    """The handle of the stream for some work, in the usual case that there is nothing to order."""
    stream = find = None
    for owner in owners:
        if type(owner) is Owner:
            own = owner.usage.last
        elif type(owner) is not Borrowed or not owner.handle:
            return None
        elif owner.handle is find:
            continue
        else:
            own = (find := owner.handle)()
        if own != stream and stream is not None:
            return None
        stream = own
    if queue := given or current.queue:
        if queue.device not in (device, None) or stream not in (queue.handle, None):
            return None
        if queue.find_handle:
            return None
        stream = queue.handle
    elif stream and not find:
        return None
    if not stream:
        return None if legacy_probe()() else 0
    return None if _may_be_capturing(stream) else stream


def common_bookmark(given: Queue | None, owners: Sequence[Any]) -> Bookmark | None:
    """The bookmark of all these, if their last work was on this very transient stream."""
    if not (given and given.find_handle and type(owners[0]) is Owner):
        return None
    mark = owners[0].usage.behind_all()
    if type(mark) is not Bookmark or mark.keeper is not given.keeper:
        return None
    for owner in owners:
        if type(owner) is not Owner or owner.usage.last != mark.handle:
            return None
    return mark if given.is_open() and not _may_be_capturing(given.handle) else None


def _may_be_capturing(stream: int) -> bool:
    status = ctypes.c_int()
    ask = driver.entry_point("cuStreamIsCapturing", may_block=True)
    return bool(ask(ctypes.c_void_p(stream), ctypes.byref(status)) or status.value)


def _are_ordered_by_the_driver(a: Queue, b: Queue) -> bool:
    return a.handle == b.handle or bool((a.device and not b.handle) or (b.device and not a.handle))


class Ordering:
    def __init__(self, context: Context, device: str) -> None:
        self._context, self.device = context, device
        self.lock = threading.RLock()
        """Held to start work, so that its waits stay beside it."""
        # Shortcuts hold the lock itself, so the child of a fork cannot just get a new one.
        os.register_at_fork(after_in_child=self.lock._at_fork_reinit)  # pyright: ignore
        non_blocking = driver.api().CUstream_flags.CU_STREAM_NON_BLOCKING
        self.aside = Queue(int(context.call("cuStreamCreate", non_blocking)))
        """For our own chores. On the legacy stream they would ruin a blocking stream's capture."""
        self._held = deque[tuple[Any, object]]()
        self._spare_events: list[Any] = []
        self.captured: dict[int, object] = {}
        """The kernels in other libraries' graphs, which may be replayed at any time."""
        self.graphs = ForeignGraphs()

    def _mark(self, queue: Queue) -> Any:
        flags = driver.api().CUevent_flags.CU_EVENT_DISABLE_TIMING
        spare = self._spare_events
        event = spare.pop() if spare else driver.call("cuEventCreate", flags)
        driver.call("cuEventRecord", event, queue.handle or driver.LEGACY_STREAM)
        return event

    def wait(self, later: Queue, earlier: Queue) -> None:
        if _are_ordered_by_the_driver(later, earlier) or is_capturing(earlier):
            return None
        if not (later.handle and earlier.handle) and is_legacy_barred():
            return self.drain()
        mark = earlier if isinstance(earlier, Bookmark) else self._bookmark(earlier)
        driver.call("cuStreamWaitEvent", later.handle or driver.LEGACY_STREAM, mark.event, 0)

    def _bookmark(self, queue: Queue) -> Bookmark:
        return Bookmark(queue, self._mark(queue), self._spare_events)

    def drain(self) -> None:
        """Waits for all work on the GPU, for when the user has not asked to wait.

        `cuCtxSynchronize` would ruin any capture, and nothing tells whether some thread has begun
        one. `cuMemFree` also waits, since any kernel might use the memory, but spares captures.
        """
        with driver.outside_any_capture():
            driver.call("cuMemFree", driver.call("cuMemAlloc", 1))

    def run_aside(self, work: Callable[[int], _T]) -> _T:
        """Does some work that follows no other, and waits for it."""
        with self._context.current(), driver.outside_any_capture():
            result = work(self.aside.handle)
            driver.call("cuStreamSynchronize", self.aside.handle)
        return result

    def move(self, usage: Usage, queue: Queue) -> None:
        others = [*usage.queues.values()]
        are_ours = all(other.device or not other.handle for other in others)
        if queue.device and are_ours and not usage.is_exclusive:
            if queue.handle not in usage.queues:
                self.wait(queue, others[0])
                if len(others) >= _MOST_STREAMS:
                    del usage.queues[others[1].handle]
                usage.queues[queue.handle] = queue
        else:
            self.wait(queue, usage.behind_all())
            usage.queues = {queue.handle: queue}
        usage.last = queue.handle

    def capture_of(self, owners: Sequence[Any]) -> Queue | None:
        """The stream on which another library is capturing work on one of these."""
        for owner in owners:
            if type(owner) is Owner and (capture := owner.usage.made_in):
                with self._context.current():
                    if capture.is_active():
                        return capture.queue
                owner.usage.made_in = None
            elif type(owner) is Borrowed and owner.queue and (queue := owner.queue()).handle:
                with self._context.current():
                    if is_capturing(queue):
                        return queue
        return None

    def submit(
        self,
        given: Queue | None,
        owners: Sequence[Any],
        work: Callable[[int], None],
        kernels: Iterable[Any] = (),
    ) -> None:
        """Calls `work` with a stream's handle. An owner is an `Owner`, `Borrowed` or host array."""
        require_unmoved(owners)
        if (stream := plain_stream(given, owners, self.device)) is not None:
            with self.lock:
                if self._context.is_current():
                    return work(stream or driver.LEGACY_STREAM)
        chosen = queue_on(self.device, given)
        if chosen and not chosen.is_open():
            raise LaunchError("the stream has been closed\nhelp: launch on one that is open")
        borrowed = [owner for owner in owners if isinstance(owner, Borrowed)]
        sources = {each.queue: each.queue() for each in borrowed if each.queue}
        queue = chosen or self.capture_of(owners) or next(iter(sources.values()), LEGACY)
        with self.lock, self._context.current():
            if queue.recording or is_capturing(queue):
                work(queue.handle)
                self._note_capture(queue, owners, kernels)
                return None
            if not queue.handle and is_legacy_barred():
                self.drain()
                return self.run_aside(work)
            usages = [owner.usage for owner in owners if type(owner) is Owner]
            for usage in usages:
                if queue.find_handle:
                    self.wait(queue, usage.behind_all())
                elif usage.last != queue.handle:
                    self.move(usage, queue)
            homes = [*sources.values(), *[LEGACY] * any(not each.queue for each in borrowed)]
            for home in homes:
                self.wait(queue, home)
            work(queue.handle or driver.LEGACY_STREAM)
            if queue.find_handle and usages:
                mark = self._bookmark(queue)
                for usage in usages:
                    usage.queues = {mark.handle: mark}
                    usage.last = mark.handle
            if not chosen:
                for home in homes:
                    self.wait(home, queue)

            def is_safe_to_drop(owner: Any) -> bool:
                if isinstance(owner, Borrowed) and owner.queue and owner.handle:
                    return sources[owner.queue].handle == queue.handle
                return type(owner) is Owner

            if not all(map(is_safe_to_drop, owners)):
                self._held.append((self._mark(queue), owners))
                self.drop_finished()

    def _note_capture(self, queue: Queue, owners: Sequence[Any], kernels: Iterable[Any]) -> None:
        graph: Any = queue.recording
        if graph:
            graph.owners |= {id(owner): owner for owner in owners}
            graph.kernels |= {kernel.identity: kernel for kernel in kernels}
            return
        self.captured |= {kernel.identity: kernel for kernel in kernels}
        self.graphs.keep(queue, [owner for owner in owners if type(owner) is Owner])

    def drop_finished(self, *, in_any_order: bool = False) -> None:
        """Lets go of the arrays of other libraries whose work has ended.

        Unless `in_any_order`, it stops at the oldest work that has not.
        """
        with self.lock, self._context.current(), driver.outside_any_capture():
            for _ in range(len(held := self._held)):
                if held and not driver.api().cuEventQuery(held[0][0])[0]:
                    self._spare_events.append(held.popleft()[0])
                elif in_any_order:
                    held.rotate(-1)
                else:
                    break
