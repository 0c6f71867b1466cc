"""Streams, events and graphs on a GPU."""

import ctypes
from typing import Any

from ..device import Marker, Queue, Recording
from . import driver
from .context import Context
from .foreign_graphs import is_legacy_barred
from .mailbox import Mailbox
from .ordering import Ordering


def new_queue(context: Context, device: str, *, is_blocking: bool) -> Queue:
    flags = 0 if is_blocking else driver.api().CUstream_flags.CU_STREAM_NON_BLOCKING
    handle = context.call("cuStreamCreate", flags)
    queue = Queue(int(handle), device=device)
    context.release_with(queue, "cuStreamDestroy", handle)
    return queue


class CudaMarker(Marker):
    def __init__(self, context: Context, mailbox: Mailbox, ordering: Ordering) -> None:
        self._context, self._mailbox, self._ordering = context, mailbox, ordering
        self._event = context.call("cuEventCreate", 0)
        context.release_with(self, "cuEventDestroy", self._event)

    def record(self, queue: Queue | None) -> None:
        stream = queue.handle if queue else 0
        with self._context.current():
            if not stream and is_legacy_barred():
                self._ordering.drain()
                stream = self._ordering.aside.handle
            driver.call("cuEventRecord", self._event, stream or driver.LEGACY_STREAM)

    def hold_back(self, queue: Queue) -> None:
        self._context.call("cuStreamWaitEvent", queue.handle, self._event, 0)

    def is_done(self) -> bool:
        try:
            self._context.call_beside_captures("cuEventQuery", self._event)
        except driver.DriverError as error:
            if error.name == "CUDA_ERROR_NOT_READY":
                return False
            raise
        return True

    def synchronize(self) -> None:
        self._context.call_beside_captures("cuEventSynchronize", self._event)
        self._mailbox.collect_if_written()

    def seconds_since(self, start: "CudaMarker") -> float:
        events = (ctypes.c_void_p(int(each._event)) for each in (start, self))
        elapsed = ctypes.c_float()
        with self._context.current(), driver.outside_any_capture():
            # CUDA 13's bindings would ask for the form of it that came with CUDA 12.8.
            driver.call_entry_point("cuEventElapsedTime", ctypes.byref(elapsed), *events)
        return elapsed.value / 1000


class CudaRecording(Recording):
    def __init__(self, context: Context, mailbox: Mailbox, ordering: Ordering, device: str) -> None:
        self._context, self._mailbox, self._ordering = context, mailbox, ordering
        self.owners: dict[int, Any] = {}
        self.kernels: dict[int, Any] = {}
        # Non-blocking and relaxed, so that compiling, allocating and other threads can go on.
        self.queue = new_queue(context, device, is_blocking=False)
        relaxed = driver.api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        context.call("cuStreamBeginCapture", self.queue.handle, relaxed)
        self.queue.recording = self

    def finish(self) -> None:
        self.queue.recording = None
        self._recursive = [kernel for kernel in self.kernels.values() if kernel.artifact.recursive]
        self._graph = self._context.call("cuStreamEndCapture", self.queue.handle)
        self._context.release_with(self, "cuGraphDestroy", self._graph)
        self._runnable = self._context.call_beside_captures("cuGraphInstantiate", self._graph, 0)
        self._context.release_with(self, "cuGraphExecDestroy", self._runnable)

    def launch(self, queue: Queue | None) -> None:
        def work(stream: int) -> None:
            for kernel in self._recursive:
                kernel.reserve_stack()
            self._mailbox.launched |= self.kernels
            driver.call("cuGraphLaunch", self._runnable, stream)

        self._ordering.submit(queue, [*self.owners.values()], work, self.kernels.values())
