"""Converts a number to another type, as `astype` does. A Python int that does not fit raises."""

import math
from typing import Any

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects import complex as complex_dialect
from xdsl.dialects import math as math_dialect
from xdsl.dialects.builtin import IntegerType
from xdsl.ir import SSAValue

from ...core.abi.templates import literal
from ...core.types import value_types
from ...core.types.value_types import FLOAT32, INT, ML_FLOATS, UINT64, ScalarType
from ...dialects.attributes import ir_type
from ...dialects.builder import Builder
from ..tracer import Tracer
from ..values import Constant, Scalar, TileValue, Value, number_type

_OVERFLOW_HELP = (
    "a Python int takes the type of the NumPy value that it meets; to compute in 64 bits, "
    "wrap that value in `int(...)`"
)
_TILE_HELP = (
    "a tile has NumPy's ufuncs and reductions, but not `math` or NumPy's other functions; "
    "`fp.tile.map` calls a function on its elements, and `fp.tile.store` writes it"
)
_MASK_HELP = "to compute modulo 2**64, make the other operand a `np.uint64(...)`, or use floats"


def type_of_number(t: Tracer, value: Value, role: str = "this") -> ScalarType:
    """Returns the type of a number, or reports an error that names `value` by its `role`."""
    type = number_type(value)
    if type is None:
        t.fail(
            "E0303",
            f"{role} must be a number, not `{value}`",
            _TILE_HELP
            if isinstance(value, TileValue)
            else "index an array to get one of its numbers",
            about=[value],
        )
    return type


def fits(value: object, type: ScalarType) -> bool:
    """Whether `value` fits `type`. Only a Python int outside an integer type's range does not."""
    if isinstance(value, int) and type.is_integer:
        return type.bounds[0] <= value <= type.bounds[1]
    return True


def convert(t: Tracer, value: Value, to: ScalarType) -> Constant | Scalar:
    """Returns `value` as a number of type `to`. A compile-time constant stays a constant."""
    source = type_of_number(t, value)
    if source.kind == "c" and to.kind not in "cb":
        t.fail(
            "E0303",
            f"a `{source}` cannot become a `{to}`",
            "take its `.real`, its `.imag` or its `abs(...)`",
        )
    if isinstance(value, Constant):
        return Constant(_convert_constant(t, value.value, source, to))
    assert isinstance(value, Scalar)
    if source is to:
        return value
    if t.checked and to.is_integer and to.strong is not source.strong:
        if source is INT:
            _check_range(t, value.ir, to)
        elif source is UINT64 and to is INT:
            t.check(
                t.ir.compare("sge", value.ir, 0),
                OverflowError,
                "{uint64} does not fit in 64 signed bits, which a kernel's Python ints have",
                value.ir,
                help="keep the value as `np.uint64`",
            )
    return Scalar(to, cast(t.ir, value.ir, source, to))


def materialise(t: Tracer, value: Value, to: ScalarType | None = None) -> SSAValue:
    """Returns the SSA value of a number, converted to `to` if that is given."""
    to = to or type_of_number(t, value)
    number = convert(t, value, to)
    if isinstance(number, Scalar):
        return number.ir
    known = number.value
    if not fits(known, to):
        t.throw(
            OverflowError,
            f"{_int_text(known)} does not fit in 64 signed bits, which a kernel's Python ints have",
            _MASK_HELP if fits(known, UINT64) else "write a larger constant as a float",
        )
    if to.kind == "c":
        real, imag = (t.ir.constant(part, ir_type(to.part)) for part in (known.real, known.imag))
        return make_complex(t.ir, real, imag, to)
    return t.ir.constant(known, ir_type(to))


def run_time(t: Tracer, value: Value, to: ScalarType | None = None) -> Scalar:
    """Like `materialise`, but returns a `Scalar`, so that a constant becomes a run-time value."""
    to = to or type_of_number(t, value)
    return Scalar(to, materialise(t, value, to))


def _int_text(number: int) -> str:
    return str(number) if number.bit_length() < 256 else f"of {number.bit_length()} bits"


