"""Notices writes that a tape did not record, by comparing checksums of memory.

NumPy, another library or a later launch may change an array whose values the gradient needs. The
checksums are computed on the device, and are compared only when a gradient is asked for.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fencepost.core.types.arrays import CPU
from fencepost.gradients.buffers import Buffer
from fencepost.gradients.kernels.checksums import add_checksum
from fencepost.gradients.ranges import Range, Ranges, overlap
from fencepost.runtime.arrays.array import Array
from fencepost.runtime.arrays.creation import zeros
from fencepost.runtime.devices import get_device
from fencepost.runtime.launch.kernel import internal_kernel

_checksum: Any = internal_kernel(add_checksum)
_SLOTS = 1024
_CPU_WORDS, _GPU_THREADS, _GPU_WORDS = 1 << 14, 1 << 16, 64

_Slot = tuple[Array, int]


def add_checksum_of(buffer: Buffer, total: Array, salt: int = 0) -> None:
    """Adds a hash of some memory to one `uint64` on its device."""
    dtype = np.dtype(np.uint8 if (buffer.address | buffer.size) % 4 else np.uint32)
    count, device = buffer.size // dtype.itemsize, get_device(buffer.device)
    words = Array(device, buffer.memory, (count,), (dtype.itemsize,), dtype, True)
    if buffer.device == CPU:
        _checksum.over(-(-count // _CPU_WORDS))(words, _CPU_WORDS, _CPU_WORDS, 1, salt, total)
    else:
        threads = min(-(-count // _GPU_WORDS), _GPU_THREADS)
        _checksum.over(threads)(words, 1, -(-count // threads), threads, salt, total)


class Watcher:
    """The memory that is being watched, with its checksum after the last write that is known."""

    def __init__(self) -> None:
        self._ranges = Ranges[Range]()
        self._known: dict[Range, tuple[Buffer, _Slot]] = {}
        self._pairs: list[tuple[Range, _Slot, _Slot]] = []
        self._free: dict[str, _Slot] = {}

    def _sum(self, buffer: Buffer) -> _Slot:
        device = buffer.device
        totals, at = self._free.get(device) or (None, _SLOTS)
        if totals is None or at == _SLOTS:
            totals, at = zeros(_SLOTS, np.uint64, device=device), 0
        self._free[device] = totals, at + 1
        add_checksum_of(buffer, totals[at])
        return totals, at

    def _near(self, range: Range) -> list[Range]:
        return [each for each in self._ranges.items_near(range) if overlap(each, range)]

    def watch(self, buffer: Buffer) -> None:
        if (range := buffer[:2]) not in self._known:
            self._ranges.add(range, range)
            self._known[range] = buffer, self._sum(buffer)

    def watch_only(self, buffers: list[Buffer]) -> None:
        wanted = {buffer[:2] for buffer in buffers}
        for range in self._known.keys() - wanted:
            self._ranges.remove(range, range)
            del self._known[range]
        for buffer in buffers:
            self.watch(buffer)

    def compare(self, range: Range | None, is_needed: Callable[[Range], bool]) -> None:
        """Takes a new checksum of all watched memory, or of what overlaps a range."""
        for each in self._near(range) if range else list(self._known):
            buffer, before = self._known[each]
            self._known[each] = buffer, (now := self._sum(buffer))
            if is_needed(each):
                self._pairs.append((each, before, now))

    def renew(self, range: Range) -> None:
        """Accepts a recorded write to a range."""
        for each in self._near(range):
            buffer = self._known[each][0]
            self._known[each] = buffer, self._sum(buffer)

    def changes(self) -> Iterator[Range]:
        """Waits, and yields each range that was changed while its values were needed."""
        read: dict[int, Any] = {}
        for range, *slots in self._pairs:
            for totals, _ in slots:
                read[id(totals)] = read[id(totals)] if id(totals) in read else totals.numpy()
            if len({read[id(totals)][at] for totals, at in slots}) > 1:
                yield range
