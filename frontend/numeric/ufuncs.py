"""Emits the IR for each of NumPy's ufuncs, by the kind of number that it computes in.

The operands are already promoted, and 16-bit floats are widened. No op emitted here can trap or
have undefined behaviour, whatever the values, so a pass may move these ops anywhere.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects import math as math_dialect
from xdsl.dialects.builtin import FloatAttr, i8
from xdsl.ir import Operation, SSAValue

from ...core.types.value_types import INT32, ScalarType, sized
from ...dialects.attributes import ir_type
from ...dialects.builder import Builder, constant_value
from ...dialects.ops.numbers import MATH_OPS, FloorDivOp, FloorModOp, MathOp
from ..evaluate.functions import call_library
from ..library import complexes, reals
from ..tracer import Tracer
from ..values import Scalar
from .conversions import materialise

Implementation: TypeAlias = Callable[..., SSAValue]
"""Emits one ufunc. It is called as `(tracer, type, *operands)`, and returns the result."""

COMPARISONS: dict[np.ufunc, str] = {
    np.equal: "eq",
    np.not_equal: "ne",
    np.less: "lt",
    np.less_equal: "le",
    np.greater: "gt",
    np.greater_equal: "ge",
}


def c_function(ir: Builder, name: str, *operands: SSAValue) -> SSAValue:
    """Emits a call of a function of C's `math.h`, and returns its result."""
    if name in MATH_OPS:
        return ir.apply(MATH_OPS[name], *operands)
    return ir.value(MathOp(name, operands))


def compare_integers(
    ir: Builder, ufunc: np.ufunc, type: ScalarType, left: SSAValue, right: SSAValue
) -> SSAValue:
    predicate = COMPARISONS[ufunc]
    sign = "" if predicate in ("eq", "ne") else "s" if type.kind == "i" else "u"
    return ir.compare(sign + predicate, left, right)


def _op(cls: type[Operation]) -> Implementation:
    def emit(t: Tracer, _: ScalarType, *operands: SSAValue) -> SSAValue:
        return t.ir.apply(cls, *operands)

    return emit


def _c_call(name: str) -> Implementation:
    def emit(t: Tracer, _: ScalarType, *operands: SSAValue) -> SSAValue:
        return c_function(t.ir, name, *operands)

    return emit


def _library_call(function: Any) -> Implementation:
    """Returns an implementation that compiles a Python function from `frontend/library/`."""

    def emit(t: Tracer, type: ScalarType, *operands: SSAValue) -> SSAValue:
        return materialise(t, call_library(t, function, *(Scalar(type, x) for x in operands)))

    return emit


def _identity(t: Tracer, type: ScalarType, x: SSAValue) -> SSAValue:
    return x


def _always(value: bool) -> Implementation:
    def emit(t: Tracer, _: ScalarType, x: SSAValue) -> SSAValue:
        return t.ir.constant(value, ir_type(sized("b", 1)))

    return emit


def _scaled(factor: float) -> Implementation:
    def emit(t: Tracer, _: ScalarType, x: SSAValue) -> SSAValue:
        return t.ir.apply(arith.MulfOp, x, t.ir.constant(factor, x.type))

    return emit


def _float_comparison(predicate: str) -> Implementation:
    def emit(t: Tracer, _: ScalarType, a: SSAValue, b: SSAValue) -> SSAValue:
        return t.ir.compare("une" if predicate == "ne" else f"o{predicate}", a, b)

    return emit


def _magnitude_test(predicate: str) -> Implementation:
    """Returns an implementation that compares `abs(x)` with infinity by `predicate`."""

    def emit(t: Tracer, _: ScalarType, x: SSAValue) -> SSAValue:
        return t.ir.compare(predicate, c_function(t.ir, "fabs", x), math.inf)

    return emit


def _is_nan(t: Tracer, _: ScalarType, x: SSAValue) -> SSAValue:
    return t.ir.compare("uno", x, x)


def _sign_bit(t: Tracer, type: ScalarType, x: SSAValue) -> SSAValue:
    return t.ir.compare("slt", t.ir.bitcast(x, ir_type(sized("i", type.size))), 0)


def _invert(t: Tracer, _: ScalarType, x: SSAValue) -> SSAValue:
    return t.ir.invert(x)


def _negate(t: Tracer, _: ScalarType, x: SSAValue) -> SSAValue:
    return t.ir.apply(arith.SubiOp, t.ir.constant(0, x.type), x)


