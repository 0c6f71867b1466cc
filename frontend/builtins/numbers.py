"""Python's numeric builtins, the `operator` module, and the attributes and methods of numbers."""

import ast
import functools
import operator
from collections.abc import Callable

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects import math as math_dialect

from ...core import limits
from ...core.types.value_types import BOOL, COMPLEX, FLOAT, INT, UINT64, ScalarType, sized
from ...dialects.attributes import ir_type
from ..evaluate.calls import call
from ..evaluate.comparisons import compare
from ..evaluate.folding import at_compile_time, known
from ..evaluate.functions import call_library
from ..evaluate.operators import (
    ABS,
    OPERATORS,
    Operator,
    binary,
    negate,
    refuse_operands,
    truth,
    unary,
)
from ..evaluate.selection import as_number, select
from ..library import primitives, reals
from ..numeric.arithmetic import apply_ufunc, can_fold
from ..numeric.conversions import (
    complex_parts,
    convert,
    make_complex,
    materialise,
    run_time,
    type_of_number,
)
from ..numeric.promotion import python_counterpart
from ..numeric.ufuncs import c_function
from ..objects.elements import resolve_element_type
from ..objects.indexing import get_item, python_int
from ..objects.structs import method
from ..registry import attribute, builtin
from ..tracer import Tracer
from ..values import NONE, Constant, Intrinsic, Partial, Scalar, Tuple, Value, known_int

_ZERO = Constant(0)
_EXACT_POWERS_OF_TEN = 22


def _register_operator(node: type[ast.AST], op: Operator) -> None:
    apply = compare if issubclass(node, ast.cmpop) else binary

    def one(t: Tracer, a: Value, /) -> Value:
        return unary(t, op, a)

    def two(t: Tracer, a: Value, b: Value, /) -> Value:
        return apply(t, op, a, b)

    builtin(op.function)(one if issubclass(node, ast.unaryop) else two)


for _node, _op in OPERATORS.items():
    _register_operator(_node, _op)


@builtin(abs, operator.abs, takes_lazy_arrays=True)
def _abs(t: Tracer, x: Value, /) -> Value:
    return unary(t, ABS, x)


@builtin(operator.not_)
def _not(t: Tracer, x: Value, /) -> Value:
    return negate(t, x)


@builtin(operator.getitem)
def _getitem(t: Tracer, a: Value, index: Value, /) -> Value:
    return get_item(t, a, index)


@builtin(bool, operator.truth)
def _bool(t: Tracer, x: Value = _ZERO, /) -> Value:
    return truth(t, x)


def to_python_number(t: Tracer, x: Value, type: ScalarType) -> Value:
    """Evaluates `int(x)`, `float(x)` or `complex(x)`, as `type` says."""
    if bound := method(t, x, f"__{type.name}__"):
        x = call(t, bound, [])
    if isinstance(x, Constant) and isinstance(x.value, str):
        return at_compile_time(t, {INT: int, FLOAT: float, COMPLEX: complex}[type], [x])
    x = as_number(t, x)
    type_of_number(t, x, f"the argument of `{type}`")
    return convert(t, x, type)


@builtin(int)
def _int(t: Tracer, x: Value = _ZERO, /) -> Value:
    return to_python_number(t, x, INT)


@builtin(float)
def _float(t: Tracer, x: Value = _ZERO, /) -> Value:
    return to_python_number(t, x, FLOAT)


@builtin(complex)
def _complex(t: Tracer, real: Value = _ZERO, imag: Value | None = None) -> Value:
    if imag is None:
        return to_python_number(t, real, COMPLEX)
    parts = [to_python_number(t, part, FLOAT) for part in (real, imag)]
    if can_fold(parts):
        return at_compile_time(t, complex, parts)
    a, b = (materialise(t, part) for part in parts)
    return Scalar(COMPLEX, make_complex(t.ir, a, b, COMPLEX))


@builtin(primitives.pair)
def _pair(t: Tracer, real: Value, imag: Value) -> Value:
    part = type_of_number(t, real).strong
    type = sized("c", 2 * part.size)
    a, b = materialise(t, real, part), materialise(t, imag, part)
    return Scalar(type, make_complex(t.ir, a, b, type))