def _convert_constant(t: Tracer, value: Any, source: ScalarType, to: ScalarType) -> Any:
    """Converts a compile-time number on the host, and returns the converted number."""
    if source is to:
        return value
    if to.kind == "b":
        return bool(value) if to.python else np.bool_(value)
    if to.is_integer and source.kind == "f":
        low, high = to.bounds
        real = float(value)
        exact = to.python and math.isfinite(real)
        value = int(real) if exact else 0 if math.isnan(real) else int(max(low, min(high, real)))
    elif source is INT and not fits(value, to):
        message = f"Python integer {_int_text(value)} out of bounds for {to}"
        is_mask = to is value_types.INT64 and fits(value, UINT64)
        t.throw(OverflowError, message, _MASK_HELP if is_mask else _OVERFLOW_HELP)
    try:
        if to.python:
            return {"i": int, "f": float, "c": complex}[to.kind](value)
        with np.errstate(all="ignore"):
            if source is INT and not to.is_integer:
                value = float(value)
            if source.name in ML_FLOATS:
                value = np.float32(value)
            return np.array(value).astype(to.dtype)[()]
    except OverflowError as error:
        t.throw(OverflowError, literal(str(error)))


def _check_range(t: Tracer, value: SSAValue, to: ScalarType) -> None:
    """Emits a check that raises `OverflowError` unless a Python int fits the integer type `to`."""
    ir = t.ir
    low, high = to.bounds
    shifted = ir.apply(arith.SubiOp, value, ir.constant(low)) if low else value
    in_range = ir.compare("ule", shifted, min(high, INT.bounds[1]) - low)
    message = f"Python integer {{int}} out of bounds for {to}"
    t.check(in_range, OverflowError, message, value, help=_OVERFLOW_HELP)


def make_complex(ir: Builder, real: SSAValue, imag: SSAValue, type: ScalarType) -> SSAValue:
    return ir.apply(complex_dialect.CreateOp, real, imag, to=ir_type(type))


def complex_parts(ir: Builder, value: SSAValue, type: ScalarType) -> tuple[SSAValue, SSAValue]:
    if isinstance(value.owner, complex_dialect.CreateOp):
        return value.owner.real, value.owner.imaginary
    part = ir_type(type.part)
    real, imag = complex_dialect.ReOp, complex_dialect.ImOp
    return ir.apply(real, value, to=part), ir.apply(imag, value, to=part)


def cast(ir: Builder, value: SSAValue, source: ScalarType, to: ScalarType) -> SSAValue:
    """Emits the conversion that `astype` does, with no checks.

    A float that is converted to an integer saturates, and NaN gives 0.
    """
    source, to = source.strong, to.strong
    if source is to:
        return value
    target = ir_type(to)
    if source.kind == "c":
        part = to if to.kind == "b" else to.part
        real, imag = (cast(ir, x, source.part, part) for x in complex_parts(ir, value, source))
        if to.kind == "b":
            return ir.apply(arith.OrIOp, real, imag)
        return make_complex(ir, real, imag, to)
    if to.kind == "c":
        real = cast(ir, value, source, to.part)
        return make_complex(ir, real, ir.constant(0, real.type), to)
    # As in NumPy, narrow floats convert through float32, but a float64 is rounded to them directly.
    narrows = to.is_narrow_float and source is not value_types.FLOAT64
    if FLOAT32 not in (source, to) and (source.is_narrow_float or narrows):
        return cast(ir, cast(ir, value, source, FLOAT32), FLOAT32, to)
    if to.kind == "b":
        return ir.compare("une" if source.kind == "f" else "ne", value, 0)
    if source.kind == "f" and to.kind == "f":
        return ir.apply(arith.ExtFOp if to.size > source.size else arith.TruncFOp, value, to=target)
    if source.kind == "f":
        return ir.apply(arith.FPToSIOp if to.kind == "i" else arith.FPToUIOp, value, to=target)
    if to.kind == "f":
        return ir.apply(arith.SIToFPOp if source.kind == "i" else arith.UIToFPOp, value, to=target)
    return ir.resize(value, target, signed=source.kind == "i")


def neighbour(ir: Builder, start: SSAValue, moved: SSAValue, type: ScalarType) -> SSAValue:
    """Emits `nextafter` for a narrow float, given its first argument and its result in float32."""
    has_moved = ir.compare("one", moved, start)
    kept = ir.select(has_moved, ir.apply(math_dialect.CopySignOp, start, moved), moved)
    rounded = cast(ir, kept, FLOAT32, type)
    bits = ir.bitcast(rounded, IntegerType(type.bits))
    sizes = (ir.apply(math_dialect.AbsFOp, x) for x in (moved, start))
    step = ir.select(ir.compare("ogt", *sizes), *(ir.constant(x, bits.type) for x in (1, -1)))
    stepped = ir.bitcast(ir.apply(arith.AddiOp, bits, step), rounded.type)
    return ir.select(has_moved, stepped, rounded)
