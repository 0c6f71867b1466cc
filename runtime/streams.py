"""`fp.Stream`, `fp.Event` and `fp.Graph`."""

from __future__ import annotations

import threading
from contextlib import ExitStack
from typing import Any, Self

from ..core.errors import LaunchError
from ..core.types.arrays import CPU
from .current_stream import (
    DeviceGraph,
    DeviceStream,
    chosen_stream,
    enter_stream,
    is_recording,
    leave_stream,
    refuse_to_wait_in_a_graph,
)
from .device import DeviceEvent
from .devices import get_device
from .instruments import attached
from .interop.foreign_streams import foreign_stream
from .recorders import BoundLaunch, Transfer, current_recorder, postponing_news, tell_other_threads


class _OuterStreams(threading.local):
    """The streams that were current outside each of this thread's open `with` blocks."""

    def __init__(self) -> None:
        self.streams: list[DeviceStream | None] = []


_outer = _OuterStreams()


def _enter(stream: DeviceStream) -> None:
    _refuse_in_a_graph("a graph records one sequence of work, so it cannot hold a stream or graph")
    _outer.streams.append(enter_stream(stream))


def _leave() -> None:
    leave_stream(_outer.streams.pop())


def _refuse_in_a_graph(reason: str) -> None:
    if is_recording():
        raise LaunchError(f"{reason}\nhelp: move this out of the `with fp.Graph()` block")


def as_device_stream(stream: Any) -> DeviceStream | None:
    """Converts what the user gave as a stream. None and 0 choose no stream, and give None."""
    if stream is None or (type(stream) is int and stream == 0):
        return None
    _refuse_in_a_graph("work that names a stream would run now, and not be part of the graph")
    found = stream.__fencepost_stream__() if isinstance(stream, Stream) else foreign_stream(stream)
    if found is None:
        raise LaunchError(
            f"a stream is an `fp.Stream`, one of PyTorch or CuPy, or None, not {stream!r}"
        )
    return found


class Stream:
    """A sequence of work on one device. Inside `with stream:`, this thread's work goes on it."""

    __module__ = "fencepost"

    def __init__(self, device: str | None = None) -> None:
        self._device = get_device(device)
        self._stream = self._device.new_stream()

    @property
    def device(self) -> str:
        """`"cpu"` or `"cuda:N"`."""
        return self._device.name

    def __repr__(self) -> str:
        return f"<fp.Stream on {self.device}>"

    def __enter__(self) -> Self:
        _enter(self._stream)
        return self

    def __exit__(self, *_: object) -> None:
        _leave()

    def __fencepost_stream__(self) -> DeviceStream:
        return self._stream

    def __cuda_stream__(self) -> tuple[int, int]:
        if self.device == CPU:
            raise TypeError("the stream is on the CPU")
        return 0, self._stream.handle

    def wait(self, event: Event) -> None:
        """Makes this stream's later work wait for the event. The host does not wait."""
        recorded = event.__fencepost_event__()
        if event.device == self.device:
            recorded.make_wait(self._stream)
        else:
            recorded.synchronize()

    def synchronize(self) -> None:
        """Waits for this stream's work, and raises any exception that a kernel raised."""
        refuse_to_wait_in_a_graph()
        self._device.synchronize(self._stream)


class Event:
    """A point in a stream's work, to wait for or to measure time from."""

    __module__ = "fencepost"

    def __init__(self, device: str | None = None) -> None:
        self._device = get_device(device)
        self._event = self._device.new_event()
        self._is_recorded = False

    @property
    def device(self) -> str:
        """`"cpu"` or `"cuda:N"`."""
        return self._device.name

    def __repr__(self) -> str:
        return f"<fp.Event on {self.device}>"

    def __fencepost_event__(self) -> DeviceEvent:
        """Returns the event behind this one, which has to have been recorded."""
        if not self._is_recorded:
            raise LaunchError("the event has not been recorded: call `event.record()` first")
        return self._event

    def record(self, stream: Any = None) -> Self:
        """Marks the end of the work so far on `stream`, or on the current stream."""
        _refuse_in_a_graph("a graph cannot hold an event")
        self._event.record(chosen_stream(self.device, as_device_stream(stream)))
        self._is_recorded = True
        return self

    def is_done(self) -> bool:
        """Returns whether the work before the event has ended, without waiting."""
        return self.__fencepost_event__().is_done()

    def synchronize(self) -> None:
        """Waits for the work before the event, and raises any exception that a kernel raised."""
        refuse_to_wait_in_a_graph()
        self.__fencepost_event__().synchronize()

    def seconds_since(self, start: Event) -> float:
        """Waits for both events, and returns the time between them on the device."""
        if start.device != self.device:
            raise LaunchError(f"one event is on {start.device}, and the other on {self.device}")
        start.synchronize()
        self.synchronize()
        return self._event.seconds_since(start._event)


class Graph:
    """Records the launches, fills and copies in a `with` block, and runs them at `launch()`.

    It keeps their arrays alive, and their code and numbers as they were when it was recorded.
    """

    __module__ = "fencepost"

    def __init__(self, device: str | None = None) -> None:
        self._device = get_device(device)
        self._graph: DeviceGraph | None = None
        self._is_complete = False
        self._block = ExitStack()
        self._work: list[BoundLaunch | Transfer] = []

    def __repr__(self) -> str:
        return f"<fp.Graph on {self._device.name}>"

    def __enter__(self) -> Self:
        _refuse_in_a_graph("a graph cannot hold another")
        if self._graph:
            raise LaunchError("the graph has been recorded already: make another `fp.Graph()`")
        self._graph = self._device.new_graph()
        _enter(self._graph.stream)
        self._work = self._block.enter_context(postponing_news())
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        assert self._graph
        self._block.close()
        _leave()
        try:
            self._graph.finish()
        except LaunchError:
            if failure is None:
                raise
        self._is_complete = failure is None

    def launch(self, stream: Any = None) -> None:
        """Runs the recorded work, on `stream` or on the current one."""
        _refuse_in_a_graph("a graph cannot be launched while one is being recorded")
        if current_recorder():
            raise LaunchError("a tape cannot record a graph: launch its kernels one by one")
        if not (self._graph and self._is_complete):
            raise LaunchError("the graph has no recording: write `with fp.Graph() as graph:` first")
        for work in self._work if attached else ():
            tell_other_threads(work)
        self._graph.launch(as_device_stream(stream))
