"""Chooses the stream for a piece of work, and makes it wait for earlier work on its arrays.

The streams of `fp.Stream` are *blocking* ones, which the driver itself orders with the legacy
default stream. Those of other libraries may not be.

The handle of a transient stream (see `DeviceStream.find_handle`) is never kept past the call that
was given it. An allocation remembers a `ProxyEvent` on that stream instead.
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
from ..current_stream import PER_THREAD_HANDLE, DeviceStream, chosen_stream, current
from ..device import LastUse
from ..interop.borrowed import BorrowedMemory, require_unmoved
from . import driver
from .context import PrimaryContext
from .foreign_graphs import (
    ForeignGraphs,
    StreamCapture,
    is_capturing,
    is_legacy_blocked,
    legacy_probe,
)

_T = TypeVar("_T")
LEGACY = DeviceStream(0)
_MAX_STREAMS = 64
"""How many streams one allocation remembers, and so keeps alive. A forgotten one waits again."""


class ProxyEvent(DeviceStream):
    """An event that stands in for the transient stream on which it was recorded.

    Its handle is negative and unique, so that nothing mistakes it for a stream.
    """

    __slots__ = ("_spares", "event")
    _handles = itertools.count(-1, -1)

    def __init__(self, stream: DeviceStream, event: Any, spares: list[Any]) -> None:
        # One object stands for the per-thread streams of all threads, so it is not kept.
        super().__init__(
            next(self._handles), None if stream.handle == PER_THREAD_HANDLE else stream.keeper
        )
        self.event, self._spares = event, spares

    def advance(self, raw_stream: int) -> None:
        """Records the event again, after the work that is now on its stream."""
        driver.call("cuEventRecord", self.event, raw_stream)

    def __del__(self) -> None:
        self._spares.append(self.event)


class StreamUsage(LastUse):
    """The streams that may have work pending on one allocation.

    The first of `streams` is the one on which the memory became ready.
    """

    __slots__ = ("is_exclusive", "is_shared", "producing_capture", "streams")

    def __init__(self, stream: DeviceStream, is_exclusive: bool = False) -> None:
        self.streams: dict[int, DeviceStream] = {stream.handle: stream}
        self.last = stream.handle
        self.is_exclusive = is_exclusive
        """Whether work on two `fp.Stream`s is ordered too. Otherwise that is left to the user."""
        self.is_shared = False
        """Whether another library has the memory. We cannot see that library's work."""
        self.producing_capture: StreamCapture | None = None
        """The foreign capture that allocated it. Until that ends, work on the memory joins it."""

    def stream_after_all(self) -> DeviceStream:
        """Returns a stream whose next work follows all that is pending on the memory."""
        first, *rest = self.streams.values()
        # If there are several, they are all blocking streams, which the legacy stream waits for.
        return LEGACY if rest else first


class Allocation:
    """The `owner` of our GPU memory. When dropped, it calls `release(address, size, usage)`."""

    __slots__ = ("__weakref__", "address", "release", "size", "usage")

    def __init__(
        self, usage: StreamUsage, release: Any = None, address: int = 0, size: int = 0
    ) -> None:
        self.usage, self.release, self.address, self.size = usage, release, address, size

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if self.release and not is_finalizing():
            self.release(self.address, self.size, self.usage)


def stream_without_waits(
    given: DeviceStream | None, owners: Sequence[Any], device: str
) -> int | None:
    """Returns the handle of the stream for some work, in the usual case that it needs no waits.

    That is when all its arrays were last used on the stream that it would run on, and nothing is
    being captured there. Otherwise it returns None, and `StreamOrdering.submit` has to decide.
    """
    raw_stream = find = None
    for owner in owners:
        if type(owner) is Allocation:
            own = owner.usage.last
        elif type(owner) is not BorrowedMemory or not owner.get_handle:
            return None
        elif owner.get_handle is find:
            continue
        else:
            own = (find := owner.get_handle)()
        if own != raw_stream and raw_stream is not None:
            return None
        raw_stream = own
    if stream := given or current.stream:
        if stream.device not in (device, None) or raw_stream not in (stream.handle, None):
            return None
        if stream.find_handle:
            return None
        raw_stream = stream.handle
    elif raw_stream and not find:
        return None
    if not raw_stream:
        return None if legacy_probe()() else 0
    return None if _may_be_capturing(raw_stream) else raw_stream


