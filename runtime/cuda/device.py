"""One NVIDIA GPU as a `Device`."""

import atexit
import sys
from collections.abc import Sequence
from typing import Any

from ...compiler.job import Artifact
from ...core.errors import LaunchError
from ...core.targets.target import Target, nvidia_target, specific_target
from ..current_stream import DeviceGraph, DeviceStream, chosen_stream, current
from ..device import Device, DeviceEvent, HostBytes, LoadedKernel, Memory
from . import driver
from .context import PrimaryContext
from .foreign_graphs import capture_on, is_capturing, is_legacy_blocked
from .host_words import HostWords
from .loader import CudaKernel
from .mailbox import Mailbox
from .memory import MemoryPool
from .ordering import LEGACY, Allocation, StreamOrdering
from .streams import CudaEvent, CudaGraph, new_stream


class CudaDevice(Device):
    def __init__(self, ordinal: int, context: PrimaryContext) -> None:
        handle, attributes = driver.call("cuDeviceGet", ordinal), driver.api().CUdevice_attribute
        self.name = sys.intern(f"cuda:{ordinal}")
        self.model = driver.call("cuDeviceGetName", 256, handle).partition(b"\0")[0].decode()
        major, minor = (
            driver.call("cuDeviceGetAttribute", attribute, handle)
            for attribute in (
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        target = nvidia_target(10 * major + minor)
        if target is None:
            raise LaunchError(
                f"the {self.model} is sm_{major}{minor}, and the oldest target is sm_50"
            )
        self.target, self.specific_target = target, specific_target(10 * major + minor)
        self._capability = 10 * major + minor
        self._context, self._ordinal = context, ordinal
        self._words: HostWords | None = None
        self._ordering = StreamOrdering(self._context, self.name)
        with self._context.current(), driver.relaxed_capture_mode():
            self._mailbox = Mailbox(self._context, self._ordering)
            self._pool = MemoryPool(self._context, self._ordering, ordinal)
        atexit.register(self._collect_at_exit)

    def _collect_at_exit(self) -> None:
        """Shows the output and the exception of a launch that nothing waited for."""
        if self._mailbox.launched and not driver.in_forked_child():
            self.synchronize()

    def can_run(self, target: Target) -> bool:
        return target.family == self.target.family and target.runs_on(self._capability)

    def load(self, artifact: Artifact) -> LoadedKernel:
        return CudaKernel(artifact, self._ordinal, self._context, self._mailbox, self._ordering)

    def allocate(self, size: int) -> Memory:
        stream = chosen_stream(self.name, None) or LEGACY
        if stream.graph:
            return self._pool.allocate(size, LEGACY)
        if stream is not LEGACY:
            with self._context.current():
                capture = capture_on(stream)
            if capture or stream.find_handle:
                # Allocate now and outside the capture, since a replay may run on any stream and
                # waits for none of ours. A transient stream must not be remembered either.
                private_stream = self._ordering.private_stream
                memory = self._ordering.run_on_private_stream(
                    lambda _: self._pool.allocate(size, private_stream)
                )
                memory.owner.usage.producing_capture = capture
                return memory
        return self._pool.allocate(size, stream)

    def new_place(self, layout: Any) -> tuple[int, Any, Any, Any]:
        if current.stream is None and (cached := self._pool.reuse(layout.end)):
            return cached.address, layout, cached.usage, cached
        return super().new_place(layout)

    def release_memory(self) -> None:
        self.synchronize()
        self._pool.release_idle()

    def allocate_word_to_read(self) -> Memory:
        with self._mailbox.lock:
            self._words = self._words or HostWords(self._context)
        return self._words.take() or super().allocate_word_to_read()

    def allocate_for_ipc(self, size: int) -> Memory:
        memory = self._pool.allocate(size, None)
        memory.owner.usage.is_shared = True
        return memory

    def capturing_stream(self, owners: Sequence[Any]) -> DeviceStream | None:
        return self._ordering.capturing_stream(owners)

    def is_capturing(self, stream: DeviceStream) -> bool:
        with self._context.current():
            return is_capturing(stream)

    def is_private(self, owner: Any) -> bool:
        return type(owner) is Allocation and not owner.usage.is_shared

    def allocate_pinned(self, size: int) -> HostBytes:
        return self._pool.allocate_pinned(size)

    def fill(self, memory: Memory, size: int, pattern: bytes) -> bool:
        periods = (n for n in (1, 2, 4) if pattern == pattern[:n] * (len(pattern) // n))
        if not (unit := next(periods, 0)) or memory.address % unit:
            return False

        def work(raw_stream: int) -> None:
            value = int.from_bytes(pattern[:unit], "little")
            driver.call(
                f"cuMemsetD{8 * unit}Async", memory.address, value, size // unit, raw_stream
            )

        self._ordering.submit(None, [memory.owner], work)
        return True

    def copy(
        self, target: Memory, source: Memory, size: int, stream: DeviceStream | None = None
    ) -> None:
        def work(raw_stream: int) -> None:
            driver.call("cuMemcpyAsync", target.address, source.address, size, raw_stream)

        self._ordering.submit(stream, [target.owner, source.owner], work)

    def write(self, memory: Memory, data: HostBytes) -> None:
        if data.size:
            raw_stream, source = memory.owner.usage.last, data.ctypes.data
            with self._context.current(), driver.relaxed_capture_mode():
                if not raw_stream and is_legacy_blocked():
                    self._ordering.drain()
                    raw_stream = self._ordering.private_stream.handle
                raw_stream = raw_stream or driver.LEGACY_STREAM
                driver.call("cuMemcpyHtoDAsync", memory.address, source, data.size, raw_stream)
                driver.call("cuStreamSynchronize", raw_stream)  # `data` may be pinned and be reused

    def read(self, address: int, data: HostBytes) -> None:
        self.synchronize()
        if data.size:
            self._context.call("cuMemcpyDtoH", data.ctypes.data, address, data.size)

    def read_element(self, address: int, owner: Any, size: int) -> bytes:
        if self._words and address in self._words.addresses:
            self._finish_waiting(is_done=self._mailbox.wait_for_all())
            return self._words.read(address, size)
        if type(owner) is Allocation and not (owner.usage.last or owner.usage.is_shared):
            data = self._mailbox.read_after_all(address, size)
            if data is not None:
                self._finish_waiting(is_done=True)
                return data
        return super().read_element(address, owner, size)

    def _finish_waiting(self, *, is_done: bool) -> None:
        """Synchronizes in full if a quick wait did not suffice, or if memory awaits release."""
        if not is_done or self._pool.has_deferred or self._ordering.holds_foreign_arrays:
            self.synchronize()

    def share(self, memory: Memory, raw_stream: int | None) -> None:
        if isinstance(memory.owner, Allocation):
            memory.owner.usage.is_shared = True
        if raw_stream is None or self.capturing_stream([memory.owner]):
            return
        consumer = DeviceStream(raw_stream)

        def hand_over(_: int) -> None:
            if is_capturing(consumer):
                self._ordering.graphs.keep(consumer, [memory.owner])
            else:
                self._ordering.wait(consumer, LEGACY)

        # This goes through the legacy stream, since the consumer's may not outlive the call.
        self._ordering.submit(LEGACY, [memory.owner], hand_over)

    def synchronize(self, stream: DeviceStream | None = None) -> None:
        if stream:
            self._context.call_during_captures("cuStreamSynchronize", stream.handle)
            self._mailbox.collect_if_written()
        else:
            self._mailbox.collect()
            self._pool.free_deferred()

    def exception_count(self) -> int:
        return self._mailbox.exception_count

    def new_stream(self) -> DeviceStream:
        return new_stream(self._context, self.name, is_blocking=True)

    def new_event(self) -> DeviceEvent:
        return CudaEvent(self._context, self._mailbox, self._ordering)

    def new_graph(self) -> DeviceGraph:
        return CudaGraph(self._context, self._mailbox, self._ordering, self.name)
