"""Fills in the words that all native launches share. See `formats.Shared`."""

import ctypes
import sys
from typing import Any

from ..arrays.base import DeviceArray
from ..arrays.layouts import View
from ..current_stream import current, entered
from ..device import LastUse
from ..instruments import attached
from .formats import MARK_WORDS, MARKED_BITS, NAMES, Name, Shared

READERS: dict[type, tuple[Any, ...]] = {}
"""A `formats.Reader` for each class of another library whose arrays have been seen."""

WORDS = (ctypes.c_uint64 * (NAMES + len(Name)))()
_marks = (ctypes.c_uint64 * (MARK_WORDS << MARKED_BITS))()
_objects: dict[int, object] = {}
KEPT_ALIVE = WORDS, _marks, _objects


def share(position: int, value: object) -> None:
    """Stores an object's address in one of `WORDS`, and keeps the object alive."""
    _objects[position], WORDS[position] = value, id(value)


def offset_of(address: int, holder: object) -> int:
    """Returns the offset of the word of `holder` that has this address, or raises `ValueError`."""
    words = (ctypes.c_uint64 * (holder.__sizeof__() // 8)).from_address(id(holder))
    return 8 * list(words).index(address)


def _slot_offset(cls: type[object], name: str) -> int:
    holder, value = object.__new__(cls), object()
    setattr(holder, name, value)
    return offset_of(id(value), holder)


def fill(launchable: type) -> None:
    """Stores the objects, names and offsets that the native launcher reads from `WORDS`."""
    objects = {
        Shared.NONE: None,
        Shared.FALSE: False,
        Shared.ZERO: 0,
        Shared.EXCEPTION: Exception,
        Shared.DICT: dict,
        Shared.INT: int,
        Shared.TUPLE: tuple,
        Shared.VIEW: View,
        Shared.ATTACHED: attached,
        Shared.CURRENT: current,
        Shared.ENTERED: entered,
        Shared.READERS: READERS,
        Shared.PLACES: [None] * (1 << MARKED_BITS),
    }
    for position, value in objects.items():
        share(position, value)
    for name in Name:
        share(NAMES + name, sys.intern("_" * (name <= Name.grids) + name.name))
    text = b"any bytes"
    WORDS[Shared.BYTES_DATA] = (
        ctypes.cast(ctypes.c_char_p(text), ctypes.c_void_p).value or 0
    ) - id(text)
    WORDS[Shared.TUPLE_ITEMS] = offset_of(id(text), (text,))
    WORDS[Shared.PLACE_SLOT] = _slot_offset(DeviceArray, "_place")
    WORDS[Shared.LAST_SLOT] = _slot_offset(LastUse, "last")
    WORDS[Shared.RECENT_SLOT] = _slot_offset(launchable, "_recent")
    WORDS[Shared.MARKS] = ctypes.addressof(_marks)
