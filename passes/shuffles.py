"""Builds a shuffle of any real number, for the passes that run after `expand-collectives`."""

from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerType, i32, i64
from xdsl.ir import SSAValue

from ..dialects.attributes import bits_of
from ..dialects.builder import Builder
from ..dialects.ops.warps import ShuffleOp


def shuffled(ir: Builder, mask: SSAValue, value: SSAValue, lane: SSAValue) -> SSAValue:
    """Inserts code for the `value` of another lane."""
    bits = ir.bitcast(value, IntegerType(bits_of(value.type)))
    if bits.type != i64:
        word = ir.value(ShuffleOp(mask, ir.resize(bits, i32), lane))
        return ir.bitcast(ir.resize(word, bits.type), value.type)
    half = ir.constant(32)
    halves = bits, ir.apply(arith.ShRUIOp, bits, half)
    low, high = (ir.resize(shuffled(ir, mask, ir.resize(x, i32), lane), i64) for x in halves)
    return ir.bitcast(ir.apply(arith.OrIOp, low, ir.apply(arith.ShLIOp, high, half)), value.type)