@builtin(primitives.fused)
def _fused(t: Tracer, a: Value, b: Value, c: Value) -> Value:
    type = type_of_number(t, a)
    return Scalar(type, c_function(t.ir, "fma", *(materialise(t, x, type) for x in (a, b, c))))


@builtin(primitives.choose)
def _choose(t: Tracer, condition: Value, then: Value, otherwise: Value) -> Value:
    return select(t, truth(t, condition), then, otherwise)


@builtin(pow)
def _pow(t: Tracer, base: Value, exp: Value, mod: Value = NONE) -> Value:
    if mod.key != NONE.key:
        if any(isinstance(x, Scalar) for x in (base, exp, mod)):
            message = "the three arguments of `pow` must be known at compile time"
            t.fail("E0205", message, "write `base ** exponent % modulus`, which is exact for ints")
        exponent, modulus = ((known_int(x) or 0).bit_length() for x in (exp, mod))
        if exponent * modulus**2 > limits.MODULAR_POWER_BITS**3:
            message = f"this `pow` takes longer than one of {limits.MODULAR_POWER_BITS:,} bits"
            t.fail("E0105", message, "compute it on the host")
        return at_compile_time(t, pow, [base, exp, mod])
    return binary(t, OPERATORS[ast.Pow], base, exp)


@builtin(divmod)
def _divmod(t: Tracer, a: Value, b: Value, /) -> Value:
    if bound := method(t, a, "__divmod__"):
        return call(t, bound, [b])
    return Tuple(tuple(binary(t, OPERATORS[kind], a, b) for kind in (ast.FloorDiv, ast.Mod)))


def round_to_int(t: Tracer, x: Value, rounding: np.ufunc, special: str) -> Value:
    """Implements `round(x)`, `math.floor`, `math.ceil` and `math.trunc`, which return Python ints.

    `special` names the method that a struct may define instead, such as `__floor__`.
    """
    if bound := method(t, x, special):
        return call(t, bound, [])
    x = as_number(t, x)
    type = type_of_number(t, x)
    if type.kind == "c":
        refuse_operands(t, f"{special.strip('_')}()", [x])
    if type.kind == "f" and can_fold([x]):
        x = at_compile_time(t, rounding, [x])
    elif type.kind == "f":
        x = apply_ufunc(t, rounding, [x], as_operator=True) or x
    return convert(t, x, INT)


@builtin(round)
def _round(t: Tracer, number: Value, ndigits: Value = NONE) -> Value:
    if ndigits.key == NONE.key:
        return round_to_int(t, number, np.rint, "__round__")
    if can_fold([number, ndigits]):
        if (places := known_int(ndigits)) is not None:
            # Python would compute `10 ** -places`. No constant has so many digits.
            ndigits = Constant(max(-limits.CONSTANT_SIZE, min(places, limits.CONSTANT_SIZE)))
        return at_compile_time(t, round, [number, ndigits])
    if type_of_number(t, number) is FLOAT:
        places = known(t, python_int(t, ndigits, "the number of digits"), "the number of digits")
        if abs(places) > _EXACT_POWERS_OF_TEN:
            help = "use `np.round(x, digits)`, which scales, rounds and scales back"
            t.fail(
                "E0303",
                f"a kernel rounds a Python float to at most {_EXACT_POWERS_OF_TEN} digits",
                help,
            )
        return call_library(t, reals.round_exactly, run_time(t, number), Constant(places))
    return round_to_digits(t, number, ndigits)


def round_to_digits(t: Tracer, number: Value, digits: Value) -> Value:
    """Rounds to a compile-time number of decimal digits, as `np.round` does."""
    places = known(t, digits, "the number of digits")
    type = type_of_number(t, number)
    if type.kind == "f" and isinstance(places, int):
        return call_library(t, reals.round_to, number, digits)
    if type.is_integer and isinstance(places, int) and places >= 0:
        return number
    refuse_operands(t, "round()", [number, digits])


def _real_or_imag(position: int, t: Tracer, x: Value) -> Value:
    """Returns `x.real` if `position` is 0, and `x.imag` if it is 1."""
    type = type_of_number(t, x)
    if isinstance(x, Constant):
        return Constant(x.value.imag if position else x.value.real)
    if type.kind == "c":
        return Scalar(type.part, complex_parts(t.ir, materialise(t, x), type)[position])
    return convert(t, _ZERO if position else x, INT if type is BOOL else type)


