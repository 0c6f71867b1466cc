"""NumPy's scalar types, and its functions as they apply to scalars."""

import importlib
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.types.value_types import INT32, ML_FLOATS, ScalarType, scalar_of_dtype, sized
from ..evaluate.calls import call
from ..evaluate.folding import at_compile_time
from ..evaluate.functions import call_library
from ..evaluate.operators import refuse_operands, truth
from ..evaluate.selection import as_number, as_numpy_operand, select
from ..library import reals
from ..numeric.arithmetic import apply_ufunc, can_fold
from ..numeric.conversions import convert, run_time, type_of_number
from ..numeric.promotion import promote, resolve
from ..numeric.ufuncs import IMPLEMENTATIONS
from ..objects.attributes import get_attribute
from ..objects.class_queries import watch_dtype
from ..objects.structs import method
from ..registry import builtin, once_imported
from ..tracer import Tracer
from ..values import NONE, Constant, Tuple, Value, is_array, number_type
from .numbers import round_to_digits

_ZERO = Constant(0)


def _register_type(cls: type, type: ScalarType) -> None:
    @builtin(cls, is_elementwise=True)
    def construct(t: Tracer, x: Value = _ZERO, /) -> Value:  # pyright: ignore[reportUnusedFunction]
        if isinstance(x, Constant) and isinstance(x.value, str):
            return at_compile_time(t, cls, [x])
        x = as_number(t, x)
        type_of_number(t, x, f"the argument of `{cls.__name__}`")
        return convert(t, x, type)


for _cls in set(np.sctypeDict.values()):
    if _type := scalar_of_dtype(np.dtype(_cls)):
        _register_type(_cls, _type)


def _apply(t: Tracer, ufunc: np.ufunc, *operands: Value) -> Value:
    # As NumPy does for an object: `np.sqrt(x)` calls `x.sqrt()`.
    if bound := method(t, operands[0], ufunc.__name__):
        return call(t, bound, operands[1:])
    numbers = [as_numpy_operand(t, operand) for operand in operands]
    if not all(map(number_type, numbers)):
        refuse_operands(t, f"np.{ufunc.__name__}", numbers)
    if can_fold(numbers):
        return at_compile_time(t, ufunc, numbers)
    result = apply_ufunc(t, ufunc, numbers, as_operator=False)
    return result or refuse_operands(t, f"np.{ufunc.__name__}", numbers)


def _register_ufunc(ufunc: np.ufunc) -> None:
    def one(t: Tracer, x: Value, /) -> Value:
        return _apply(t, ufunc, x)

    def two(t: Tracer, x1: Value, x2: Value, /) -> Value:
        return _apply(t, ufunc, x1, x2)

    builtin(ufunc, is_elementwise=True)(one if ufunc.nin == 1 else two)


for _ufunc in IMPLEMENTATIONS:
    _register_ufunc(_ufunc)


@builtin(np.divmod)
def _divmod(t: Tracer, x1: Value, x2: Value, /) -> Value:
    return Tuple(tuple(call(t, Constant(f), [x1, x2]) for f in (np.floor_divide, np.remainder)))


def _register_split(ufunc: np.ufunc, function: Any, second: ScalarType | None) -> None:
    """Registers `np.modf` or `np.frexp` in terms of `function`, its counterpart in `math`.

    `second` is the type of the second result, if that differs from the first's.
    """

    @builtin(ufunc)
    def split(t: Tracer, x: Value, /) -> Value:  # pyright: ignore[reportUnusedFunction]
        if (own := type_of_number(t, x).strong).kind == "c":
            refuse_operands(t, f"np.{ufunc.__name__}", [x])
        type = own if own.kind == "f" else sized("f", min(8, 2 * own.size))
        parts = call(t, Constant(function), [run_time(t, x, type)])
        assert isinstance(parts, Tuple)
        return Tuple((convert(t, parts.items[0], type), convert(t, parts.items[1], second or type)))


_register_split(np.modf, math.modf, None)
_register_split(np.frexp, math.frexp, INT32)


@builtin(np.where, is_elementwise=True)
def _where(t: Tracer, condition: Value, x: Value, y: Value, /) -> Value:
    type = promote(type_of_number(t, x), type_of_number(t, y)).strong
    return select(t, truth(t, condition), convert(t, x, type), convert(t, y, type))


