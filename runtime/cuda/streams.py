"""Streams, events and graphs on a GPU."""

import ctypes
from typing import Any

from ..current_stream import DeviceGraph, DeviceStream
from ..device import DeviceEvent
from . import driver
from .context import PrimaryContext
from .foreign_graphs import is_legacy_blocked
from .mailbox import Mailbox
from .ordering import StreamOrdering


def new_stream(context: PrimaryContext, device: str, *, is_blocking: bool) -> DeviceStream:
    flags = 0 if is_blocking else driver.api().CUstream_flags.CU_STREAM_NON_BLOCKING
    handle = context.call("cuStreamCreate", flags)
    stream = DeviceStream(int(handle), device=device)
    context.release_with(stream, "cuStreamDestroy", handle)
    return stream


class CudaEvent(DeviceEvent):
    def __init__(self, context: PrimaryContext, mailbox: Mailbox, ordering: StreamOrdering) -> None:
        self._context, self._mailbox, self._ordering = context, mailbox, ordering
        self._event = context.call("cuEventCreate", 0)
        context.release_with(self, "cuEventDestroy", self._event)

    def record(self, stream: DeviceStream | None) -> None:
        raw_stream = stream.handle if stream else 0
        with self._context.current():
            if not raw_stream and is_legacy_blocked():
                self._ordering.drain()
                raw_stream = self._ordering.private_stream.handle
            driver.call("cuEventRecord", self._event, raw_stream or driver.LEGACY_STREAM)

    def make_wait(self, stream: DeviceStream) -> None:
        self._context.call("cuStreamWaitEvent", stream.handle, self._event, 0)

    def is_done(self) -> bool:
        try:
            self._context.call_during_captures("cuEventQuery", self._event)
        except driver.DriverError as error:
            if error.name == "CUDA_ERROR_NOT_READY":
                return False
            raise
        return True

    def synchronize(self) -> None:
        self._context.call_during_captures("cuEventSynchronize", self._event)
        self._mailbox.collect_if_written()

    def seconds_since(self, start: "CudaEvent") -> float:
        events = (ctypes.c_void_p(int(each._event)) for each in (start, self))
        elapsed = ctypes.c_float()
        with self._context.current(), driver.relaxed_capture_mode():
            # CUDA 13's bindings would ask for the version of this call that came with CUDA 12.8.
            driver.call_entry_point("cuEventElapsedTime", ctypes.byref(elapsed), *events)
        return elapsed.value / 1000


class CudaGraph(DeviceGraph):
    """A CUDA graph, made by stream capture. It keeps its work's memory and kernels alive."""

    def __init__(
        self, context: PrimaryContext, mailbox: Mailbox, ordering: StreamOrdering, device: str
    ) -> None:
        self._context, self._mailbox, self._ordering = context, mailbox, ordering
        self.owners: dict[int, Any] = {}
        self.kernels: dict[int, Any] = {}
        # The stream is non-blocking and the capture relaxed, so that compiling, allocating and
        # other threads can go on meanwhile.
        self.stream = new_stream(context, device, is_blocking=False)
        relaxed = driver.api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        context.call("cuStreamBeginCapture", self.stream.handle, relaxed)
        self.stream.graph = self

    def finish(self) -> None:
        self.stream.graph = None
        self._recursive = [kernel for kernel in self.kernels.values() if kernel.artifact.recursive]
        self._graph = self._context.call("cuStreamEndCapture", self.stream.handle)
        self._context.release_with(self, "cuGraphDestroy", self._graph)
        self._runnable = self._context.call_during_captures("cuGraphInstantiate", self._graph, 0)
        self._context.release_with(self, "cuGraphExecDestroy", self._runnable)

    def launch(self, stream: DeviceStream | None) -> None:
        def work(raw_stream: int) -> None:
            for kernel in self._recursive:
                kernel.reserve_stack()
            self._mailbox.launched |= self.kernels
            driver.call("cuGraphLaunch", self._runnable, raw_stream)

        self._ordering.submit(stream, [*self.owners.values()], work, self.kernels.values())
