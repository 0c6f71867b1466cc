"""`fp.Stream`, `fp.Event` and `fp.Graph`."""

from __future__ import annotations

import threading
from typing import Any, Self

from ..core.errors import LaunchError
from ..core.types.arrays import CPU
from .device import Queue, Recording, current, is_recording, queue_on, refuse_to_wait_in_a_graph
from .devices import get_device
from .interop.foreign import queue_of


class _Outer(threading.local):
    def __init__(self) -> None:
        self.queues: list[Queue | None] = []


_outer = _Outer()


def _enter(queue: Queue) -> None:
    _refuse_in_a_graph("a graph records one sequence of work, so it cannot hold a stream or graph")
    _outer.queues.append(current.queue)
    current.queue = queue


def _leave() -> None:
    current.queue = _outer.queues.pop()


def _refuse_in_a_graph(reason: str) -> None:
    if is_recording():
        raise LaunchError(f"{reason}\nhelp: move this out of the `with fp.Graph()` block")


def as_queue(stream: Any) -> Queue | None:
    """What the user gave as a stream. None and 0 choose none."""
    if stream is None or (type(stream) is int and stream == 0):
        return None
    _refuse_in_a_graph("work that names a stream would run now, and not be part of the graph")
    queue = stream._queue if isinstance(stream, Stream) else queue_of(stream)  # pyright: ignore[reportPrivateUsage]
    if queue is None:
        raise LaunchError(
            f"a stream is an `fp.Stream`, one of PyTorch or CuPy, or None, not {stream!r}"
        )
    return queue


class Stream:
    """A sequence of work on one device. Inside `with stream:`, this thread's work goes on it."""

    __module__ = "fencepost"

    def __init__(self, device: str | None = None) -> None:
        self._device = get_device(device)
        self._queue = self._device.new_queue()

    @property
    def device(self) -> str:
        """`"cpu"` or `"cuda:N"`."""
        return self._device.name

    def __repr__(self) -> str:
        return f"<fp.Stream on {self.device}>"

    def __enter__(self) -> Self:
        _enter(self._queue)
        return self

    def __exit__(self, *_: object) -> None:
        _leave()

    def __cuda_stream__(self) -> tuple[int, int]:
        if self.device == CPU:
            raise TypeError("the stream is on the CPU")
        return 0, self._queue.handle

    def wait(self, event: Event) -> None:
        """Makes this stream's later work wait for the event. The host does not wait."""
        marker = event._recorded()  # pyright: ignore[reportPrivateUsage]
        if event.device == self.device:
            marker.hold_back(self._queue)
        else:
            marker.synchronize()

    def synchronize(self) -> None:
        """Waits for this stream's work, and raises what a kernel raised."""
        refuse_to_wait_in_a_graph()
        self._device.synchronize(self._queue)


class Event:
    """A point in a stream's work, to wait for or to measure time from."""

    __module__ = "fencepost"

    def __init__(self, device: str | None = None) -> None:
        self._device = get_device(device)
        self._marker = self._device.new_marker()
        self._is_recorded = False

    @property
    def device(self) -> str:
        """`"cpu"` or `"cuda:N"`."""
        return self._device.name

    def __repr__(self) -> str:
        return f"<fp.Event on {self.device}>"

    def _recorded(self) -> Any:
        if not self._is_recorded:
            raise LaunchError("the event has not been recorded: call `event.record()` first")
        return self._marker

    def record(self, stream: Any = None) -> Self:
        """Marks the end of the work that is on `stream`, or on the current one, so far."""
        _refuse_in_a_graph("a graph cannot hold an event")
        self._marker.record(queue_on(self.device, as_queue(stream)))
        self._is_recorded = True
        return self

    def is_done(self) -> bool:
        """Whether that work has ended. It does not wait."""
        return self._recorded().is_done()

    def synchronize(self) -> None:
        """Waits for that work, and raises what a kernel raised."""
        refuse_to_wait_in_a_graph()
        self._recorded().synchronize()

    def seconds_since(self, start: Event) -> float:
        """Waits for both events, and gives the time between them on the device."""
        if start.device != self.device:
            raise LaunchError(f"one event is on {start.device}, and the other on {self.device}")
        start.synchronize()
        self.synchronize()
        return self._marker.seconds_since(start._marker)


class Graph:
    """Records the launches, fills and copies in a `with` block, and runs them at `launch()`.

    It keeps their arrays alive, and their code and numbers as they were when it was recorded.
    """

    __module__ = "fencepost"

    def __init__(self, device: str | None = None) -> None:
        self._device = get_device(device)
        self._recording: Recording | None = None
        self._is_whole = False

    def __repr__(self) -> str:
        return f"<fp.Graph on {self._device.name}>"

    def __enter__(self) -> Self:
        _refuse_in_a_graph("a graph cannot hold another")
        if self._recording:
            raise LaunchError("the graph has been recorded already: make another `fp.Graph()`")
        self._recording = self._device.new_recording()
        _enter(self._recording.queue)
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        assert self._recording
        _leave()
        try:
            self._recording.finish()
        except LaunchError:
            if failure is None:
                raise
        self._is_whole = failure is None

    def launch(self, stream: Any = None) -> None:
        """Runs the recorded work, on `stream` or on the current one."""
        _refuse_in_a_graph("a graph cannot be launched while one is being recorded")
        if not (self._recording and self._is_whole):
            raise LaunchError("the graph has no recording: write `with fp.Graph() as graph:` first")
        self._recording.launch(as_queue(stream))
