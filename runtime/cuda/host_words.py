"""Words of host memory that a kernel writes and the host then reads, which saves a copy."""

import ctypes

from ..device import Memory
from . import driver
from .context import PrimaryContext
from .ordering import LEGACY, Allocation, StreamUsage

_WORD, _PAGE = 8, 4096


class HostWords:
    """One page of such words. With unified addressing, they have the same address on the GPU."""

    def __init__(self, context: PrimaryContext) -> None:
        mapped = driver.api().CU_MEMHOSTALLOC_DEVICEMAP
        start = int(context.call_during_captures("cuMemHostAlloc", _PAGE, mapped))
        self.addresses = range(start, start + _PAGE, _WORD)
        # A word keeps its usage, so that its next writer waits for any that was never awaited.
        self._free = [(at, StreamUsage(LEGACY, is_exclusive=True)) for at in self.addresses]

    def take(self) -> Memory | None:
        """Returns a word, or None if all are in use."""
        try:
            address, usage = self._free.pop()
        except IndexError:
            return None
        return Memory(address, Allocation(usage, self._give_back, address, _WORD))

    def _give_back(self, address: int, _size: int, usage: StreamUsage) -> None:
        self._free.append((address, usage))

    @staticmethod
    def read(address: int, size: int) -> bytes:
        return ctypes.string_at(address, size)
