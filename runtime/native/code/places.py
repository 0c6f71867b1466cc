"""Finds the place of an array: its address, its layout, and how to learn its stream."""

from ..formats import MARK_WORDS, MARKED_BITS, MARKED_RANK, Getter, Name, Reader, Shared
from ..subset import Word, c, c_int, call_int, shared, stack
from .objects import (
    attribute,
    bytes_of,
    drop,
    item,
    must_raise,
    own,
    slot,
    taken_int,
    type_of,
)

_GOLDEN = -0x61C8864680B583EB


def place_or_none(_module: Word, value: Word) -> Word:
    """The Python function `place_of`."""
    return place_of(value) or (0 if must_raise() else own(shared[Shared.NONE]))


def place_of(value: Word) -> Word:
    """Returns a new reference to an array's place, or null."""
    if type_of(value) == shared[Shared.ARRAY]:
        return own(slot(value, Shared.PLACE_SLOT))
    reader = c.PyDict_GetItem(shared[Shared.READERS], type_of(value))
    if not reader:
        return 0
    marks = stack(MARK_WORDS)
    marks[0] = type_of(value)
    if item(reader, Reader.HAS_ATTRIBUTES) != shared[Shared.FALSE]:
        count = marks_from_attributes(value, reader, marks)
    else:
        count = marks_from_getters(value, reader, marks)
    if not count:
        return 0 if c.PyErr_Occurred() else read_in_python(value, reader)
    mixed = 0
    for at in range(count):
        mixed = (mixed ^ marks[at]) * _GOLDEN
    position = mixed >> 64 - MARKED_BITS & (1 << MARKED_BITS) - 1
    known = shared[Shared.MARKS] + 8 * MARK_WORDS * position
    if not c_int.memcmp(known, marks, 8 * count):
        return own(c.PyList_GetItem(shared[Shared.PLACES], position))
    place = read_in_python(value, reader)
    if place and c.PyLong_AsLongLong(item(place, 0)) == marks[1]:
        # The old place is released last, since that may run any code.
        old = own(c.PyList_GetItem(shared[Shared.PLACES], position))
        c_int.PyList_SetItem(shared[Shared.PLACES], position, own(place))
        c.memcpy(known, marks, 8 * count)
        drop(old)
    return place


def read_in_python(value: Word, reader: Word) -> Word:
    place = c.PyObject_CallOneArg(item(reader, Reader.READ), value)
    if place == shared[Shared.NONE]:
        drop(place)
        return 0
    return place


def marks_from_getters(value: Word, reader: Word, marks: Word) -> Word:
    """Fills in the marks of a tensor, and returns their number, or 0 if there are none."""
    if item(reader, Reader.GETTERS) == shared[Shared.NONE]:
        return 0
    getters, found = bytes_of(item(reader, Reader.GETTERS)), stack(Getter.is_neg)
    tensor = value + shared[Shared.TENSOR_SLOT]  # an `at::Tensor`, which is one pointer
    if not tensor[0]:
        return 0
    if (call_int(getters[Getter.is_neg], tensor) | call_int(getters[Getter.is_conj], tensor)) & 1:
        return 0
    for at in range(Getter.is_neg):
        found[at] = 0  # some answers fill only half of a word
        if call_int(getters[at], tensor, found + 8 * at):
            return 0
    rank, shape, strides = found[Getter.dim], found[Getter.sizes], found[Getter.strides]
    if rank > MARKED_RANK:
        return 0
    marks[1] = found[Getter.data_ptr]
    marks[2] = found[Getter.device_type] << 32 | found[Getter.device_index]
    marks[3] = found[Getter.dtype] << 32 | rank
    for axis in range(rank):
        marks[4 + 2 * axis], marks[5 + 2 * axis] = shape[axis], strides[axis]
    return 4 + 2 * rank


def marks_from_attributes(value: Word, reader: Word, marks: Word) -> Word:
    """As `marks_from_getters`, for CuPy. A remembered place keeps its dtype's address in use."""
    memory = attribute(value, Name.data)
    marks[1], marks[2] = taken_int(attribute(memory, Name.ptr)), 0
    if marks[1] != -1 and item(reader, Reader.HAS_DEVICES) != shared[Shared.FALSE]:
        marks[2] = taken_int(attribute(memory, Name.device_id))
    drop(memory)
    marks[3] = marks[1] != -1 and marks[2] != -1 and attribute(value, Name.dtype)
    drop(marks[3])
    is_dense = marks[3] and attribute(value, Name.c_contiguous)
    drop(is_dense)
    if not is_dense:
        return 0
    # CuPy is slow to make the tuples for a shape and strides, which a plain vector does not need.
    if is_dense != shared[Shared.FALSE] and taken_int(attribute(value, Name.ndim)) == 1:
        marks[4], marks[5] = -1, c.PyObject_Size(value)
        if marks[5] > 1:
            return 6
    rank = copy_ints(not c.PyErr_Occurred() and attribute(value, Name.shape), marks + 8 * 5)
    if rank < 0 or copy_ints(attribute(value, Name.strides), marks + 8 * (5 + rank)) != rank:
        return 0
    marks[4] = rank
    return 5 + 2 * rank


def copy_ints(numbers: Word, target: Word) -> Word:
    """Copies a short tuple of ints and releases it. Returns its length, or -1."""
    count = c.PyTuple_Size(numbers) if numbers else -1
    count = count if count <= MARKED_RANK else -1
    for at in range(count):
        target[at] = c.PyLong_AsLongLong(item(numbers, at))
    drop(numbers)
    return count
