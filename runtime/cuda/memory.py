"""A GPU's stream-ordered memory pool, in which neither allocating nor freeing waits for the GPU."""

import ctypes
from contextlib import suppress
from typing import Any

import numpy as np

from ..current_stream import DeviceStream
from ..device import HostBytes, Memory
from . import driver
from .context import PrimaryContext
from .foreign_graphs import is_capturing, is_legacy_blocked
from .ordering import LEGACY, Allocation, ProxyEvent, StreamOrdering, StreamUsage

KEPT_BYTES = 256 << 20
"""How much the pool keeps when it is idle, and how much memory may await a deferred free."""
_MAX_SPARE_BYTES = 4 << 30
"""The pool also keeps as much as is in use, up to this, since mapping memory takes milliseconds."""
_STEP_BYTES = 32 << 20
_MAX_CACHED_BYTES, _MAX_CACHED_SIZES = KEPT_BYTES // 2, 64
_SCARCE = 8
"""Once less than an eighth of the GPU is free, the pool keeps nothing for a loop's next arrays."""
_MIN_DEFERRED_BYTES = 64 << 10
"""A deferred free counts for at least this, so that small ones do not pile up either."""


def _rounded(size: int) -> int:
    """Returns the size of an allocation: whole words, which an atomic on a byte may touch."""
    return size + -size % 4 or 4


