"""The part of `fp.Array` that a back end may know: its memory, laid out for a fast launch."""

from ...core.types.arrays import ArrayInfo, Described, info_of
from ..device import Memory


class DeviceArray(Described):
    """The base class of `fp.Array`.

    The generated code of a fast path reads these slots by name. They repeat what the description
    holds, since each further attribute lookup costs a few percent of a launch.
    """

    __slots__ = ("_memory", "_packed", "_place", "_type", "_usage")

    def __init__(self, info: ArrayInfo, memory: Memory) -> None:
        self._info, self._memory = info, memory
        self._type, self._packed, self._place = info.type, info.packed, info.device
        self._usage = getattr(memory.owner, "usage", None)
        """The streams that use the memory, if the back end allocated it and tracks them."""


def memory_of(array: Described) -> Memory:
    """Returns the address of an array's first element, with the owner of its memory."""
    info = info_of(array)
    return Memory(info.address, info.owner)
