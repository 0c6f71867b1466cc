"""Carries out a table's reads, and packs the values that they find into slots."""

from ..formats import PARAMETER_ROW, READ_WORDS, Fetch, Name, Pack, Shared, Table, Test
from ..subset import Word, c, c_double, c_int, call_int, shared, stack, to_float32
from .objects import (
    attribute,
    bytes_of,
    drop,
    has_failed,
    item,
    own,
    size_of,
    slot,
    taken_int,
    type_of,
)
from .places import place_of

HANDLE, SOURCE, NEEDS_WAITS = range(3)
"""The words that say on which stream a launch's arrays were last used. `SOURCE` is the last
library that was asked."""
NO_HANDLE = -(1 << 63)
_LEGACY_HANDLE = 1
_CUDA = 2
"""DLPack's `kDLCUDA`."""


def fetch_all(table: Word, arguments: Word, values: Word) -> Word:
    """Fills `values`, for `release`. Returns their number, or its complement if one fails."""
    read = table + table[Table.READS]
    for at in range(table[Table.READ_COUNT]):
        values[at] = fetch(read[0], values[read[1]], read[2], arguments)
        if not values[at]:
            return -1 - at
        if not passes(read[3], values[at], read[4], values):
            return -2 - at
        read += 8 * READ_WORDS
    return table[Table.READ_COUNT]


def release(table: Word, values: Word, count: Word) -> Word:
    reads = table + table[Table.READS]
    for at in range(count):
        if reads[READ_WORDS * at] > Fetch.ITSELF:
            drop(values[at])


def fetch(how: Word, parent: Word, key: Word, arguments: Word) -> Word:
    if how == Fetch.ARGUMENT:
        return arguments[key]
    if how == Fetch.CONSTANT:
        return key
    if how == Fetch.ITSELF:
        return parent
    if how == Fetch.ATTRIBUTE:
        return c.PyObject_GetAttr(parent, key)
    if how == Fetch.CODE:
        return own(c.PyFunction_GetCode(parent))
    if how == Fetch.ENTRY:
        if type_of(parent) != shared[Shared.DICT]:
            return c.PyObject_CallOneArg(item(key, 2), parent)
        found = c.PyDict_GetItemWithError(parent, item(key, 0))
        return own(found or (0 if c.PyErr_Occurred() else item(key, 1)))
    if how == Fetch.ITEM:
        return c.PyObject_GetItem(parent, key)
    if how == Fetch.CELL:
        cells = c.PyFunction_GetClosure(parent)
        cell = cells and c.PyTuple_GetItem(cells, key)
        return cell and c.PyCell_Get(cell)
    if how == Fetch.EXTENT:
        return extent_of(parent, key)
    return c.PyObject_CallOneArg(key, parent)


def extent_of(array: Word, axis: Word) -> Word:
    """Returns an extent as a Python int, or null. The array's rank is checked only later."""
    is_view = type_of(array) == shared[Shared.VIEW]
    place = 0 if is_view else place_of(array)
    layout = item(array, 2) if is_view else place and item(place, 1)
    has_axis = layout and 8 * (2 + axis) < size_of(layout)
    extent = has_axis and c.PyLong_FromLongLong(bytes_of(layout)[2 + axis])
    drop(place)
    return extent


def passes(test: Word, value: Word, expected: Word, values: Word) -> Word:
    if test == Test.NOTHING:
        return True
    if test == Test.IDENTITY:
        return value == expected
    if test == Test.TYPE:
        return type_of(value) == expected
    if test == Test.ALIAS:
        return value == values[expected]
    if value == item(expected, 0):
        return True
    answer = c.PyObject_CallOneArg(item(expected, 1), value)
    drop(answer)
    return answer and answer != shared[Shared.FALSE]