class MemoryPool:
    """Allocates a GPU's memory.

    A dropped allocation is cached for reuse, freed in stream order, or deferred until the GPU is
    idle, depending on which streams and libraries have used it.
    """

    def __init__(self, context: PrimaryContext, ordering: StreamOrdering, ordinal: int) -> None:
        self._context, self._ordering = context, ordering
        self._deferred: list[int] = []
        """Dropped memory that unknown work may still use. It is freed once the whole GPU is idle.
        """
        self._deferred_bytes = 0
        self._pool: Any = None
        self._used_bytes = self._threshold = 0
        self._cached: dict[int, list[tuple[int, StreamUsage]]] = {}
        """Dropped memory of the legacy stream, by size. Reusing it needs no driver call."""
        self._cached_bytes = 0
        self._dropped_sizes: set[int] = set()
        """The bit lengths of the sizes of the large arrays that have been dropped."""
        self._working_bytes = 0
        """The most that was in use when such a size was asked for again, as it is in a loop."""
        self._unpooled: set[int] = set()
        """The addresses that came from `cuMemAlloc`."""
        api = driver.api()
        supported = api.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED
        if context.call("cuDeviceGetAttribute", supported, ordinal):
            # The pool is our own, since the default pool's settings affect the whole process.
            wanted = api.CUmemPoolProps()
            wanted.allocType = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
            wanted.location.type = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
            wanted.location.id = ordinal
            self._pool = context.call("cuMemPoolCreate", wanted)

    def _set_threshold(self) -> None:
        """Updates the driver's release threshold, which counts memory in use as well as spare."""
        used = self._used_bytes + -self._used_bytes % _STEP_BYTES
        spare = max(min(used, _MAX_SPARE_BYTES), self._working_bytes - used)
        threshold, api = KEPT_BYTES + used + spare, driver.api()
        if threshold != self._threshold and self._pool is not None:
            self._threshold = threshold
            name = api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
            driver.call("cuMemPoolSetAttribute", self._pool, name, api.cuuint64_t(threshold))

    def reuse(self, size: int) -> Allocation | None:
        """Returns cached memory of this size, which is ready on the legacy stream, or None."""
        size = _rounded(size)
        try:
            address, usage = self._cached[size].pop()
        except LookupError:
            return None
        self._cached_bytes -= size
        self._used_bytes += size
        return Allocation(usage, self._free, address, size)

    def allocate(self, size: int, stream: DeviceStream | None) -> Memory:
        """Returns memory that is ready on `stream`. With None, it comes from outside the pool."""
        if stream is LEGACY and (cached := self.reuse(size)):
            return Memory(cached.address, cached)
        size = _rounded(size)
        with self._context.current(), driver.relaxed_capture_mode():
            if self._deferred_bytes > KEPT_BYTES:
                self.free_deferred()
            try:
                address = self._take(size, stream)
            except MemoryError:
                address = self._take_after_freeing(size, stream)
            self._used_bytes += size
            if size.bit_length() in self._dropped_sizes and self._used_bytes > self._working_bytes:
                free, total = driver.call("cuMemGetInfo")
                self._working_bytes = self._used_bytes if free > total // _SCARCE else 0
                self._set_threshold()
            elif self._used_bytes + KEPT_BYTES > self._threshold:  # or else the next free sets it
                self._set_threshold()
        return Memory(address, Allocation(StreamUsage(stream or LEGACY), self._free, address, size))

    def _take(self, size: int, stream: DeviceStream | None) -> int:
        """Allocates from the driver, and returns the address."""
        if self._pool is None or stream is None:
            self._unpooled.add(address := int(driver.call("cuMemAlloc", size)))
            return address

        def take(raw_stream: int) -> int:
            return int(driver.call("cuMemAllocFromPoolAsync", size, self._pool, raw_stream))

        if not stream.handle and is_legacy_blocked():
            return self._ordering.run_on_private_stream(take)
        return take(stream.handle or driver.LEGACY_STREAM)

    def release_idle(self) -> None:
        """Waits for the GPU, and gives all memory that no array uses back to the driver."""
        with self._context.current(), driver.relaxed_capture_mode():
            self._dropped_sizes, self._working_bytes = set(), 0
            self._set_threshold()
            self._ordering.drain()
            self._ordering.drop_finished()
            self._free_cached()
            self.free_deferred()
            self._ordering.drain()
            if self._pool is not None:
                driver.call("cuStreamSynchronize", self._ordering.private_stream.handle)
                driver.call("cuMemPoolTrimTo", self._pool, 0)

    @property
    def has_deferred(self) -> bool:
        """Whether `free_deferred` may have work to do."""
        return bool(self._deferred or self._ordering.captured)

    def _take_after_freeing(self, size: int, stream: DeviceStream | None) -> int:
        """Frees all that can be freed, and tries `_take` once more."""
        self.release_idle()
        try:
            return self._take(size, stream)
        except MemoryError:
            free, total = driver.call("cuMemGetInfo")
            raise MemoryError(
                f"the GPU is out of memory: {size:,} bytes were asked for, and {free:,} of its "
                f"{total:,} are free\nhelp: delete arrays that are no longer needed; PyTorch, CuPy "
                "and JAX also keep memory in pools of their own"
            ) from None

    def _give_back(self, address: int, stream: DeviceStream) -> None:
        """Returns memory to the driver, after the work that is on `stream`."""
        if address in self._unpooled:
            self._unpooled.remove(address)
            return driver.call("cuMemFree", address)
        if isinstance(stream, ProxyEvent):
            self._ordering.wait(self._ordering.private_stream, stream)
            stream = self._ordering.private_stream
        driver.call("cuMemFreeAsync", address, stream.handle or driver.LEGACY_STREAM)

    def _release(self, address: int, size: int, stream: DeviceStream | None) -> None:
        """Frees memory after the work on `stream`, or defers that while a capture forbids it.

        `stream` follows all work on the memory. It is None if no stream is known to.
        """
        if stream is None or (is_capturing(stream) if stream.handle else is_legacy_blocked()):
            self._deferred.append(address)
            self._deferred_bytes += max(size, _MIN_DEFERRED_BYTES)
        else:
            self._give_back(address, stream)

    def _free(self, address: int, size: int, usage: StreamUsage) -> None:
        """Runs when an `Allocation` is dropped, and caches or releases its memory."""
        self._used_bytes -= size
        is_plain = not (usage.is_shared or usage.last) and len(usage.streams) == 1
        if is_plain and size <= _MAX_CACHED_BYTES // 2:
            usage.producing_capture = None
            self._cached.setdefault(size, []).append((address, usage))
            self._cached_bytes += size
            if self._cached_bytes <= _MAX_CACHED_BYTES and len(self._cached) <= _MAX_CACHED_SIZES:
                return
            address = 0  # the cache is full, and this memory is released with the rest of it
        elif size > _MAX_CACHED_BYTES // 2:
            self._dropped_sizes.add(size.bit_length())
        if driver.in_forked_child():
            return
        # These calls fail only if the context is lost, which the user's own calls report.
        with suppress(driver.DriverError), self._context.current(), driver.relaxed_capture_mode():
            self._set_threshold()
            if not address:
                self._free_cached()
            else:
                self._release(address, size, None if usage.is_shared else usage.stream_after_all())

    def _free_cached(self) -> None:
        """Releases all cached memory."""
        cached, self._cached, self._cached_bytes = self._cached, {}, 0
        for size, addresses in list(cached.items()):
            with suppress(IndexError):
                while True:
                    self._release(addresses.pop()[0], size, LEGACY)

    def free_deferred(self) -> None:
        """Frees the memory whose release was deferred. If there is any, it waits for the GPU."""
        with self._ordering.lock:
            self._ordering.graphs.drop_destroyed()
        if self._deferred:
            deferred, self._deferred, self._deferred_bytes = self._deferred, [], 0
            with self._context.current(), driver.relaxed_capture_mode():
                self._ordering.drain()
                for address in deferred:
                    self._give_back(address, self._ordering.private_stream)

    def allocate_pinned(self, size: int) -> HostBytes:
        with self._context.current(), driver.relaxed_capture_mode():
            portable = driver.api().CU_MEMHOSTALLOC_PORTABLE
            try:
                address = int(driver.call("cuMemHostAlloc", max(size, 1), portable))
            except MemoryError:
                raise MemoryError(f"the host cannot pin {size:,} more bytes") from None
        owner: Any = (ctypes.c_uint8 * max(size, 1)).from_address(address)
        self._context.release_with(owner, "cuMemFreeHost", address)
        return np.frombuffer(owner, np.uint8)[:size]
