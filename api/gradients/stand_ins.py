"""Stands in for adjoints, during one launch, with shadows that are wider or that have stripes.

`passes/gradients/reverse/stand_ins.py` chooses those adjoints, and gives the reasons.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fencepost.core.types.arrays import ArrayInfo
from fencepost.core.types.dtypes import dtype_of
from fencepost.core.types.value_types import ArrayType, ElementType
from fencepost.gradients.buffers import Buffer, groups_of
from fencepost.gradients.kernels.stripes import add_stripes
from fencepost.runtime.arrays.array import Array
from fencepost.runtime.arrays.kernels import copy_elements
from fencepost.runtime.arrays.strides import byte_range
from fencepost.runtime.device import Memory
from fencepost.runtime.devices import get_device
from fencepost.runtime.launch.kernel import internal_kernel

_add_stripes: Any = internal_kernel(add_stripes)

_MOST_STRIPES, _MOST_BYTES, _BYTES_A_THREAD = 256, 4 << 20, 16
_LINE = 128
"""Each stripe starts a cache line of its own."""


def count_stripes(size: int, threads: int) -> int:
    """Returns the power of two of stripes, of `size` bytes each, that a launch can afford."""
    affordable = min(_MOST_BYTES, _BYTES_A_THREAD * threads) // (size + -size % _LINE)
    return 1 << max(1, min(affordable, _MOST_STRIPES)).bit_length() - 1


class StandIns:
    """The shadows for those `adjoints` that have an entry in `types`, in a launch of `threads`.

    A shadow with stripes, which is one with a further axis, starts at zero and is added at the end.
    Any other starts as a copy and is copied back, so the kernel may also overwrite it.
    """

    def __init__(
        self, adjoints: Mapping[str, ArrayInfo], types: Mapping[str, ArrayType], threads: int
    ) -> None:
        self.views: dict[str, ArrayInfo] = {}
        self._sums: list[tuple[Array, Array]] = []
        self._copied: dict[str, ArrayInfo] = {}
        for name, type in types.items():
            if type.ndim > adjoints[name].type.ndim:
                self.views[name] = self._striped(adjoints[name], type, threads)
            elif adjoints[name].size:
                own = adjoints[name]  # a tape gives it its array's type, which may be read-only
                self._copied[name] = own._replace(type=replace(own.type, readonly=False))
        for (low, high), names in groups_of(self._copied.items()):
            buffer = Buffer.new((0, 2 * (high - low)), adjoints[names[0]].device)
            for name in names:
                self.views[name] = _in_buffer(buffer, low, adjoints[name], types[name])
                copy_elements(_distinct(self.views[name]), _distinct(adjoints[name]))

    def _striped(self, own: ArrayInfo, type: ArrayType, threads: int) -> ArrayInfo:
        low, high = byte_range(own) if own.size else (own.address, own.address)
        length = (high - low) // own.type.element.size
        size = max(length, 1) * type.element.size
        count, pitch = count_stripes(size, threads), size + -size % _LINE
        buffer = Buffer.zeros((0, count * pitch), own.device)
        flat = _array(own.device, Memory(low, own.owner), own.type.element, (length,))
        stripes = _array(own.device, buffer.memory, type.element, (count, length), pitch)
        self._sums.append((flat, stripes))
        first = _in_buffer(buffer, low, own, type)
        return first._replace(words=(first.address, count, *first.shape, pitch, *first.strides))

    def finish(self) -> None:
        """Rounds the results into the adjoints. The sums come last, since arrays may overlap."""
        for name, own in self._copied.items():
            copy_elements(_distinct(own), _distinct(self.views[name]))
        for flat, stripes in self._sums:
            _add_stripes.over(flat.size)(flat, stripes)


def _in_buffer(buffer: Buffer, low: int, own: ArrayInfo, type: ArrayType) -> ArrayInfo:
    """Returns the layout of `own`, scaled to the elements of `type`. The buffer starts at `low`."""
    scale = type.element.size // own.type.element.size
    address = buffer.address + scale * (own.address - low)
    words = address, *own.shape, *(scale * stride for stride in own.strides)
    return ArrayInfo(type, own.device, words, buffer.owner)


def _distinct(array: ArrayInfo) -> ArrayInfo:
    """Returns a view without the repeats of a broadcast."""
    shape = tuple(n if stride else 1 for n, stride in zip(array.shape, array.strides, strict=True))
    return array.restrided(shape, array.strides)


def _array(
    device: str, memory: Memory, element: ElementType, shape: tuple[int, ...], *outer_strides: int
) -> Array:
    strides = (*outer_strides, element.size)
    return Array(get_device(device), memory, shape, strides, dtype_of(element))
