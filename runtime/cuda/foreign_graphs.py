"""The graphs that PyTorch and CuPy capture, which may be replayed until they are destroyed."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..device import DeviceStream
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
    """Gives the driver's return code for a question about the legacy stream, which does no harm."""
    query = driver.entry_point("cuStreamIsCapturing", may_block=False)
    return functools.partial(query, None, ctypes.byref(ctypes.c_int()))


def is_legacy_blocked() -> bool:
    """Whether a blocking stream is capturing, which any use of the legacy stream would ruin."""
    return legacy_probe()() == _CAPTURE_IMPLICIT


class Capture(NamedTuple):
    stream: DeviceStream
    number: int
    graph: int

    def is_active(self) -> bool:
        now = capture_on(self.stream) if self.stream.is_open() else None
        return now is not None and now.number == self.number


def capture_on(stream: DeviceStream) -> Capture | None:
    if not stream.handle:
        return None
    status, number, graph = ctypes.c_int(), ctypes.c_uint64(), ctypes.c_uint64()
    results = map(ctypes.byref, (status, number, graph))
    raw_stream = ctypes.c_void_p(stream.handle)
    # CUDA 13's bindings would ask for the form of it that came with CUDA 12.3.
    driver.call_entry_point("cuStreamGetCaptureInfo", raw_stream, *results, None, None)
    return Capture(stream, number.value, graph.value) if status.value == _ACTIVE else None


class ForeignGraph:
    def __init__(self, graph: int) -> None:
        self.owners: dict[int, object] = {}
        """Of the memory of ours that it uses."""
        # The driver calls a user object's destructor once the graph, its instances and their
        # launches have all gone. That may be after Python has, so it is a function of C's.
        libc, api = _libc(), driver.api()
        self._ended = ctypes.c_void_p(libc.malloc(_SEMAPHORE_BYTES))
        libc.sem_init(self._ended, 0, 0)
        post = api.CUhostFn(ctypes.cast(libc.sem_post, ctypes.c_void_p).value)
        flags = api.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
        token = driver.call("cuUserObjectCreate", self._ended.value, post, 1, flags)
        move = api.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE
        driver.call("cuGraphRetainUserObject", graph, token, 1, move)

    def release_if_destroyed(self) -> bool:
        if _libc().sem_trywait(self._ended):
            return False
        _libc().free(self._ended)
        self.owners.clear()
        return True


class ForeignGraphs:
    """Those that use memory of ours. The caller holds the device's lock, and has its context."""

    def __init__(self) -> None:
        self._live: dict[int, ForeignGraph] = {}

    def keep(self, stream: DeviceStream, owners: Sequence[object]) -> None:
        """Keeps them alive as long as the graph that the stream is capturing, if it is."""
        if owners and (capture := capture_on(stream)):
            if capture.number not in self._live:
                self.drop_destroyed()
                self._live[capture.number] = ForeignGraph(capture.graph)
            self._live[capture.number].owners |= {id(owner): owner for owner in owners}

    def drop_destroyed(self) -> None:
        for number, graph in list(self._live.items()):
            if graph.release_if_destroyed():
                del self._live[number]
