"""The functions of `math` and `cmath`.

A function on floats keeps its argument's float type. Where Python would raise a domain or range
error, it returns NaN or infinity.
"""

import ast
import cmath
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core.types.value_types import BOOL, COMPLEX, FLOAT, FLOAT32, INT, ScalarType
from ..evaluate.functions import call_library
from ..evaluate.operators import OPERATORS, SUB, binary, refuse_operands
from ..evaluate.selection import as_number
from ..library import reals
from ..numeric.arithmetic import apply_ufunc
from ..numeric.conversions import convert, materialise, run_time, type_of_number
from ..numeric.promotion import promote
from ..numeric.ufuncs import c_function
from ..objects.indexing import python_int
from ..objects.iteration import fixed_items
from ..objects.structs import method
from ..registry import builtin
from ..remarks import note_float64
from ..tracer import Tracer
from ..values import Constant, Scalar, Tuple, Value, from_python, to_python
from .numbers import round_to_int, to_python_number


def _as_floats(t: Tracer, arguments: Sequence[Value]) -> tuple[ScalarType, list[Value]]:
    """Returns the float type to compute in, and the arguments converted to it.

    An integer of any type counts as a Python float.
    """
    numbers = [
        to_python_number(t, x, FLOAT) if method(t, x, "__float__") else as_number(t, x)
        for x in arguments
    ]
    types = [type_of_number(t, x, "the argument of a `math` function") for x in numbers]
    type = functools.reduce(promote, [type for type in types if type.kind == "f"], FLOAT)
    return type, [convert(t, x, type) for x in numbers]


def _folded(function: Callable[..., Any], arguments: Sequence[Value]) -> Value | None:
    """Folds a call on Python constants. Returns None for other arguments, or if the call raises."""
    if not all(
        isinstance(x, Constant) and type(x.value) in (int, float, complex) for x in arguments
    ):
        return None
    try:
        return from_python(function(*map(to_python, arguments)))
    except (ArithmeticError, ValueError, TypeError):
        return None


def _call_c(t: Tracer, name: str, *arguments: Value) -> Value:
    """Emits a call of a function of C's `math.h`. Narrow floats are computed in float32."""
    type, numbers = _as_floats(t, arguments)
    working = FLOAT32 if type.is_narrow_float else type
    note_float64(t, working)
    result = c_function(t.ir, name, *(materialise(t, x, working) for x in numbers))
    return convert(t, Scalar(working, result), type)


def _ufunc(t: Tracer, ufunc: np.ufunc, *arguments: Value) -> Value:
    result = apply_ufunc(t, ufunc, arguments, as_operator=True)
    return result or refuse_operands(t, ufunc.__name__, arguments)


def _register(function: Any, arity: int, compute: Callable[..., Value]) -> None:
    """Registers a builtin that is folded for constants, and is `compute(t, ...)` otherwise."""

    def one(t: Tracer, x: Value, /) -> Value:
        return _folded(function, [x]) or compute(t, x)

    def two(t: Tracer, x: Value, y: Value, /) -> Value:
        return _folded(function, [x, y]) or compute(t, x, y)

    def three(t: Tracer, x: Value, y: Value, z: Value, /) -> Value:
        return _folded(function, [x, y, z]) or compute(t, x, y, z)

    builtin(function)((one, two, three)[arity - 1])


def _through_c(name: str) -> Callable[..., Value]:
    def compute(t: Tracer, *arguments: Value) -> Value:
        return _call_c(t, name, *arguments)

    return compute


def _through_ufunc(ufunc: np.ufunc, *, complexes: bool = False) -> Callable[..., Value]:
    def compute(t: Tracer, *arguments: Value) -> Value:
        if not complexes:
            numbers = _as_floats(t, arguments)[1]
        elif type_of_number(t, arguments[0]).kind == "c":
            numbers = arguments
        else:
            type, (real,) = _as_floats(t, arguments)
            numbers = [convert(t, real, promote(type, COMPLEX))]
        result = _ufunc(t, ufunc, *numbers)
        return convert(t, result, BOOL) if type_of_number(t, result).kind == "b" else result

    return compute


