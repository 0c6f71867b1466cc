"""Keeps our memory alive for the graphs that other libraries, such as PyTorch and CuPy, capture.

Such a graph may be replayed at any time until it is destroyed.
"""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..current_stream import DeviceStream
from . import driver

_SEMAPHORE_BYTES = 32
_ACTIVE, _CAPTURE_IMPLICIT = 1, 906
"""`CU_STREAM_CAPTURE_STATUS_ACTIVE` and `CUDA_ERROR_STREAM_CAPTURE_IMPLICIT`."""


@functools.cache
def _libc() -> Any:
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    return libc


def is_capturing(stream: DeviceStream) -> bool:
    return stream.handle > 0 and bool(driver.call("cuStreamIsCapturing", stream.handle))


@functools.cache
def legacy_probe() -> Callable[[], int]:
    """Returns a function that harmlessly queries the legacy stream, and returns the error code."""
    query = driver.entry_point("cuStreamIsCapturing", may_block=False)
    return functools.partial(query, None, ctypes.byref(ctypes.c_int()))


def is_legacy_blocked() -> bool:
    """Whether a blocking stream is in a capture, which any use of the legacy stream would break."""
    return legacy_probe()() == _CAPTURE_IMPLICIT


class StreamCapture(NamedTuple):
    """One stream capture, with the driver's id for it and the handle of its graph."""

    stream: DeviceStream
    number: int
    graph: int

    def is_active(self) -> bool:
        now = capture_on(self.stream) if self.stream.is_open() else None
        return now is not None and now.number == self.number


def capture_on(stream: DeviceStream) -> StreamCapture | None:
    """Returns the capture that is active on a stream, if one is."""
    if not stream.handle:
        return None
    status, number, graph = ctypes.c_int(), ctypes.c_uint64(), ctypes.c_uint64()
    results = map(ctypes.byref, (status, number, graph))
    raw_stream = ctypes.c_void_p(stream.handle)
    # CUDA 13's bindings would ask for the version of this call that came with CUDA 12.3.
    driver.call_entry_point("cuStreamGetCaptureInfo", raw_stream, *results, None, None)
    return StreamCapture(stream, number.value, graph.value) if status.value == _ACTIVE else None


class ForeignGraph:
    """Another library's graph, with a semaphore that the driver posts when it is destroyed."""

    def __init__(self, graph: int) -> None:
        self.owners: dict[int, object] = {}
        """The allocations of ours that the graph uses, by their `id`."""
        # The driver calls a user object's destructor once the graph, its instances and their
        # launches have all gone. Python may have exited by then, so it is a C function.
        libc, api = _libc(), driver.api()
        self._ended = ctypes.c_void_p(libc.malloc(_SEMAPHORE_BYTES))
        libc.sem_init(self._ended, 0, 0)
        post = api.CUhostFn(ctypes.cast(libc.sem_post, ctypes.c_void_p).value)
        flags = api.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
        token = driver.call("cuUserObjectCreate", self._ended.value, post, 1, flags)
        move = api.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE
        driver.call("cuGraphRetainUserObject", graph, token, 1, move)

    def release_if_destroyed(self) -> bool:
        """Lets go of the allocations if the graph is gone, and returns whether it is."""
        if _libc().sem_trywait(self._ended):
            return False
        _libc().free(self._ended)
        self.owners.clear()
        return True


class ForeignGraphs:
    """The foreign graphs that use our memory.

    A caller has to hold the device's lock, and to have its context current.
    """

    def __init__(self) -> None:
        self._live: dict[int, ForeignGraph] = {}

    def keep(self, stream: DeviceStream, owners: Sequence[object]) -> None:
        """If the stream is capturing a graph, keeps `owners` alive as long as that graph lives."""
        if owners and (capture := capture_on(stream)):
            if capture.number not in self._live:
                self.drop_destroyed()
                self._live[capture.number] = ForeignGraph(capture.graph)
            self._live[capture.number].owners |= {id(owner): owner for owner in owners}

    def drop_destroyed(self) -> None:
        for number, graph in list(self._live.items()):
            if graph.release_if_destroyed():
                del self._live[number]
