"""Reads and writes several adjacent elements with one access, as the words that hold them."""

from collections.abc import Sequence

from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerType, i64
from xdsl.ir import SSAValue

from ....core.types.value_types import ScalarType, sized
from ....dialects.attributes import ir_type, scalar_element
from ....dialects.builder import Builder
from ....dialects.ops.arrays import LoadOp, StoreOp
from ....dialects.ops.vectors import LoadVectorOp, PackOp, StoreVectorOp
from ....dialects.tiles.layouts import Bit, log2
from .threads import Index, Registers, view_at


def word_for(element: ScalarType, count: int) -> ScalarType:
    """Returns the type in whose registers `count` adjacent elements travel."""
    return element if count == 1 or element.size >= 4 else sized("u", min(4, count * element.size))


def packed(ir: Builder, element: ScalarType, values: Sequence[SSAValue]) -> list[SSAValue]:
    if (word := word_for(element, len(values))) is element:
        return list(values)
    each = word.size // element.size
    return [ir.value(PackOp(values[at : at + each])) for at in range(0, len(values), each)]


def unpacked(
    ir: Builder, element: ScalarType, count: int, words: Sequence[SSAValue]
) -> list[SSAValue]:
    if (each := count // len(words)) == 1:
        return list(words)
    shifts = [ir.constant(at * element.bits, words[0].type) for at in range(each)]
    parts = (ir.apply(arith.ShRUIOp, word, shift) for word in words for shift in shifts)
    return [ir.bitcast(ir.resize(x, IntegerType(element.bits)), ir_type(element)) for x in parts]


def load_words(
    ir: Builder, array: SSAValue, offset: SSAValue, element: ScalarType, count: int
) -> Sequence[SSAValue]:
    word = word_for(element, count)
    first, words = view_at(ir, array, offset, word), count * element.size // word.size
    return ir.add(LoadVectorOp(first, words) if words > 1 else LoadOp(first, [])).results


def store_words(
    ir: Builder, array: SSAValue, offset: SSAValue, word: ScalarType, words: Sequence[SSAValue]
) -> None:
    first = view_at(ir, array, offset, word)
    ir.add(StoreVectorOp(first, words) if words[1:] else StoreOp(first, [], words[0]))


def load(ir: Builder, array: SSAValue, offset: SSAValue, element: ScalarType) -> SSAValue:
    return load_words(ir, array, offset, element, 1)[0]


def store(
    ir: Builder, array: SSAValue, offset: SSAValue, element: ScalarType, values: Sequence[SSAValue]
) -> None:
    store_words(ir, array, offset, word_for(element, len(values)), packed(ir, element, values))


def _word_offsets(
    ir: Builder, tile: Registers, parts: Sequence[Index], vector: Sequence[Bit]
) -> list[SSAValue]:
    """Returns where each word of a vector lies in the registers, or nothing if none lies whole."""
    element = scalar_element(tile.array)
    inside = log2(word_for(element, 1 << len(vector)).size // element.size)
    if not inside or tuple(vector[:inside]) != tile.bits[:inside]:
        return []
    places = (ir.resize(at, i64) for at in tile.places(ir, parts, vector[inside:]))
    return [ir.apply(arith.MuliOp, at, ir.constant(element.size)) for at in places]


def put_words(
    ir: Builder,
    tile: Registers,
    parts: Sequence[Index],
    words: Sequence[SSAValue],
    vector: Sequence[Bit],
) -> None:
    """Puts a vector in registers. Its words stay whole if they can, for `get_words`."""
    element, count = scalar_element(tile.array), 1 << len(vector)
    if offsets := _word_offsets(ir, tile, parts, vector):
        for offset, word in zip(offsets, words, strict=True):
            store_words(ir, tile.array, offset, word_for(element, count), [word])
    else:
        tile.put(ir, parts, unpacked(ir, element, count, words), vector)


def get_words(
    ir: Builder, tile: Registers, parts: Sequence[Index], vector: Sequence[Bit]
) -> list[SSAValue]:
    """Reads a vector as words. LLVM does not see that packing undoes an unpacking."""
    element = scalar_element(tile.array)
    offsets = _word_offsets(ir, tile, parts, vector) if tile.has_words else []
    word = word_for(element, 1 << len(vector))
    found = [ir.value(LoadOp(view_at(ir, tile.array, at, word), [])) for at in offsets]
    return found or packed(ir, element, tile.get(ir, parts, vector))