def _bit_count(t: Tracer, type: ScalarType, x: SSAValue) -> SSAValue:
    magnitude = t.ir.apply(math_dialect.AbsIOp, x) if type.kind == "i" else x
    return t.ir.resize(t.ir.apply(math_dialect.CtPopOp, magnitude), i8)


def _shift(left: bool) -> Implementation:
    def emit(t: Tracer, type: ScalarType, a: SSAValue, count: SSAValue) -> SSAValue:
        ir = t.ir
        arithmetic = type.kind == "i" and not left
        cls = arith.ShLIOp if left else arith.ShRSIOp if arithmetic else arith.ShRUIOp
        if (known := constant_value(count)) is not None and 0 <= known < type.bits:
            return ir.apply(cls, a, count)
        # NumPy shifts every bit out for a count that is too large, or negative.
        shifted = ir.apply(
            cls, a, ir.apply(arith.MinUIOp, count, ir.constant(type.bits - 1, a.type))
        )
        if arithmetic:
            return shifted
        return ir.select(ir.compare("ult", count, type.bits), shifted, ir.constant(0, a.type))

    return emit


def _divide(quotient: bool, floored: bool = True) -> Implementation:
    """Returns an implementation of the integer quotient or remainder, floored or else truncated.

    As in NumPy, division by zero gives 0.
    """

    def emit(t: Tracer, type: ScalarType, a: SSAValue, b: SSAValue) -> SSAValue:
        ir = t.ir
        signed = type.kind == "i"
        known = constant_value(b) or 0
        if known > 0 and known.bit_count() == 1 and floored:
            if quotient:
                return _shift(left=False)(t, type, a, ir.constant(known.bit_length() - 1, a.type))
            return ir.apply(arith.AndIOp, a, ir.constant(known - 1, a.type))
        if signed and floored:
            return ir.value((FloorDivOp if quotient else FloorModOp)(a, b))
        # Dividing by 0 traps, as does dividing the least integer by -1. Both divisors become 1.
        one, special = ir.constant(1, a.type), None
        if known <= 0:
            special = ir.compare("ule", ir.apply(arith.AddiOp, b, one) if signed else b, signed)
        divisor = b if special is None else ir.select(special, one, b)
        if not quotient:
            return ir.apply(arith.RemSIOp if signed else arith.RemUIOp, a, divisor)
        result = ir.apply(arith.DivUIOp, a, divisor)
        return result if special is None else ir.select(special, ir.constant(0, a.type), result)

    return emit


def _integer_power(t: Tracer, type: ScalarType, a: SSAValue, b: SSAValue) -> SSAValue:
    exponent = constant_value(b)
    if exponent is None or exponent < 0:
        if type.kind == "i":
            message = "Integers to negative integer powers are not allowed."
            t.check(t.ir.compare("sge", b, 0), ValueError, message, help="make the base a float")
        return _library_call(reals.integer_power)(t, type, a, b)
    result = a if exponent else t.ir.constant(1, a.type)
    for bit in bin(exponent)[3:]:
        result = t.ir.apply(arith.MuliOp, result, result)
        result = t.ir.apply(arith.MuliOp, result, a) if bit == "1" else result
    return result


def _float_power(t: Tracer, _: ScalarType, a: SSAValue, b: SSAValue) -> SSAValue:
    known = b.owner.value if isinstance(b.owner, arith.ConstantOp) else None
    # `pow` is replaced only for the exponents where the simpler operation is exact.
    match known.value.data if isinstance(known, FloatAttr) else None:
        case 2:
            return t.ir.apply(arith.MulfOp, a, a)
        case 1:
            return a
        case -1:
            return t.ir.apply(arith.DivfOp, t.ir.constant(1, a.type), a)
        case _:
            return c_function(t.ir, "pow", a, b)


def _ldexp(t: Tracer, _: ScalarType, x: SSAValue, exponent: SSAValue) -> SSAValue:
    for cls, bound in ((arith.MinSIOp, 1 << 20), (arith.MaxSIOp, -(1 << 20))):
        exponent = t.ir.apply(cls, exponent, t.ir.constant(bound, exponent.type))
    return c_function(t.ir, "ldexp", x, t.ir.resize(exponent, ir_type(INT32)))


