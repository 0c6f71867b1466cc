"""The graphs that PyTorch and CuPy capture, which may be replayed until they are destroyed."""

import ctypes
import functools
from typing import Any

from ..device import Queue
from . import driver

_SEMAPHORE_BYTES = 32


@functools.cache
def _libc() -> Any:
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    return libc


def _capture_on(queue: Queue) -> tuple[int, Any] | None:
    """The number of the capture that the stream is in, and its `CUgraph`."""
    if queue.handle:
        status, number, graph, *_ = driver.call("cuStreamGetCaptureInfo", queue.handle)
        if status == driver.api().CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_ACTIVE:
            return int(number), graph
    return None


class ForeignGraph:
    def __init__(self, queue: Queue, number: int, graph: Any) -> None:
        self.queue, self._number = queue, number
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

    def is_being_captured(self) -> bool:
        capture = _capture_on(self.queue)
        return capture is not None and capture[0] == self._number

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

    def capturing(self, queue: Queue) -> ForeignGraph | None:
        if (capture := _capture_on(queue)) is None:
            return None
        if capture[0] not in self._live:
            self.drop_destroyed()
            self._live[capture[0]] = ForeignGraph(queue, *capture)
        return self._live[capture[0]]

    def drop_destroyed(self) -> None:
        for number, graph in list(self._live.items()):
            if graph.release_if_destroyed():
                del self._live[number]
