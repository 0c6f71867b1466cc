"""Has the driver describe a launch's arrays to the copy engine."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

from ...core.abi.layout import Layout, slot_codes
from ...core.abi.tiling import TENSOR_MAP_ALIGNMENT, TENSOR_MAP_BYTES, TensorMap
from ...core.types.value_types import ArrayType
from . import driver

_TYPES = {1: 0, 2: 1}
"""`CU_TENSOR_MAP_DATA_TYPE_UINT8` and `UINT16`, by their size. The engine only copies the bits."""
_SWIZZLES = {32: 1, 64: 2, 128: 3}
_NO_INTERLEAVING, _FILL_WITH_ZEROS = 0, 0
_FETCH_128_BYTES = 2
"""With 256 bytes, a product whose rows are not aligned to them is a seventh slower on an H200."""


def encoder_for(layout: Layout) -> Callable[[Sequence[Any]], bytes]:
    """Returns a function from a launch's slots to the bytes of all its tensor maps."""
    places, first = dict[str, tuple[slice, int]](), 0
    for name, type in layout.parameters:
        if isinstance(type, ArrayType):
            places[name] = slice(first, first + len(slot_codes(type))), type.element.size
        first += len(slot_codes(type))
    plans = [(each, *places[each.array]) for each in layout.tiling.tensor_maps]

    def encode(slots: Sequence[Any]) -> bytes:
        return b"".join([_encoded(map, size, tuple(slots[place])) for map, place, size in plans])

    return encode


@functools.lru_cache(maxsize=1024)
def _encoded(map: TensorMap, size: int, words: tuple[int, ...]) -> bytes:
    """`words` are an array's address, extents and strides, and `size` is that of an element."""
    rank, room = len(map.axes), ctypes.create_string_buffer(TENSOR_MAP_BYTES + TENSOR_MAP_ALIGNMENT)
    result = ctypes.addressof(room) + -ctypes.addressof(room) % TENSOR_MAP_ALIGNMENT
    extents = (ctypes.c_uint64 * rank)(*(words[1 + axis] for axis in map.axes))
    strides = (ctypes.c_uint64 * rank)(*(words[1 + rank + axis] for axis in map.axes[1:]))
    box, steps = ((ctypes.c_uint32 * rank)(*each) for each in (map.box, [1] * rank))
    array = _TYPES[size], rank, ctypes.c_void_p(words[0]), extents, strides
    options = _NO_INTERLEAVING, _SWIZZLES[map.swizzle], _FETCH_128_BYTES, _FILL_WITH_ZEROS
    driver.call_entry_point(
        "cuTensorMapEncodeTiled", ctypes.c_void_p(result), *array, box, steps, *options
    )
    return ctypes.string_at(result, TENSOR_MAP_BYTES)
