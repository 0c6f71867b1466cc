"""Registers the functions of NumPy that `frontend/library/` has, written in the kernel language."""

import numpy as np

from ..evaluate.calls import call
from ..evaluate.functions import call_function, in_library
from ..library import decompositions, linear_systems, searching, vectors
from ..registry import builtin, method_of
from ..tracer import Tracer
from ..values import NONE, Constant, Function, Value, copied, is_array, known_int
from .lazy import as_lazy, small

for _name in [
    "array_equal",
    "average",
    "cross",
    "diff",
    "kron",
    "median",
    "polyval",
    "ptp",
    "ravel_multi_index",
    "select",
    "take",
    "unravel_index",
]:
    in_library(getattr(np, _name), getattr(vectors, _name))
in_library(np.isclose, vectors.is_close, is_elementwise=True)
in_library(np.nan_to_num, vectors.nan_to_num, is_elementwise=True)
in_library(np.searchsorted, searching.searchsorted)
in_library(np.interp, searching.interp)


@builtin(np.allclose, takes_lazy_arrays=True)
def _allclose(t: Tracer, /, *arguments: Value, **keywords: Value) -> Value:
    close = call(t, Constant(np.isclose), arguments, keywords)
    return call(t, Constant(bool), [call(t, Constant(np.all), [close])])


def _register_method(name: str, function: object) -> None:
    @method_of("array", name, takes_lazy_arrays=True)
    def method(t: Tracer, /, *arguments: Value, **keywords: Value) -> Value:  # pyright: ignore[reportUnusedFunction]
        return call(t, Constant(function), arguments, keywords)


@method_of("array", "conj", takes_lazy_arrays=True)
@method_of("array", "conjugate", takes_lazy_arrays=True)
def _conjugate(t: Tracer, array: Value) -> Value:
    """Unlike `np.conjugate`, the method gives a real array itself, and not a copy."""
    is_real = as_lazy(t, array).element.kind != "c"
    return array if is_real else call(t, Constant(np.conjugate), [array])


@method_of("ufunc", "outer")
def _outer(t: Tracer, ufunc: Value, a: Value, b: Value) -> Value:
    return call_function(t, Function(vectors.outer, None), [ufunc, a, b], {})


for _name in ("clip", "repeat", "round", "searchsorted"):
    _register_method(_name, getattr(np, _name))


def _register_linear_algebra(name: str, function: object, *, most: int | None = None) -> None:
    """Registers a function of a square matrix. With `most`, it is real and at most that size."""

    @builtin(getattr(np.linalg, name), takes_lazy_arrays=True)
    def apply(t: Tracer, a: Value, /, *arguments: Value, **keywords: Value) -> Value:  # pyright: ignore[reportUnusedFunction]
        matrix = small(t, a)
        shape, element = matrix.shape, matrix.element
        if len(shape) > 2 or element.is_narrow_float:
            message = (
                f"`np.linalg.{name}` takes one matrix of 32 or 64-bit numbers, not a `{matrix}`"
            )
            t.fail(
                "E0303", message, "index the array to get one matrix, or convert it with `.astype`"
            )
        if (
            most
            and len(shape) == 2
            and (element.kind == "c" or max(shape) > most or (name == "svd" and len({*shape}) > 1))
        ):
            message = (
                f"a kernel's `np.linalg.{name}` takes a real square matrix of up to {most} rows"
            )
            t.fail("E0303", f"{message}, not a `{matrix}`", "decompose it on the host")
        if len(shape) < 2 or shape[0] != shape[1]:
            t.throw(np.linalg.LinAlgError, "the array must be a square matrix")
        exponent = (*arguments, *keywords.values(), NONE)[0]
        if name == "matrix_power" and is_array(a) and known_int(exponent) == 1:
            return a  # NumPy makes no copy
        return copied(call_function(t, Function(function, None), [matrix, *arguments], keywords))


for _name in ("cholesky", "det", "inv", "matrix_power", "slogdet", "solve"):
    _register_linear_algebra(_name, getattr(linear_systems, _name))
for _name in ("eigh", "eigvalsh", "svd"):
    _register_linear_algebra(_name, getattr(decompositions, _name), most=4)