def pack_all(table: Word, values: Word, slots: Word, streams: Word) -> Word:
    """Returns whether every parameter could be packed."""
    row = table + table[Table.PARAMETERS]
    for _ in range(table[Table.PARAMETER_COUNT]):
        value, target = values[row[1]], slots + row[2]
        if row[0] == Pack.ARRAY:
            is_packed = pack_array(value, table + row[4], target, row[3], streams)
        elif row[0] == Pack.CALL:
            is_packed = pack_in_python(row[4], value, target, row[3])
        else:
            is_packed = pack_number(row[0], value, target, row[3])
        if not is_packed:
            return False
        row += 8 * PARAMETER_ROW
    return True


def pack_number(how: Word, value: Word, target: Word, size: Word) -> Word:
    bits, unused = stack(1), 64 - 8 * size
    if how == Pack.FLOAT:
        number = c_double.PyFloat_AsDouble(value)
        bits[0], fits = (to_float32(number) if unused else number), not c.PyErr_Occurred()
    elif how == Pack.BOOL:
        bits[0] = c_int.PyObject_IsTrue(value)
        fits = bits[0] >= 0
    elif how == Pack.SIGNED:
        bits[0] = c.PyLong_AsLongLong(value)
        fits = not has_failed(bits[0]) and bits[0] << unused >> unused == bits[0]
    else:
        number = c.PyNumber_Index(value)
        bits[0] = c.PyLong_AsUnsignedLongLong(number) if number else -1
        drop(number)
        fits = not has_failed(bits[0]) and not (unused and bits[0] >> 64 - unused)
    c.memcpy(target, bits, size)  # every host that llvmlite supports is little-endian
    return fits


def pack_in_python(function: Word, value: Word, target: Word, size: Word) -> Word:
    packed = c.PyObject_CallOneArg(function, value)
    if packed:
        c.memcpy(target, bytes_of(packed), size)
        drop(packed)
    return packed


def pack_array(value: Word, expected: Word, target: Word, size: Word, streams: Word) -> Word:
    is_view = type_of(value) == shared[Shared.VIEW]
    place = place_of(item(value, 0) if is_view else value)
    if not place:
        return False
    layout = bytes_of(item(value, 2) if is_view else item(place, 1))
    fits = layout[0] == expected[0] and layout[1] == expected[1]
    if fits:
        target[0] = c.PyLong_AsUnsignedLongLongMask(item(place, 0))
        target[0] += c.PyLong_AsLongLong(item(value, 1)) if is_view else 0
        for at in range(size // 8 - 1):
            target[1 + at] = layout[2 + at]
        fits = note_stream(item(place, 2), streams)
    drop(place)
    return fits


def note_stream(tracker: Word, streams: Word) -> Word:
    """Does for one array what `stream_without_waits` does in its loop. Returns False on failure."""
    if tracker == shared[Shared.NONE]:
        streams[NEEDS_WAITS] = True
    elif tracker != streams[SOURCE]:
        if type_of(tracker) == shared[Shared.TUPLE]:
            streams[SOURCE], handle = tracker, current_handle(item(tracker, 0), item(tracker, 1))
        else:
            last = slot(tracker, Shared.LAST_SLOT)
            handle = 0 if last == shared[Shared.ZERO] else c.PyLong_AsLongLong(last)
        if has_failed(handle):
            return False
        streams[NEEDS_WAITS] |= streams[HANDLE] != NO_HANDLE and streams[HANDLE] != handle
        streams[HANDLE] = handle
    return True


def current_handle(function: Word, ordinal: Word) -> Word:
    """Asks a library for its current stream. The function may be DLPack's, as an address."""
    if type_of(function) == shared[Shared.INT]:
        found, address = stack(1), c.PyLong_AsLongLong(function)
        handle = -1 if call_int(address, _CUDA, c.PyLong_AsLongLong(ordinal), found) else found[0]
    else:
        stream = c.PyObject_CallOneArg(function, ordinal)
        is_handle = stream and type_of(stream) == shared[Shared.INT]
        handle = taken_int(own(stream) if is_handle else attribute(stream, Name.ptr))
        drop(stream)
    return 0 if handle == _LEGACY_HANDLE else handle
