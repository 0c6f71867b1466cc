"""A GPU's stream-ordered memory pool, in which neither allocating nor freeing waits for the GPU."""

import ctypes
from contextlib import suppress
from typing import Any

import numpy as np

from ..device import HostBytes, Memory, Queue
from . import driver
from .context import Context
from .foreign_graphs import is_capturing, is_legacy_barred
from .ordering import LEGACY, Bookmark, Ordering, Owner, Usage

KEPT_BYTES = 256 << 20
"""What the pool holds on to when it is idle, and how much shared memory may wait to be freed."""
_MOST_SPARE_BYTES = 4 << 30
"""Beyond that it keeps as much as is in use, up to this: mapping memory anew takes milliseconds."""
_STEP_BYTES = 32 << 20
_READY_BYTES, _READY_SIZES = KEPT_BYTES // 2, 64
_LEAST_BYTES = 64 << 10
"""What a waiting allocation counts for, so that small ones do not pile up either."""


class MemoryPool:
    def __init__(self, context: Context, ordering: Ordering, ordinal: int) -> None:
        self._context, self._ordering = context, ordering
        self._waiting: list[int] = []
        """Dropped memory that unseen work may still use. It is freed once the whole GPU is idle."""
        self._waiting_bytes = 0
        self._pool: Any = None
        self._used_bytes = self._threshold = 0
        self._ready: dict[int, list[int]] = {}
        """Dropped memory of the legacy stream, by size. Taking it again needs no driver call."""
        self._ready_bytes = 0
        self._unpooled: set[int] = set()
        """The addresses that came from `cuMemAlloc`."""
        api = driver.api()
        supported = api.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED
        if context.call("cuDeviceGetAttribute", supported, ordinal):
            # One of our own, since the settings of the default pool belong to the whole process.
            wanted = api.CUmemPoolProps()
            wanted.allocType = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
            wanted.location.type = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
            wanted.location.id = ordinal
            self._pool = context.call("cuMemPoolCreate", wanted)

    def _set_threshold(self) -> None:
        """The driver's is for all that the pool holds, in use or not."""
        used = self._used_bytes + -self._used_bytes % _STEP_BYTES
        threshold, api = KEPT_BYTES + used + min(used, _MOST_SPARE_BYTES), driver.api()
        if threshold != self._threshold and self._pool is not None:
            self._threshold = threshold
            name = api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
            driver.call("cuMemPoolSetAttribute", self._pool, name, api.cuuint64_t(threshold))

    def allocate(self, size: int, queue: Queue | None) -> Memory:
        """Memory that is ready on the stream; or with None, memory from outside the pool."""
        size = max(4, size + -size % 4)
        if queue is LEGACY and (ready := self._ready.get(size)):
            with suppress(IndexError):  # another thread was first
                address = ready.pop()
                self._ready_bytes -= size
                self._used_bytes += size
                return Memory(address, Owner(Usage(LEGACY), self._free, address, size))
        with self._context.current(), driver.outside_any_capture():
            if self._waiting_bytes > KEPT_BYTES:
                self.free_waiting()
            try:
                address = self._take(size, queue)
            except MemoryError:
                address = self._take_after_freeing(size, queue)
            self._used_bytes += size
            self._set_threshold()
        return Memory(address, Owner(Usage(queue or LEGACY), self._free, address, size))

    def _take(self, size: int, queue: Queue | None) -> int:
        if self._pool is None or queue is None:
            self._unpooled.add(address := int(driver.call("cuMemAlloc", size)))
            return address

        def take(stream: int) -> int:
            return int(driver.call("cuMemAllocFromPoolAsync", size, self._pool, stream))

        if not queue.handle and is_legacy_barred():
            return self._ordering.run_aside(take)
        return take(queue.handle or driver.LEGACY_STREAM)

    def _take_after_freeing(self, size: int, queue: Queue | None) -> int:
        self._ordering.drain()
        self._ordering.drop_finished()
        self._free_ready()
        self.free_waiting()
        self._ordering.drain()
        if self._pool is not None:
            driver.call("cuStreamSynchronize", self._ordering.aside.handle)
            driver.call("cuMemPoolTrimTo", self._pool, 0)
        try:
            return self._take(size, queue)
        except MemoryError:
            free, total = driver.call("cuMemGetInfo")
            raise MemoryError(
                f"the GPU is out of memory: {size:,} bytes were asked for, and {free:,} of its "
                f"{total:,} are free\nhelp: delete arrays that are no longer needed; PyTorch, CuPy "
                "and JAX also keep memory in pools of their own"
            ) from None

    def _give_back(self, address: int, queue: Queue) -> None:
        if address in self._unpooled:
            self._unpooled.remove(address)
            return driver.call("cuMemFree", address)
        if isinstance(queue, Bookmark):
            self._ordering.wait(self._ordering.aside, queue)
            queue = self._ordering.aside
        driver.call("cuMemFreeAsync", address, queue.handle or driver.LEGACY_STREAM)

    def _release(self, address: int, size: int, queue: Queue | None) -> None:
        """`queue` is behind all work on the memory. None if no stream is known to be."""
        if queue is None or (is_capturing(queue) if queue.handle else is_legacy_barred()):
            self._waiting.append(address)
            self._waiting_bytes += max(size, _LEAST_BYTES)
        else:
            self._give_back(address, queue)

    def _free(self, address: int, size: int, usage: Usage) -> None:
        self._used_bytes -= size
        is_plain = not (usage.is_shared or usage.last) and len(usage.queues) == 1
        if is_plain and size <= _READY_BYTES // 2:
            self._ready.setdefault(size, []).append(address)
            self._ready_bytes += size
            if self._ready_bytes <= _READY_BYTES and len(self._ready) <= _READY_SIZES:
                return
            address = 0
        if driver.in_forked_child():
            return
        # It fails only if the context is lost, which has been or will be reported where it matters.
        with suppress(driver.DriverError), self._context.current(), driver.outside_any_capture():
            self._set_threshold()
            if not address:
                self._free_ready()
            else:
                self._release(address, size, None if usage.is_shared else usage.behind_all())

    def _free_ready(self) -> None:
        ready, self._ready, self._ready_bytes = self._ready, {}, 0
        for size, addresses in list(ready.items()):
            with suppress(IndexError):
                while True:
                    self._release(addresses.pop(), size, LEGACY)

    def free_waiting(self) -> None:
        with self._ordering.lock:
            self._ordering.graphs.drop_destroyed()
        if self._waiting:
            waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
            with self._context.current(), driver.outside_any_capture():
                self._ordering.drain()
                for address in waiting:
                    self._give_back(address, self._ordering.aside)

    def allocate_pinned(self, size: int) -> HostBytes:
        with self._context.current(), driver.outside_any_capture():
            portable = driver.api().CU_MEMHOSTALLOC_PORTABLE
            try:
                address = int(driver.call("cuMemHostAlloc", max(size, 1), portable))
            except MemoryError:
                raise MemoryError(f"the host cannot pin {size:,} more bytes") from None
        owner: Any = (ctypes.c_uint8 * max(size, 1)).from_address(address)
        self._context.release_with(owner, "cuMemFreeHost", address)
        return np.frombuffer(owner, np.uint8)[:size]