attribute("number", "real")(functools.partial(_real_or_imag, 0))
attribute("number", "imag")(functools.partial(_real_or_imag, 1))


@attribute("number", "dtype")
def _dtype(t: Tracer, x: Value) -> Value:
    return Constant(_numpy_type(t, x, "dtype").dtype)


def _numpy_type(t: Tracer, x: Value, name: str) -> ScalarType:
    """Returns the type of `x`, which must be a NumPy number to have the attribute `name`."""
    type = type_of_number(t, x)
    if type.python:
        help = "call a NumPy type on it, as in `np.float32(x)`"
        t.fail("E0206", f"a Python `{type}` has no attribute `{name}`", help)
    return type


def _number_method(handler: Callable[..., Value]) -> None:
    """Registers `handler` as a method of numbers, under its own name without the underscore."""
    intrinsic = Intrinsic(handler.__name__.lstrip("_"), handler)

    @attribute("number", intrinsic.name)
    def bound(_: Tracer, x: Value) -> Value:  # pyright: ignore[reportUnusedFunction]
        return Partial((intrinsic, x))


def resolve_scalar_type(t: Tracer, dtype: Value) -> ScalarType:
    """Returns the number type that a `dtype` argument names."""
    element = resolve_element_type(t, dtype)
    if not isinstance(element, ScalarType):
        t.fail("E0307", "a number cannot become a record", "name a type such as `np.float32`")
    return element


@_number_method
def _astype(t: Tracer, x: Value, dtype: Value) -> Value:
    _numpy_type(t, x, "astype")
    return convert(t, x, resolve_scalar_type(t, dtype))


@_number_method
def _view(t: Tracer, x: Value, dtype: Value) -> Value:
    return view_as(t, x, _numpy_type(t, x, "view"), dtype)


def view_as(t: Tracer, x: Value, source: ScalarType, dtype: Value) -> Value:
    """Reinterprets the bits of `x`, whose type is `source`, as another type of the same size."""
    to = resolve_scalar_type(t, dtype)
    if source.size != to.size or {source.kind, to.kind} & {"b", "c"}:
        help = "both must be integer or float types of one size"
        t.fail("E0303", f"the bits of a `{source}` cannot be viewed as `{to}`", help)
    return Scalar(to, t.ir.bitcast(materialise(t, x), ir_type(to)))


@_number_method
def _item(t: Tracer, x: Value) -> Value:
    return convert(t, x, python_counterpart(_numpy_type(t, x, "item")))


@_number_method
def _conjugate(t: Tracer, x: Value) -> Value:
    return apply_ufunc(t, np.conjugate, [x], as_operator=True) or x


@_number_method
def _is_integer(t: Tracer, x: Value) -> Value:
    if type_of_number(t, x).kind == "c":
        refuse_operands(t, "is_integer()", [x])
    return truth(t, call_library(t, reals.is_whole, x))


def _magnitude(t: Tracer, x: Value, name: str) -> Scalar:
    """Returns `abs(x)` as a uint64, for the integer method `name`."""
    type = type_of_number(t, x)
    if type.kind in "fc":
        refuse_operands(t, f"{name}()", [x])
    if type.kind != "i":
        return Scalar(UINT64, materialise(t, x, UINT64))
    return Scalar(UINT64, t.ir.apply(math_dialect.AbsIOp, materialise(t, x, INT)))


@_number_method
def _bit_count(t: Tracer, x: Value) -> Value:
    if isinstance(x, Constant) and isinstance(x.value, int):
        return Constant(x.value.bit_count())
    return Scalar(INT, t.ir.apply(math_dialect.CtPopOp, _magnitude(t, x, "bit_count").ir))


@_number_method
def _bit_length(t: Tracer, x: Value) -> Value:
    if isinstance(x, Constant) and isinstance(x.value, int):
        return Constant(x.value.bit_length())
    zeros = t.ir.apply(math_dialect.CountLeadingZerosOp, _magnitude(t, x, "bit_length").ir)
    return Scalar(INT, t.ir.apply(arith.SubiOp, t.ir.constant(64), zeros))