for _name in (
    *("sqrt", "cbrt", "exp", "exp2", "expm1", "log2", "log10", "log1p", "erf", "erfc", "lgamma"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"),
    *("asinh", "acosh", "atanh", "fabs"),
):
    _register(getattr(math, _name), 1, _through_c(_name))
for _name in ("atan2", "copysign", "fmod", "remainder"):
    _register(getattr(math, _name), 2, _through_c(_name))
for _name in ("isnan", "isinf", "isfinite", "degrees", "radians"):
    _register(getattr(math, _name), 1, _through_ufunc(getattr(np, _name)))
for _name in (
    *("sqrt", "exp", "log", "log10", "sin", "cos", "tan", "sinh", "cosh", "tanh"),
    *("isnan", "isinf", "isfinite"),
):
    _register(getattr(cmath, _name), 1, _through_ufunc(getattr(np, _name), complexes=True))
_register(math.gamma, 1, _through_c("tgamma"))
_register(math.pow, 2, _through_ufunc(np.power))
_register(math.nextafter, 2, _through_ufunc(np.nextafter))
if _fma := getattr(math, "fma", None):
    _register(_fma, 3, _through_c("fma"))


def _register_rounding(name: str) -> None:
    @builtin(getattr(math, name))
    def rounded(t: Tracer, x: Value, /) -> Value:  # pyright: ignore[reportUnusedFunction]
        return round_to_int(t, x, getattr(np, name), f"__{name}__")


for _name in ("floor", "ceil", "trunc"):
    _register_rounding(_name)


@builtin(math.log)
def _log(t: Tracer, x: Value, base: Value | None = None, /) -> Value:
    if base is None:
        return _folded(math.log, [x]) or _call_c(t, "log", x)
    if folded := _folded(math.log, [x, base]):
        return folded
    top, bottom = (run_time(t, _log(t, each)) for each in _as_floats(t, [x, base])[1])
    return binary(t, OPERATORS[ast.Div], top, bottom)


@builtin(math.hypot)
def _hypot(t: Tracer, *coordinates: Value) -> Value:
    if folded := _folded(math.hypot, coordinates):
        return folded
    if len(coordinates) == 1:
        return _call_c(t, "fabs", *coordinates)
    return functools.reduce(lambda a, b: _call_c(t, "hypot", a, b), _as_floats(t, coordinates)[1])


@builtin(math.dist)
def _dist(t: Tracer, p: Value, q: Value, /) -> Value:
    a, b = fixed_items(t, p), fixed_items(t, q)
    if len(a) != len(b):
        t.throw(ValueError, "both points must have the same number of dimensions")
    return _hypot(t, *(binary(t, SUB, *_as_floats(t, pair)[1]) for pair in zip(a, b, strict=True)))


@builtin(math.ldexp)
def _ldexp(t: Tracer, x: Value, i: Value, /) -> Value:
    arguments = [*_as_floats(t, [x])[1], python_int(t, i, "the exponent")]
    if folded := _folded(math.ldexp, arguments):
        return folded
    result = _ufunc(t, np.ldexp, arguments[0], run_time(t, arguments[1], INT.strong))
    return convert(t, result, type_of_number(t, arguments[0]))


def _returning_pair(function: Callable[[Any], Any]) -> Callable[..., Value]:
    """Returns the implementation of `frexp` or `modf`, from its function in the library."""

    def compute(t: Tracer, x: Value) -> Value:
        type, (number,) = _as_floats(t, [x])
        parts = call_library(t, function, run_time(t, number, type.strong))
        assert isinstance(parts, Tuple)
        return parts.map(lambda p: convert(t, p, type) if type_of_number(t, p).kind == "f" else p)

    return compute


_register(math.frexp, 1, _returning_pair(reals.split_exponent))
_register(math.modf, 1, _returning_pair(reals.split_whole))


def _on_run_time_int(function: Callable[[int], int]) -> Callable[..., Value]:
    """Returns an implementation that calls a library function on a run-time Python int."""

    def compute(t: Tracer, n: Value) -> Value:
        return call_library(t, function, run_time(t, python_int(t, n, "the argument")))

    return compute


_register(math.isqrt, 1, _on_run_time_int(reals.integer_root))


@builtin(math.factorial)
def _factorial(t: Tracer, n: Value, /) -> Value:
    n = python_int(t, n, "the argument")
    small = isinstance(n, Constant) and n.value <= 1000
    return (small and _folded(math.factorial, [n])) or _on_run_time_int(reals.factorial)(t, n)


def _register_gcd_or_lcm(function: Callable[..., int], of_two: Callable[[int, int], int]) -> None:
    @builtin(function)
    def combined(t: Tracer, *integers: Value) -> Value:  # pyright: ignore[reportUnusedFunction]
        numbers = [python_int(t, x, f"an argument of `{function.__name__}`") for x in integers]
        if folded := _folded(function, numbers):
            return folded
        result = run_time(t, Constant(function()))
        for number in numbers:
            result = run_time(t, call_library(t, of_two, result, run_time(t, number)))
        if t.checked:
            message = f"the result of `{function.__name__}` does not fit in 64 signed bits"
            t.check(t.ir.compare("sge", result.ir, 0), OverflowError, message)
        return result


_register_gcd_or_lcm(math.gcd, reals.python_gcd)
_register_gcd_or_lcm(math.lcm, reals.python_lcm)

_RELATIVE, _ABSOLUTE = Constant(1e-9), Constant(0.0)


@builtin(math.isclose)
def _isclose(
    t: Tracer, a: Value, b: Value, *, rel_tol: Value = _RELATIVE, abs_tol: Value = _ABSOLUTE
) -> Value:
    numbers = [to_python_number(t, x, FLOAT) for x in (a, b, rel_tol, abs_tol)]
    return call_library(t, reals.is_close, *numbers)


@builtin(cmath.phase)
def _phase(t: Tracer, z: Value, /) -> Value:
    angle = _folded(cmath.phase, [z]) or call_library(t, reals.angle, z)
    return convert(t, angle, FLOAT) if type_of_number(t, z).python else angle
