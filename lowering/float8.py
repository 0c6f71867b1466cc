"""Converts between 8-bit floats, which LLVM lacks and so holds as `i8`, and wider ones.

The results are those of ml_dtypes. Rounding is to the nearest, with ties to even. A number that is
too large becomes infinite in e5m2, and NaN in e4m3fn, which has no infinity.
"""

import math
from typing import NamedTuple

from xdsl.dialects import llvm
from xdsl.dialects.builtin import f8E4M3FN, f8E5M2, f16, f32, f64, i8, i16
from xdsl.ir import Attribute, SSAValue

from ..dialects.attributes import bits_of
from .emitter import Emitter


class _Format(NamedTuple):
    fraction_bits: int
    bias: int
    overflow: int = 0
    """The bits of a number that is too large, without its sign."""
    nan: int = 0


FLOAT8_FORMATS: dict[Attribute, _Format] = {
    f8E4M3FN: _Format(3, 7, 0x7F, 0x7F),
    f8E5M2: _Format(2, 15, 0x7C, 0x7E),
}
_WIDE: dict[Attribute, _Format] = {f32: _Format(23, 127), f64: _Format(52, 1023)}
_HALF = _Format(10, 15)


def widened(e: Emitter, byte: SSAValue, source: Attribute) -> SSAValue:
    """Returns an `f32`. The bits, moved into a float16, differ from it only by a power of two."""
    own, bits = FLOAT8_FORMATS[source], e.resize(byte, i16)
    if own.bias == _HALF.bias:
        return e.make(llvm.FPExtOp, f32, e.bitcast(e.binary(llvm.ShlOp, bits, 8), f16))
    magnitude = e.binary(llvm.AndOp, bits, 0x7F)
    moved = e.binary(llvm.ShlOp, magnitude, _HALF.fraction_bits - own.fraction_bits)
    moved = e.select(e.compare("ne", magnitude, own.nan), moved, 0x7E00)
    sign = e.binary(llvm.ShlOp, e.binary(llvm.AndOp, bits, 0x80), 8)
    small = e.make(llvm.FPExtOp, f32, e.bitcast(e.binary(llvm.OrOp, moved, sign), f16))
    return e.make(llvm.FMulOp, f32, small, e.constant(2.0 ** (_HALF.bias - own.bias), f32))


def narrowed(e: Emitter, value: SSAValue, to: Attribute) -> SSAValue:
    """Returns the byte for a wider float."""
    value = value if value.type in _WIDE else e.make(llvm.FPExtOp, f32, value)
    own, wide, width = FLOAT8_FORMATS[to], _WIDE[value.type], bits_of(value.type)
    bits, dropped = e.as_integer(value), wide.fraction_bits - own.fraction_bits
    magnitude = e.binary(llvm.AndOp, bits, (1 << width - 1) - 1)
    is_odd = e.binary(llvm.AndOp, e.binary(llvm.LShrOp, magnitude, dropped), 1)
    half_less_bias = (1 << dropped - 1) - 1 - (wide.bias - own.bias << wide.fraction_bits)
    normal = e.binary(llvm.LShrOp, e.plus(e.plus(magnitude, is_odd), half_less_bias), dropped)
    normal = e.select(e.compare("ult", normal, own.overflow), normal, own.overflow)
    # In a sum with this number, the last place is worth the least subnormal.
    large = e.constant(math.ldexp(1, 1 - own.bias + dropped), value.type)
    total = e.make(llvm.FAddOp, value.type, e.bitcast(magnitude, value.type), large)
    is_subnormal = e.compare("ult", magnitude, wide.bias - own.bias + 1 << wide.fraction_bits)
    byte = e.resize(e.select(is_subnormal, e.as_integer(total), normal), i8)
    byte = e.select(
        e.compare("ule", magnitude, 2 * wide.bias + 1 << wide.fraction_bits), byte, own.nan
    )
    sign = e.binary(llvm.AndOp, e.resize(e.binary(llvm.LShrOp, bits, width - 8), i8), 0x80)
    return e.binary(llvm.OrOp, byte, sign)


def held_as(type: Attribute) -> Attribute:
    """Returns the LLVM type of a real number."""
    return i8 if type in FLOAT8_FORMATS else type
