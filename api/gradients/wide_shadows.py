"""Stands in for adjoints, during one launch, with arrays whose elements have twice the size."""

from collections.abc import Mapping
from typing import Any

from fencepost.core.types.arrays import ArrayInfo
from fencepost.core.types.dtypes import dtype_of
from fencepost.core.types.value_types import ArrayType
from fencepost.gradients.buffers import Buffer, groups_of
from fencepost.gradients.kernels.widening import add_rounded
from fencepost.runtime.arrays.array import Array
from fencepost.runtime.arrays.kernels import copy_elements
from fencepost.runtime.arrays.strides import byte_range
from fencepost.runtime.device import Memory
from fencepost.runtime.devices import get_device
from fencepost.runtime.launch.kernel import internal_kernel

_add_rounded: Any = internal_kernel(add_rounded)


class WideShadows:
    """The shadows for those `adjoints` that have an entry in `types`.

    That of a 16-bit array starts as a copy, and is copied back, so the kernel may also overwrite
    it. That of a float32 array, which the kernel only reads, starts at zero and is added.
    """

    def __init__(self, adjoints: Mapping[str, ArrayInfo], types: Mapping[str, ArrayType]) -> None:
        self._adjoints = {x: adjoints[x] for x in types if adjoints[x].size}
        self.views: dict[str, ArrayInfo] = {}
        halves = {x: a for x, a in self._adjoints.items() if a.type.element.size == 2}
        singles = [(byte_range(a), (x,)) for x, a in self._adjoints.items() if x not in halves]
        for (low, high), names in (*groups_of(halves.items()), *singles):
            make = Buffer.new if names[0] in halves else Buffer.zeros
            buffer = make((0, 2 * (high - low)), adjoints[names[0]].device)
            for name in names:
                own = adjoints[name]
                strides = (2 * stride for stride in own.strides)
                words = buffer.address + 2 * (own.address - low), *own.shape, *strides
                self.views[name] = ArrayInfo(types[name], own.device, words, buffer.owner)
        for name, own in halves.items():
            copy_elements(_distinct(self.views[name]), _distinct(own))

    def finish(self) -> None:
        """Rounds the sums into the adjoints."""
        for name, own in self._adjoints.items():
            if own.type.element.size == 2:
                copy_elements(_distinct(own), _distinct(self.views[name]))
            else:
                flat = _flat(own)
                _add_rounded.over(flat.size)(flat, _flat(self.views[name]))


def _distinct(array: ArrayInfo) -> ArrayInfo:
    """Returns a view without the repeats of a broadcast."""
    shape = tuple(n if stride else 1 for n, stride in zip(array.shape, array.strides, strict=True))
    return array.restrided(shape, array.strides)


def _flat(array: ArrayInfo) -> Array:
    """Returns all elements in an array's range of memory."""
    (low, high), dtype = byte_range(array), dtype_of(array.type.element)
    shape, strides = ((high - low) // dtype.itemsize,), (dtype.itemsize,)
    return Array(get_device(array.device), Memory(low, array.owner), shape, strides, dtype)