def common_proxy_event(given: DeviceStream | None, owners: Sequence[Any]) -> ProxyEvent | None:
    """Returns the proxy event that all `owners` share, if their last work was on `given`.

    `given` then is a transient stream on which more work needs no waits.
    """
    if not (given and given.find_handle and type(owners[0]) is Allocation):
        return None
    proxy = owners[0].usage.stream_after_all()
    if type(proxy) is not ProxyEvent or proxy.keeper is not given.keeper:
        return None
    for owner in owners:
        if type(owner) is not Allocation or owner.usage.last != proxy.handle:
            return None
    return proxy if given.is_open() and not _may_be_capturing(given.handle) else None


def _may_be_capturing(raw_stream: int) -> bool:
    status = ctypes.c_int()
    query = driver.entry_point("cuStreamIsCapturing", may_block=True)
    return bool(query(ctypes.c_void_p(raw_stream), ctypes.byref(status)) or status.value)


def _are_ordered_by_the_driver(a: DeviceStream, b: DeviceStream) -> bool:
    return a.handle == b.handle or bool((a.device and not b.handle) or (b.device and not a.handle))


class StreamOrdering:
    """Submits all work for one GPU, with the waits between streams that the work needs."""

    def __init__(self, context: PrimaryContext, device: str) -> None:
        self._context, self.device = context, device
        self.lock = threading.RLock()
        """The device's lock. Work is submitted under it, so that nothing comes between its waits.
        """
        # The mailbox holds this lock object, so a forked child resets it and cannot replace it.
        os.register_at_fork(after_in_child=self.lock._at_fork_reinit)  # pyright: ignore
        non_blocking = driver.api().CUstream_flags.CU_STREAM_NON_BLOCKING
        self.private_stream = DeviceStream(int(context.call("cuStreamCreate", non_blocking)))
        """For our housekeeping, which on the legacy stream would invalidate a blocking capture."""
        self._held = deque[tuple[Any, object]]()
        """The foreign owners that pending work uses, each with an event that follows the work."""
        self._spare_events: list[Any] = []
        self.captured: dict[int, object] = {}
        """The kernels in other libraries' graphs, which may be replayed at any time."""
        self.graphs = ForeignGraphs()

    @property
    def holds_foreign_arrays(self) -> bool:
        return bool(self._held)

    def _record_event(self, stream: DeviceStream) -> Any:
        flags = driver.api().CUevent_flags.CU_EVENT_DISABLE_TIMING
        spare = self._spare_events
        event = spare.pop() if spare else driver.call("cuEventCreate", flags)
        driver.call("cuEventRecord", event, stream.handle or driver.LEGACY_STREAM)
        return event

    def wait(self, later: DeviceStream, earlier: DeviceStream) -> None:
        """Makes future work on `later` wait for the work that is now on `earlier`."""
        if _are_ordered_by_the_driver(later, earlier) or is_capturing(earlier):
            return None
        if not (later.handle and earlier.handle) and is_legacy_blocked():
            return self.drain()
        proxy = earlier if isinstance(earlier, ProxyEvent) else self._proxy_event(earlier)
        driver.call("cuStreamWaitEvent", later.handle or driver.LEGACY_STREAM, proxy.event, 0)

    def _proxy_event(self, stream: DeviceStream) -> ProxyEvent:
        return ProxyEvent(stream, self._record_event(stream), self._spare_events)

    def drain(self) -> None:
        """Waits for all work on the GPU, where the user has not asked to wait.

        `cuCtxSynchronize` would invalidate any capture, and nothing tells whether some thread has
        begun one. `cuMemFree` also waits, since any kernel might use the memory, but it leaves
        captures intact.
        """
        with driver.relaxed_capture_mode():
            driver.call("cuMemFree", driver.call("cuMemAlloc", 1))

    def run_on_private_stream(self, work: Callable[[int], _T]) -> _T:
        """Runs work that depends on no other, and waits for it. `work` takes a stream's handle."""
        with self._context.current(), driver.relaxed_capture_mode():
            result = work(self.private_stream.handle)
            driver.call("cuStreamSynchronize", self.private_stream.handle)
        return result

    def _move_to(self, usage: StreamUsage, stream: DeviceStream) -> None:
        """Makes `stream` wait as needed before it uses an allocation, and records that use.

        An `fp.Stream` waits only until the memory is ready, unless the allocation is exclusive or a
        foreign stream has used it. Any other stream waits for all pending work.
        """
        others = [*usage.streams.values()]
        are_ours = all(other.device or not other.handle for other in others)
        if stream.device and are_ours and not usage.is_exclusive:
            if stream.handle not in usage.streams:
                self.wait(stream, others[0])
                if len(others) >= _MAX_STREAMS:
                    del usage.streams[others[1].handle]
                usage.streams[stream.handle] = stream
        else:
            self.wait(stream, usage.stream_after_all())
            usage.streams = {stream.handle: stream}
        usage.last = stream.handle

    def capturing_stream(self, owners: Sequence[Any]) -> DeviceStream | None:
        """Returns the stream, if any, on which another library is capturing work on `owners`."""
        for owner in owners:
            if type(owner) is Allocation and (capture := owner.usage.producing_capture):
                with self._context.current():
                    if capture.is_active():
                        return capture.stream
                owner.usage.producing_capture = None
            elif (
                type(owner) is BorrowedMemory
                and owner.get_stream
                and (stream := owner.get_stream()).handle
            ):
                with self._context.current():
                    if is_capturing(stream):
                        return stream
        return None

    def submit(
        self,
        given: DeviceStream | None,
        owners: Sequence[Any],
        work: Callable[[int], None],
        kernels: Iterable[Any] = (),
    ) -> None:
        """Chooses a stream, adds the waits, and calls `work` with the stream's handle.

        Each owner is an `Allocation`, a `BorrowedMemory` or a host array. If the work is captured
        into a graph, `kernels` are kept loaded for it.
        """
        require_unmoved(owners)
        if (raw_stream := stream_without_waits(given, owners, self.device)) is not None:
            with self.lock:
                if self._context.is_current():
                    return work(raw_stream or driver.LEGACY_STREAM)
        chosen = chosen_stream(self.device, given)
        if chosen and not chosen.is_open():
            raise LaunchError("the stream has been closed\nhelp: launch on one that is open")
        borrowed = [owner for owner in owners if isinstance(owner, BorrowedMemory)]
        sources = {each.get_stream: each.get_stream() for each in borrowed if each.get_stream}
        stream = chosen or self.capturing_stream(owners) or next(iter(sources.values()), LEGACY)
        with self.lock, self._context.current():
            if stream.graph or is_capturing(stream):
                work(stream.handle)
                self._note_capture(stream, owners, kernels)
                return None
            if not stream.handle and is_legacy_blocked():
                self.drain()
                return self.run_on_private_stream(work)
            usages = [owner.usage for owner in owners if type(owner) is Allocation]
            for usage in usages:
                if stream.find_handle:
                    self.wait(stream, usage.stream_after_all())
                elif usage.last != stream.handle:
                    self._move_to(usage, stream)
            owner_streams = [
                *sources.values(),
                *[LEGACY] * any(not each.get_stream for each in borrowed),
            ]
            for owner_stream in owner_streams:
                self.wait(stream, owner_stream)
            work(stream.handle or driver.LEGACY_STREAM)
            if stream.find_handle and usages:
                proxy = self._proxy_event(stream)
                for usage in usages:
                    usage.streams = {proxy.handle: proxy}
                    usage.last = proxy.handle
            if not chosen:
                for owner_stream in owner_streams:
                    self.wait(owner_stream, stream)

            def is_safe_to_drop(owner: Any) -> bool:
                if isinstance(owner, BorrowedMemory) and owner.get_stream and owner.get_handle:
                    return sources[owner.get_stream].handle == stream.handle
                return type(owner) is Allocation

            if not all(map(is_safe_to_drop, owners)):
                self._held.append((self._record_event(stream), owners))
                self.drop_finished()

    def _note_capture(
        self, stream: DeviceStream, owners: Sequence[Any], kernels: Iterable[Any]
    ) -> None:
        """Keeps the memory and the code of captured work alive for the graph that has it."""
        graph: Any = stream.graph
        if graph:
            graph.owners |= {id(owner): owner for owner in owners}
            graph.kernels |= {kernel.identity: kernel for kernel in kernels}
            return
        self.captured |= {kernel.identity: kernel for kernel in kernels}
        self.graphs.keep(stream, [owner for owner in owners if type(owner) is Allocation])

    def drop_finished(self, *, in_any_order: bool = False) -> None:
        """Lets go of the arrays of other libraries whose work has ended.

        Unless `in_any_order`, it stops at the oldest work that is still pending.
        """
        with self.lock, self._context.current(), driver.relaxed_capture_mode():
            for _ in range(len(held := self._held)):
                if held and not driver.api().cuEventQuery(held[0][0])[0]:
                    self._spare_events.append(held.popleft()[0])
                elif in_any_order:
                    held.rotate(-1)
                else:
                    break
