"""Chooses the stream for a piece of work, and orders it with what its arrays went through before.

The streams of `fp.Stream` are *blocking* ones, which the driver itself orders with the legacy
default stream. Those of other libraries may not be.
"""

import ctypes
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..device import Queue, current, queue_on
from ..foreign import Borrowed
from . import driver
from .context import Context
from .foreign_graphs import ForeignGraph, ForeignGraphs

LEGACY = Queue(0)
_MOST_STREAMS = 64
"""How many one allocation remembers, and so keeps alive. A forgotten one just waits again."""


class Usage:
    """The streams that may have work pending on some memory of ours. The first made it ready."""

    __slots__ = ("is_exclusive", "is_shared", "last", "made_in", "queues")

    def __init__(self, queue: Queue, is_exclusive: bool = False) -> None:
        self.queues = {queue.handle: queue}
        self.last = queue.handle
        self.is_exclusive = is_exclusive
        """Whether even two of the user's own streams have to take turns with it."""
        self.is_shared = False
        """Whether another library has it, whose work we cannot see."""
        self.made_in: ForeignGraph | None = None
        """The graph that computes it. Until that is captured, work on the memory has to join it."""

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
        stream = queue.handle
    elif stream and not find:
        return None
    return 0 if not stream else None if _may_be_capturing(stream) else stream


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
        self._held = deque[tuple[Any, object]]()
        self._spare_events: list[Any] = []
        self.captured: dict[int, object] = {}
        """The kernels in other libraries' graphs, which may be replayed at any time."""
        self.graphs = ForeignGraphs()

    def _mark(self, queue: Queue) -> Any:
        flags = driver.api().CUevent_flags.CU_EVENT_DISABLE_TIMING
        spare = self._spare_events
        event = spare.pop() if spare else driver.call("cuEventCreate", flags)
        driver.call("cuEventRecord", event, queue.handle)
        return event

    def wait(self, later: Queue, earlier: Queue) -> None:
        if not _are_ordered_by_the_driver(later, earlier) and not is_capturing(earlier):
            event = self._mark(earlier)
            driver.call("cuStreamWaitEvent", later.handle, event, 0)
            self._spare_events.append(event)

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
            if type(owner) is Owner and (graph := owner.usage.made_in):
                with self._context.current():
                    if graph.is_being_captured():
                        return graph.queue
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
        if (stream := plain_stream(given, owners, self.device)) is not None:
            with self.lock:
                if self._context.is_current():
                    return work(stream)
        chosen = queue_on(self.device, given)
        borrowed = [owner for owner in owners if isinstance(owner, Borrowed)]
        sources = {each.queue: each.queue() for each in borrowed if each.queue}
        queue = chosen or self.capture_of(owners) or next(iter(sources.values()), LEGACY)
        with self.lock, self._context.current():
            if queue.recording or is_capturing(queue):
                work(queue.handle)
                self._note_capture(queue, owners, kernels)
                return None
            for owner in owners:
                if type(owner) is Owner and owner.usage.last != queue.handle:
                    self.move(owner.usage, queue)
            homes = [*sources.values(), *[LEGACY] * any(not each.queue for each in borrowed)]
            for home in homes:
                self.wait(queue, home)
            work(queue.handle)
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
        ours = {id(owner): owner for owner in owners if type(owner) is Owner}
        if ours and (foreign := self.graphs.capturing(queue)):
            foreign.owners |= ours

    def drop_finished(self) -> None:
        """Lets go of the arrays of other libraries whose work has ended."""
        with self.lock, self._context.current(), driver.outside_any_capture():
            while self._held and not driver.api().cuEventQuery(self._held[0][0])[0]:
                self._spare_events.append(self._held.popleft()[0])


def is_capturing(queue: Queue) -> bool:
    return bool(queue.handle) and bool(driver.call("cuStreamIsCapturing", queue.handle))