@builtin(np.clip, is_elementwise=True)
def _clip(t: Tracer, a: Value, a_min: Value = NONE, a_max: Value = NONE) -> Value:
    type = type_of_number(t, a).strong

    def bound(value: Value, side: int) -> Value:
        # NumPy drops a Python int that lies beyond the type on its own side.
        if type.is_integer and isinstance(value, Constant) and isinstance(value.value, int):
            beyond = value.value >= type.bounds[1] if side else value.value <= type.bounds[0]
            return NONE if beyond else value
        return value

    return call_library(t, reals.clip, convert(t, a, type), bound(a_min, 0), bound(a_max, 1))


@builtin(np.round, np.around, is_elementwise=True)
def _round(t: Tracer, a: Value, decimals: Value = _ZERO) -> Value:
    return round_to_digits(t, convert(t, a, type_of_number(t, a).strong), decimals)


@builtin(np.angle, is_elementwise=True)
def _angle(t: Tracer, z: Value) -> Value:
    return call_library(t, reals.angle, z)


def _register_attribute(function: Any) -> None:
    @builtin(function)
    def get(t: Tracer, a: Value, /) -> Value:  # pyright: ignore[reportUnusedFunction]
        return get_attribute(t, a, function.__name__)


def _is_from_ml_dtypes(spec: Any) -> bool:
    """Whether `spec` names bfloat16 or an 8-bit float.

    Until ml_dtypes is imported, only a string can. Reading one of those dtypes imports it, after
    which NumPy understands that string.
    """
    may_be = (isinstance(spec, str) and spec in ML_FLOATS) or "ml_dtypes" in sys.modules
    return may_be and any(spec == type.dtype for type in ML_FLOATS.values())


def _ml_dtypes_finfo() -> Callable[..., Any]:
    """Returns the `finfo` of ml_dtypes, which knows its own floats as well as NumPy's."""
    return importlib.import_module("ml_dtypes").finfo


def _register_type_query(function: Callable[..., Any]) -> None:
    """Registers a function such as `np.finfo`, which depends only on types and so is folded."""

    @builtin(function)
    def fold(t: Tracer, /, *arguments: Value, **keywords: Value) -> Value:  # pyright: ignore[reportUnusedFunction]
        arguments = tuple(get_attribute(t, x, "dtype") if is_array(x) else x for x in arguments)
        types = [number_type(x) for x in arguments]
        # Only a run-time number's type matters to these.
        given = [
            convert(t, _ZERO, type) if type else x for x, type in zip(arguments, types, strict=True)
        ]
        named = [x.value for x in (*given, *keywords.values()) if isinstance(x, Constant)]
        pure = (
            _ml_dtypes_finfo()
            if any(map(_is_from_ml_dtypes, named)) and function is np.finfo
            else function
        )
        watch_dtype(t.program.host, named)
        return at_compile_time(t, pure, given, keywords)


for _function in (np.real, np.imag):
    _register_attribute(_function)
for _function in (np.iinfo, np.finfo, np.result_type, np.issubdtype, np.can_cast):
    _register_type_query(_function)


@once_imported("scipy.special")  # SymPy's `lambdify` calls these if SciPy is installed
def _register_special_functions() -> None:
    def register(ufunc: Any, function: Callable[[float], float]) -> None:
        @builtin(ufunc, is_elementwise=True)
        def apply(t: Tracer, x: Value, /) -> Value:  # pyright: ignore[reportUnusedFunction]
            types = resolve(ufunc, type_of_number(t, x).strong)
            if not types or types[0].kind != "f":
                refuse_operands(t, ufunc.__name__, [x])
            return call(t, Constant(function), [run_time(t, x, types[0])])

    special = sys.modules["scipy.special"]
    for name, own in (("erf", "erf"), ("erfc", "erfc"), ("gamma", "gamma"), ("gammaln", "lgamma")):
        register(getattr(special, name), getattr(math, own))


@once_imported("ml_dtypes")  # importing it takes longer than most kernels take to compile
def _register_ml_floats() -> None:
    for type in ML_FLOATS.values():
        _register_type(type.dtype.type, type)
    _register_type_query(_ml_dtypes_finfo())
