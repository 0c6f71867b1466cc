"""Defines the float16 and bfloat16 conversion routines that LLVM emits calls to.

They normally come from the compiler's runtime library, which the Python process does not provide.
Each conversion here returns the bits of its result as an integer.
"""

from collections.abc import Callable, Iterable

from xdsl.dialects import llvm
from xdsl.dialects.builtin import bf16, f16, f32, f64, i16, i32, i64
from xdsl.ir import Attribute, Operation, SSAValue

from ...dialects.call_graph import ops_in
from ..backend import Backend
from ..emitter import Emitter


def uses_half_floats(functions: Iterable[Operation]) -> bool:
    blocks = (block for function in functions for block in function.regions[0].blocks)
    return any(r.type in (f16, bf16) for b in blocks for op in ops_in(b) for r in op.results)


def _round_off(e: Emitter, bits: SSAValue, count: int) -> SSAValue:
    """Drops the low `count` bits, rounding to nearest even."""
    odd = e.binary(llvm.AndOp, e.binary(llvm.LShrOp, bits, count), 1)
    return e.binary(llvm.LShrOp, e.plus(e.plus(bits, (1 << count - 1) - 1), odd), count)


def _float_to_bfloat(e: Emitter, x: SSAValue) -> SSAValue:
    bits = e.as_integer(x)
    quiet_nan = e.binary(llvm.OrOp, e.binary(llvm.LShrOp, bits, 16), 0x40)
    return e.resize(e.select(e.compare("uno", x, x), quiet_nan, _round_off(e, bits, 16)), i16)


def _double_to_bfloat(e: Emitter, x: SSAValue) -> SSAValue:
    # Rounding to float32 with round-to-odd avoids a double rounding error in the second step.
    near = e.make(llvm.FPTruncOp, f32, x)
    back, bits = e.make(llvm.FPExtOp, f64, near), e.as_integer(near)
    went_up = e.compare("ogt", *(e.call("llvm.fabs.f64", f64, each) for each in (back, x)))
    odd = e.binary(llvm.OrOp, e.binary(llvm.SubOp, bits, e.resize(went_up, i32)), 1)
    return _float_to_bfloat(e, e.bitcast(e.select(e.compare("one", back, x), odd, bits), f32))


def _to_half(e: Emitter, x: SSAValue) -> SSAValue:
    x = x if x.type == f64 else e.make(llvm.FPExtOp, f64, x)
    size = e.call("llvm.fabs.f64", f64, x)
    normal = e.binary(llvm.SubOp, _round_off(e, e.as_integer(size), 52 - 10), (1023 - 15) << 10)
    # The last bit of a double near 2**28 is worth 2**-24, which is the least subnormal float16.
    subnormal = e.as_integer(e.binary(llvm.FAddOp, size, 2.0**28))
    result = e.select(e.compare("olt", size, 2.0**-14), subnormal, normal)
    result = e.select(e.compare("olt", size, 65520.0), result, 0x7C00)
    result = e.select(e.compare("ord", x, x), result, 0x7E00)
    sign = e.binary(llvm.AndOp, e.binary(llvm.LShrOp, e.bitcast(x, i64), 48), 0x8000)
    return e.resize(e.binary(llvm.OrOp, result, sign), i16)


def _half_to_float(e: Emitter, x: SSAValue) -> SSAValue:
    bits = e.resize(e.as_integer(x), i32)
    size = e.binary(llvm.ShlOp, e.binary(llvm.AndOp, bits, 0x7FFF), 13)
    scaled = e.as_integer(e.binary(llvm.FMulOp, e.bitcast(size, f32), 2.0 ** (127 - 15)))
    special = e.binary(llvm.OrOp, size, 0x7F800000)
    result = e.select(e.compare("uge", size, 0x7C00 << 13), special, scaled)
    return e.binary(llvm.OrOp, result, e.binary(llvm.ShlOp, e.binary(llvm.AndOp, bits, 0x8000), 16))


_CONVERSIONS: dict[str, tuple[Attribute, Attribute, Callable[[Emitter, SSAValue], SSAValue]]] = {
    "__truncsfbf2": (f32, bf16, _float_to_bfloat),
    "__truncdfbf2": (f64, bf16, _double_to_bfloat),
    "__truncsfhf2": (f32, f16, _to_half),
    "__truncdfhf2": (f64, f16, _to_half),
    "__extendhfsf2": (f16, f32, _half_to_float),
}


def define_conversions(backend: Backend) -> None:
    """Adds every conversion routine to the module that `backend` is building."""
    for name, (source, result, bits_for) in _CONVERSIONS.items():
        e = Emitter(name, [source], result)
        e.ret(e.bitcast(bits_for(e, e.arguments[0]), result))
        # LLVM adds the calls only after it has deleted unused internal functions.
        backend.define(e, exported=True)
