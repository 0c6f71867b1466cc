"""A device's streams and graphs, and the stream that each thread's work goes to."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from ..core.errors import LaunchError

LEGACY_HANDLE = 1
"""`CU_STREAM_LEGACY`, the handle that always means the legacy default stream."""


PER_THREAD_HANDLE = 2
"""`CU_STREAM_PER_THREAD`, the handle by which each thread names its own default stream."""


class DeviceStream:
    """A stream of ours or of another library.

    `handle` is its CUDA handle, which stays valid as long as `keeper` lives. It is 0 for the legacy
    default stream, and for every stream on the CPU.
    """

    __slots__ = ("__weakref__", "device", "find_handle", "graph", "handle", "keeper")

    def __init__(
        self,
        handle: int,
        keeper: object = None,
        device: str | None = None,
        find_handle: Callable[[], int] | None = None,
    ) -> None:
        self.handle = 0 if handle == LEGACY_HANDLE else handle  # both name the same stream
        self.keeper = keeper
        self.device = device
        """The device's name if the stream belongs to an `fp.Stream` or an `fp.Graph`, else None."""
        self.graph: DeviceGraph | None = None
        """The `fp.Graph` that is recording this stream's work, if one is."""
        self.find_handle = find_handle if self.handle else None
        """For a *transient* stream, a function that asks its owner for the handle again.

        A stream is transient if `keeper` cannot keep its handle valid: the owner may destroy the
        stream at any time, or the handle names a different stream in each thread.
        """

    def is_open(self) -> bool:
        """Whether the handle is still valid. Only that of a transient stream can cease to be."""
        try:
            return self.find_handle is None or self.find_handle() == self.handle
        except RuntimeError:  # cuda.core raises this for a closed stream
            return False


class _CurrentStream(threading.local):
    stream: DeviceStream | None = None


current = _CurrentStream()
"""Holds the stream of this thread's innermost `with stream:`, `with graph:` or `joining_capture`.
"""


entered: list[None] = []
"""Has an item for each such block that is open in any thread. The native launcher holds the list.
"""


def enter_stream(stream: DeviceStream) -> DeviceStream | None:
    """Makes a stream this thread's current one, and returns the one to give to `leave_stream`."""
    entered.append(None)
    outer, current.stream = current.stream, stream
    return outer


def leave_stream(outer: DeviceStream | None) -> None:
    current.stream = outer
    entered.pop()


def chosen_stream(device: str, given: DeviceStream | None) -> DeviceStream | None:
    """Returns the stream that the user chose for work on this device: `given`, or the current one.

    A `with stream:` for another device is ignored. A `given` stream or a graph on another device
    raises `LaunchError`.
    """
    stream = given or current.stream
    if stream is None or stream.device in (device, None):
        return stream
    if given or stream.graph:
        what = "graph" if stream.graph else "stream"
        raise LaunchError(
            f"the {what} is on {stream.device}, but this work is on {device}\n"
            f'help: make one there, with `fp.{what.title()}(device="{device}")`'
        )
    return None


_UNCHANGED = nullcontext()


def using_stream(stream: DeviceStream | None) -> AbstractContextManager[None]:
    """Returns a context in which a stream is this thread's current one. None changes nothing."""
    return _using_stream(stream) if stream else _UNCHANGED


@contextmanager
def _using_stream(stream: DeviceStream) -> Generator[None]:
    outer = enter_stream(stream)
    try:
        yield
    finally:
        leave_stream(outer)


def is_recording() -> bool:
    """Whether this thread is inside a `with fp.Graph()` block."""
    return bool(current.stream and current.stream.graph)


def refuse_to_wait_in_a_graph() -> None:
    if is_recording():
        raise LaunchError(
            "nothing runs while a graph is being recorded, so there is nothing to wait for\n"
            "help: move this after the `with` block and `graph.launch()`"
        )


class DeviceGraph(ABC):
    """The back end's side of `fp.Graph`. Until `finish`, work on `stream` is recorded, not run."""

    stream: DeviceStream

    @abstractmethod
    def finish(self) -> None:
        """Ends the recording, and prepares the graph for launching."""

    @abstractmethod
    def launch(self, stream: DeviceStream | None) -> None: ...
