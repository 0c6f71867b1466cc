"""One GPU."""

import atexit
import sys
from collections.abc import Sequence
from typing import Any

from ...compiler.building import getting_ready
from ...compiler.job import Artifact
from ...core.errors import LaunchError
from ...core.targets.target import Target, nvidia_target
from ..device import Device, HostBytes, Loaded, Marker, Memory, Queue, Recording, queue_on
from . import driver
from .context import Context
from .foreign_graphs import capture_on, is_capturing, is_legacy_barred
from .loader import CudaKernel
from .mailbox import Mailbox
from .memory import MemoryPool
from .ordering import LEGACY, Ordering, Owner
from .streams import CudaMarker, CudaRecording, new_queue


class CudaDevice(Device):
    def __init__(self, ordinal: int) -> None:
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
        self.target = target
        with getting_ready():
            self._context = Context(handle)
        self._ordinal = ordinal
        self._ordering = Ordering(self._context, self.name)
        with self._context.current(), driver.outside_any_capture():
            self._mailbox = Mailbox(self._context, self._ordering)
            self._pool = MemoryPool(self._context, self._ordering, ordinal)
        atexit.register(self._collect_at_exit)

    def _collect_at_exit(self) -> None:
        """Shows the output and the exception of a launch that nothing waited for."""
        if self._mailbox.launched and not driver.in_forked_child():
            self.synchronize()

    def can_run(self, target: Target) -> bool:
        return target.family == self.target.family and target.capability <= self.target.capability

    def load(self, artifact: Artifact) -> Loaded:
        return CudaKernel(artifact, self._ordinal, self._context, self._mailbox, self._ordering)

    def allocate(self, size: int) -> Memory:
        queue = queue_on(self.name, None) or LEGACY
        if queue.recording:
            return self._pool.allocate(size, LEGACY)
        if queue is not LEGACY:
            with self._context.current():
                capture = capture_on(queue)
            if capture or queue.find_handle:
                # Once and now, since a replay may come on any stream and waits for none of ours.
                aside = self._ordering.aside
                memory = self._ordering.run_aside(lambda _: self._pool.allocate(size, aside))
                memory.owner.usage.made_in = capture
                return memory
        return self._pool.allocate(size, queue)

    def allocate_for_ipc(self, size: int) -> Memory:
        memory = self._pool.allocate(size, None)
        memory.owner.usage.is_shared = True
        return memory

    def capture_of(self, owners: Sequence[Any]) -> Queue | None:
        return self._ordering.capture_of(owners)

    def allocate_pinned(self, size: int) -> HostBytes:
        return self._pool.allocate_pinned(size)

    def fill(self, memory: Memory, size: int, pattern: bytes) -> bool:
        periods = (n for n in (1, 2, 4) if pattern == pattern[:n] * (len(pattern) // n))
        if not (unit := next(periods, 0)) or memory.address % unit:
            return False

        def work(stream: int) -> None:
            value = int.from_bytes(pattern[:unit], "little")
            driver.call(f"cuMemsetD{8 * unit}Async", memory.address, value, size // unit, stream)

        self._ordering.submit(None, [memory.owner], work)
        return True

    def copy(self, target: Memory, source: Memory, size: int, queue: Queue | None = None) -> None:
        def work(stream: int) -> None:
            driver.call("cuMemcpyAsync", target.address, source.address, size, stream)

        self._ordering.submit(queue, [target.owner, source.owner], work)

    def write(self, memory: Memory, data: HostBytes) -> None:
        if data.size:
            stream, source = memory.owner.usage.last, data.ctypes.data
            with self._context.current(), driver.outside_any_capture():
                if not stream and is_legacy_barred():
                    self._ordering.drain()
                    stream = self._ordering.aside.handle
                stream = stream or driver.LEGACY_STREAM
                driver.call("cuMemcpyHtoDAsync", memory.address, source, data.size, stream)
                driver.call("cuStreamSynchronize", stream)  # `data` may be pinned, and change

    def read(self, address: int, data: HostBytes) -> None:
        self.synchronize()
        if data.size:
            self._context.call("cuMemcpyDtoH", data.ctypes.data, address, data.size)

    def share(self, memory: Memory, stream: int | None) -> None:
        if isinstance(memory.owner, Owner):
            memory.owner.usage.is_shared = True
        if stream is None or self.capture_of([memory.owner]):
            return
        consumer = Queue(stream)

        def hand_over(_: int) -> None:
            if is_capturing(consumer):
                self._ordering.graphs.keep(consumer, [memory.owner])
            else:
                self._ordering.wait(consumer, LEGACY)

        # By way of the legacy stream, since the consumer's may not outlive the call.
        self._ordering.submit(LEGACY, [memory.owner], hand_over)

    def synchronize(self, queue: Queue | None = None) -> None:
        if queue:
            self._context.call_beside_captures("cuStreamSynchronize", queue.handle)
            self._mailbox.collect_if_written()
        else:
            self._mailbox.collect()
            self._pool.free_waiting()

    def new_queue(self) -> Queue:
        return new_queue(self._context, self.name, is_blocking=True)

    def new_marker(self) -> Marker:
        return CudaMarker(self._context, self._mailbox, self._ordering)

    def new_recording(self) -> Recording:
        return CudaRecording(self._context, self._mailbox, self._ordering, self.name)