_OR, _AND, _XOR = _op(arith.OrIOp), _op(arith.AndIOp), _op(arith.XOrIOp)
_MINIMUM = {"b": _AND, "i": _op(arith.MinSIOp), "u": _op(arith.MinUIOp)}
_MAXIMUM = {"b": _OR, "i": _op(arith.MaxSIOp), "u": _op(arith.MaxUIOp)}

IMPLEMENTATIONS: dict[np.ufunc, dict[str, Implementation]] = {
    np.add: {"b": _OR, "iu": _op(arith.AddiOp), "f": _op(arith.AddfOp)},
    np.subtract: {"iu": _op(arith.SubiOp), "f": _op(arith.SubfOp)},
    np.multiply: {"b": _AND, "iu": _op(arith.MuliOp), "f": _op(arith.MulfOp)},
    np.divide: {"f": _op(arith.DivfOp)},
    np.floor_divide: {"iu": _divide(quotient=True), "f": _library_call(reals.floor_divide)},
    np.remainder: {"iu": _divide(quotient=False), "f": _library_call(reals.remainder)},
    np.fmod: {"iu": _divide(quotient=False, floored=False), "f": _c_call("fmod")},
    np.power: {"iu": _integer_power, "f": _float_power},
    np.float_power: {"f": _float_power},
    np.negative: {"iu": _negate, "f": _op(arith.NegfOp)},
    np.positive: {"biufc": _identity},
    np.conjugate: {"iuf": _identity},
    np.absolute: {"bu": _identity, "i": _op(math_dialect.AbsIOp), "f": _c_call("fabs")},
    np.sign: {"iuf": _library_call(reals.sign)},
    np.square: {"iufc": _library_call(reals.square)},
    np.reciprocal: {"fc": _library_call(reals.reciprocal)},
    np.minimum: {**_MINIMUM, "f": _op(arith.MinimumfOp)},
    np.maximum: {**_MAXIMUM, "f": _op(arith.MaximumfOp)},
    np.fmin: {**_MINIMUM, "f": _op(arith.MinnumfOp)},
    np.fmax: {**_MAXIMUM, "f": _op(arith.MaxnumfOp)},
    np.bitwise_and: {"biu": _AND},
    np.bitwise_or: {"biu": _OR},
    np.bitwise_xor: {"biu": _XOR},
    np.invert: {"biu": _invert},
    np.bitwise_count: {"iu": _bit_count},
    np.left_shift: {"iu": _shift(left=True)},
    np.right_shift: {"iu": _shift(left=False)},
    np.logical_and: {"b": _AND},
    np.logical_or: {"b": _OR},
    np.logical_xor: {"b": _XOR},
    np.logical_not: {"b": _invert},
    np.gcd: {"iu": _library_call(reals.gcd)},
    np.lcm: {"iu": _library_call(reals.lcm)},
    np.isnan: {"biu": _always(False), "f": _is_nan},
    np.isinf: {"biu": _always(False), "f": _magnitude_test("oeq")},
    np.isfinite: {"biu": _always(True), "f": _magnitude_test("olt")},
    np.signbit: {"f": _sign_bit},
    np.floor: {"biu": _identity, "f": _c_call("floor")},
    np.ceil: {"biu": _identity, "f": _c_call("ceil")},
    np.trunc: {"biu": _identity, "f": _c_call("trunc")},
    np.ldexp: {"f": _ldexp},
    np.heaviside: {"f": _library_call(reals.heaviside)},
    np.logaddexp: {"f": _library_call(reals.logaddexp)},
    np.logaddexp2: {"f": _library_call(reals.logaddexp2)},
    **{ufunc: {"f": _scaled(math.pi / 180)} for ufunc in (np.radians, np.deg2rad)},
    **{ufunc: {"f": _scaled(180 / math.pi)} for ufunc in (np.degrees, np.rad2deg)},
    **{ufunc: {"f": _float_comparison(name)} for ufunc, name in COMPARISONS.items()},
    **{
        getattr(np, name): {"f": _c_call(name.replace("arc", "a"))}
        for name in (
            *("sqrt", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
            *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2", "hypot"),
            *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
            *("fabs", "rint", "copysign", "nextafter"),
        )
    },
}
"""The implementations of each ufunc, keyed by the NumPy `dtype.kind` letters that each takes."""
for _name in complexes.UFUNCS:
    IMPLEMENTATIONS[getattr(np, _name)]["c"] = _library_call(getattr(complexes, _name))
