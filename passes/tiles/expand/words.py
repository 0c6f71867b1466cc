"""Reads and writes several adjacent elements with one access, as the words that hold them."""

from collections.abc import Sequence

from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerType
from xdsl.ir import SSAValue

from ....core.types.value_types import ScalarType, sized
from ....dialects.attributes import ir_type
from ....dialects.builder import Builder
from ....dialects.ops.arrays import LoadOp, StoreOp
from ....dialects.ops.vectors import LoadVectorOp, PackOp, StoreVectorOp
from .threads import view_at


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


def load(
    ir: Builder, array: SSAValue, offset: SSAValue, element: ScalarType, count: int = 1
) -> list[SSAValue]:
    return unpacked(ir, element, count, load_words(ir, array, offset, element, count))


def store(
    ir: Builder, array: SSAValue, offset: SSAValue, element: ScalarType, values: Sequence[SSAValue]
) -> None:
    store_words(ir, array, offset, word_for(element, len(values)), packed(ir, element, values))
