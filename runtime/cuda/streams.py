"""Streams, events and graphs on a GPU."""

from typing import Any

from ..device import Marker, Queue, Recording
from . import driver
from .context import Context
from .mailbox import Mailbox
from .ordering import LEGACY, Ordering


def new_queue(context: Context, device: str, *, is_blocking: bool) -> Queue:
    flags = 0 if is_blocking else driver.api().CUstream_flags.CU_STREAM_NON_BLOCKING
    handle = context.call("cuStreamCreate", flags)
    queue = Queue(int(handle), device=device)
    context.release_with(queue, "cuStreamDestroy", handle)
    return queue


class CudaMarker(Marker):
    def __init__(self, context: Context, mailbox: Mailbox) -> None:
        self._context, self._mailbox = context, mailbox
        self._event = context.call("cuEventCreate", 0)
        context.release_with(self, "cuEventDestroy", self._event)

    def record(self, queue: Queue | None) -> None:
        self._context.call("cuEventRecord", self._event, (queue or LEGACY).handle)

    def hold_back(self, queue: Queue) -> None:
        self._context.call("cuStreamWaitEvent", queue.handle, self._event, 0)

    def is_done(self) -> bool:
        try:
            self._context.call("cuEventQuery", self._event)
        except driver.DriverError as error:
            if error.name == "CUDA_ERROR_NOT_READY":
                return False
            raise
        return True

    def synchronize(self) -> None:
        self._context.call("cuEventSynchronize", self._event)
        self._mailbox.collect_if_written()

    def seconds_since(self, start: "CudaMarker") -> float:
        return self._context.call("cuEventElapsedTime", start._event, self._event) / 1000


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
        self._graph = self._context.call("cuStreamEndCapture", self.queue.handle)
        self._context.release_with(self, "cuGraphDestroy", self._graph)
        self._runnable = self._context.call("cuGraphInstantiate", self._graph, 0)
        self._context.release_with(self, "cuGraphExecDestroy", self._runnable)

    def launch(self, queue: Queue | None) -> None:
        def work(stream: int) -> None:
            self._mailbox.launched |= self.kernels
            driver.call("cuGraphLaunch", self._runnable, stream)

        self._ordering.submit(queue, [*self.owners.values()], work, self.kernels.values())
