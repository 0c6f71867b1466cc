"""Reductions and running totals of arrays. Over a long axis they are loops, with no temporary."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.types.value_types import (
    BOOL_,
    FLOAT32,
    FLOAT64,
    INT64,
    UINT64,
    ScalarType,
)
from ..evaluate.calls import call
from ..evaluate.comparisons import compare
from ..evaluate.folding import known
from ..evaluate.operators import ADD, FALSE, GT, MUL, SUB, binary, truth
from ..evaluate.selection import select
from ..numeric.conversions import convert
from ..objects.attributes import get_attribute
from ..objects.indexing import python_int
from ..registry import attribute, builtin, method_of
from ..syntax.comprehensions import reduce_items
from ..tracer import Tracer
from ..values import (
    NONE,
    Constant,
    Intrinsic,
    LazyArray,
    Range,
    Scalar,
    SmallArray,
    Tuple,
    Value,
    is_none,
    known_int,
    number_type,
)
from .elementwise import converted, mapped, ufunc_of
from .lazy import (
    ONE,
    ZERO,
    Index,
    Shape,
    fold,
    is_small,
    numeric,
    of_numbers,
    result_of,
    small,
    static_size,
)
from .making import number_dtype
from .shapes import axes_in, size_of

Reader = Callable[[Index], Value]
_BLOCK = Constant(1024)
_IDENTITIES: dict[object, Any] = {
    np.add: 0,
    np.multiply: 1,
    np.logical_and: 1,
    np.logical_or: 0,
    np.logical_xor: 0,
    np.bitwise_or: 0,
    np.bitwise_xor: 0,
}


def working_type(type: ScalarType) -> ScalarType:
    """Returns the type of a running total. As in NumPy, 16-bit floats are widened."""
    return FLOAT32 if type.is_narrow_float else type


def combined(t: Tracer, ufunc: np.ufunc, shape: Shape, read: Reader, type: ScalarType) -> Value:
    """Combines `read(index)` for each index of `shape`. The values and the result have `type`."""
    identity = _IDENTITIES.get(ufunc)
    if identity is None:
        _require_elements(t, shape, ufunc.__name__)

    def step(so_far: Value, index: Index) -> Value:
        return read(index) if is_none(so_far) else of_numbers(t, ufunc, so_far, read(index))

    if static_size(shape) > 0 and is_small(shape):
        return fold(t, shape, NONE, step)
    first = read([ZERO] * len(shape)) if identity is None else convert(t, Constant(identity), type)
    if (
        ufunc is not np.add
        or type.kind not in "fc"
        or type.size > 4 * (1 + (type.kind == "c"))
        or static_size(shape[-1:]) <= _BLOCK.value
    ):
        return fold(t, shape, first, step)

    # A long sum of float32 stops growing, so it is added up in blocks. NumPy adds in pairs.
    def add_row(total: Value, outer: Index) -> Value:
        def add_block(total: Value, start: Value) -> Value:
            end = call(t, Constant(min), [shape[-1], binary(t, ADD, start, _BLOCK)])
            part = reduce_items(
                t, Range((start, end, ONE)), first, lambda x, i: step(x, [*outer, i]), 0
            )
            return of_numbers(t, ufunc, total, part)

        return reduce_items(t, Range((ZERO, shape[-1], _BLOCK)), total, add_block, 0)

    return fold(t, shape[:-1], first, add_row)


def _require_elements(t: Tracer, shape: Shape, name: str) -> None:
    message = f"zero-size array to reduction operation {name} which has no identity"
    for n in shape:
        if isinstance(has_any := truth(t, compare(t, GT, n, ZERO)), Scalar):
            t.check(has_any.ir, ValueError, message)
        elif not has_any.value:
            t.throw(ValueError, message)


def _along(
    t: Tracer,
    array: LazyArray,
    axis: Value,
    keepdims: Value,
    element: ScalarType,
    reduce: Callable[[Shape, Reader], Value],
) -> Value:
    """Applies `reduce` to the part of `array` at each index of the axes that are kept."""
    rank, keeps = len(array.shape), bool(known(t, keepdims, "`keepdims`"))
    axes = sorted(axes_in(t, axis, rank))
    others = [i for i in range(rank) if i not in axes]

    def at(index: Index) -> Value:
        fixed = {axis: index[axis if keeps else n] for n, axis in enumerate(others)}

        def read(inner: Index) -> Value:
            whole = fixed | dict(zip(axes, inner, strict=True))
            return array.at([whole[i] for i in range(rank)])

        return convert(t, reduce(tuple(array.shape[i] for i in axes), read), element)

    shape = tuple(
        array.shape[i] if i in others else ONE for i in (range(rank) if keeps else others)
    )
    return result_of(t, LazyArray(shape, element, at, (), (*array.aligned, *array.scattered)))


def _operand(t: Tracer, a: Value) -> LazyArray:
    return (
        numeric(t, a, for_loops=not is_small(numeric(t, a).shape))
        if isinstance(a, SmallArray)
        else numeric(t, a)
    )


def _total_type(ufunc: np.ufunc, element: ScalarType) -> ScalarType:
    if ufunc in (np.add, np.multiply) and element.kind in "biu":
        return UINT64 if element.kind == "u" else INT64
    return BOOL_ if ufunc in (np.logical_and, np.logical_or, np.logical_xor) else element


def reduced(
    t: Tracer,
    ufunc: np.ufunc,
    a: Value,
    axis: Value = NONE,
    dtype: Value = NONE,
    keepdims: Value = FALSE,
) -> Value:
    array = _operand(t, a)
    element = number_dtype(t, dtype) or _total_type(ufunc, array.element)
    working = working_type(element)
    if ufunc not in _IDENTITIES:
        _require_elements(
            t, tuple(array.shape[i] for i in axes_in(t, axis, len(array.shape))), ufunc.__name__
        )

    def reduce(shape: Shape, read: Reader) -> Value:
        return combined(
            t, ufunc, shape, lambda i: convert(t, convert(t, read(i), element), working), working
        )

    return _along(t, array, axis, keepdims, element, reduce)


def _of_numpy_number(handler: Callable[..., Value], name: str) -> Callable[..., Value]:
    """Returns a method of arrays as one of NumPy's numbers, which Python's numbers lack."""

    @functools.wraps(handler)
    def method(t: Tracer, number: Value, /, *arguments: Value, **keywords: Value) -> Value:
        if (type := number_type(number)) and type.python:
            t.fail("E0206", f"`{number}` has no attribute `{name}`", f"call `np.{name}` on it")
        return handler(t, number, *arguments, **keywords)

    return method


def _register(name: str, *functions: Any) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    """Registers a handler as a method of arrays and as functions of NumPy's."""

    def register(handler: Callable[..., Value]) -> Callable[..., Value]:
        method_of("array", name, takes_lazy_arrays=True)(handler)
        method_of("number", name)(_of_numpy_number(handler, name))
        return builtin(getattr(np, name), *functions, takes_lazy_arrays=True)(handler)

    return register


def _register_reduction(name: str, ufunc: np.ufunc, *functions: Any) -> None:
    def with_dtype(
        t: Tracer, a: Value, axis: Value = NONE, dtype: Value = NONE, *, keepdims: Value = FALSE
    ) -> Value:
        return reduced(t, ufunc, a, axis, dtype, keepdims)

    def plain(t: Tracer, a: Value, axis: Value = NONE, *, keepdims: Value = FALSE) -> Value:
        return reduced(t, ufunc, a, axis, NONE, keepdims)

    _register(name, *functions)(with_dtype if name in ("sum", "prod") else plain)


_register_reduction("sum", np.add)
_register_reduction("prod", np.multiply)
_register_reduction("min", np.minimum, np.amin)
_register_reduction("max", np.maximum, np.amax)
_register_reduction("any", np.logical_or)
_register_reduction("all", np.logical_and)


@attribute("ufunc", "reduce")
def _reduce_method(t: Tracer, ufunc: Constant) -> Value:
    if ufunc.value not in (*_IDENTITIES, np.minimum, np.maximum, np.fmin, np.fmax, np.bitwise_and):
        t.fail(
            "E0301",
            f"a kernel cannot reduce with `np.{ufunc.value.__name__}`",
            "use `functools.reduce`",
        )

    def reduce(
        t: Tracer, array: Value, axis: Value = ZERO, dtype: Value = NONE, *, keepdims: Value = FALSE
    ) -> Value:
        return reduced(t, ufunc.value, array, axis, dtype, keepdims)

    return Intrinsic("reduce", reduce, takes_lazy_arrays=True)


@builtin(np.count_nonzero, takes_lazy_arrays=True)
def _count_nonzero(t: Tracer, a: Value, axis: Value = NONE, *, keepdims: Value = FALSE) -> Value:
    return reduced(t, np.add, converted(t, a, BOOL_), axis, NONE, keepdims)


def _count_along(t: Tracer, array: LazyArray, axis: Value) -> Value:
    return size_of(t, [array.shape[i] for i in axes_in(t, axis, len(array.shape))])


def _float_type(element: ScalarType) -> ScalarType:
    return element if element.kind in "fc" else FLOAT64


@_register("mean")
def _mean(
    t: Tracer, a: Value, axis: Value = NONE, dtype: Value = NONE, *, keepdims: Value = FALSE
) -> Value:
    array = _operand(t, a)
    element = number_dtype(t, dtype) or _float_type(array.element)
    total = reduced(t, np.add, converted(t, array, working_type(element)), axis, NONE, keepdims)
    return result_of(
        t, converted(t, ufunc_of(t, np.divide, total, _count_along(t, array, axis)), element)
    )


def _squared(t: Tracer, array: Value) -> LazyArray:
    """Returns the squared magnitude of each element, as a real float."""

    def square(x: Value) -> Value:
        parts = ["real", "imag"] if x.python_type in (np.complex64, np.complex128) else ["real"]
        squares = [of_numbers(t, np.square, get_attribute(t, x, name)) for name in parts]
        return functools.reduce(functools.partial(of_numbers, t, np.add), squares)

    return mapped(t, square, [array])


@_register("var")
def _variance(
    t: Tracer, a: Value, axis: Value = NONE, *, ddof: Value = ZERO, keepdims: Value = FALSE
) -> Value:
    array = _operand(t, a)
    centre = t.settle(_mean(t, array, axis, keepdims=Constant(not is_none(axis))))
    total = reduced(
        t, np.add, _squared(t, ufunc_of(t, np.subtract, array, centre)), axis, NONE, keepdims
    )
    count = call(t, Constant(max), [binary(t, SUB, _count_along(t, array, axis), ddof), ZERO])
    return result_of(t, ufunc_of(t, np.divide, total, count))


@_register("std")
def _deviation(
    t: Tracer, a: Value, axis: Value = NONE, *, ddof: Value = ZERO, keepdims: Value = FALSE
) -> Value:
    return result_of(t, ufunc_of(t, np.sqrt, _variance(t, a, axis, ddof=ddof, keepdims=keepdims)))


@builtin(np.linalg.norm, takes_lazy_arrays=True)
def _norm(
    t: Tracer, x: Value, ord: Value = NONE, axis: Value = NONE, keepdims: Value = FALSE
) -> Value:
    array = _operand(t, x)
    array = converted(t, array, _float_type(array.element))
    order, axes = known(t, ord, "`ord`"), axes_in(t, axis, len(array.shape))
    if order is None or (order, len(axes)) in ((2, 1), ("fro", 2)):
        return result_of(
            t, ufunc_of(t, np.sqrt, reduced(t, np.add, _squared(t, array), axis, NONE, keepdims))
        )
    sizes = ufunc_of(t, np.absolute, array)
    largest = np.add if 0 in map(known_int, sizes.shape) else np.maximum  # an empty array gives 0
    if len(axes) == 1 and (
        ufunc := {1: np.add, math.inf: largest, -math.inf: np.minimum}.get(order)
    ):
        return reduced(t, ufunc, sizes, axis, NONE, keepdims)
    if len(axes) == 2 and order in (1, math.inf):
        sums = reduced(t, np.add, sizes, Constant(axes[order != 1]), NONE, Constant(True))
        return reduced(t, largest, sums, axis, NONE, keepdims)
    help = 'a kernel has the orders 1, 2 and ±inf for a vector, and 1, inf and "fro" for a matrix'
    t.fail("E0303", f"a kernel has no norm of order {order!r} over {len(axes)} axes", help)


def _register_position(name: str, is_better: np.ufunc) -> None:
    @_register(name)
    def position(t: Tracer, a: Value, axis: Value = NONE, *, keepdims: Value = FALSE) -> Value:  # pyright: ignore[reportUnusedFunction]
        array = _operand(t, a)
        _require_elements(
            t, tuple(array.shape[i] for i in axes_in(t, axis, len(array.shape))), name
        )

        def search(shape: Shape, read: Reader) -> Value:
            def step(best: Value, index: Index) -> Value:
                flat: Value = ZERO
                for i, n in zip(index, shape, strict=True):
                    flat = binary(t, ADD, binary(t, MUL, flat, n), i)
                new = Tuple((read(index), flat))
                if not isinstance(best, Tuple):
                    return new
                return select(
                    t,
                    comes_before(t, is_better, new.items[0], best.items[0], nan_wins=True),
                    new,
                    best,
                )

            first = NONE if is_small(shape) else step(NONE, [ZERO] * len(shape))
            found = fold(t, shape, first, step)
            assert isinstance(found, Tuple)
            return found.items[1]

        return _along(t, array, axis, keepdims, INT64, search)


def comes_before(
    t: Tracer, order: np.ufunc, a: Value, b: Value, *, nan_wins: bool
) -> Constant | Scalar:
    """Compares two elements strictly, with NaN before or else after every number."""
    result = of_numbers(t, order, a, b)
    if not issubclass(a.python_type, np.integer | np.bool_):
        nan, number = (a, b) if nan_wins else (b, a)
        tests = of_numbers(t, np.not_equal, nan, nan), of_numbers(t, np.equal, number, number)
        result = of_numbers(t, np.logical_or, result, of_numbers(t, np.logical_and, *tests))
    return truth(t, result)


_register_position("argmin", np.less)
_register_position("argmax", np.greater)


def lanes_of(t: Tracer, array: SmallArray, axis: Value) -> tuple[tuple[int, ...], list[list[int]]]:
    """Returns the result's shape and the flat positions along each line in the direction of `axis`.

    With no axis, the array counts as flat.
    """
    shape = (len(array.items),) if is_none(axis) else array.shape
    (along,) = axes_in(t, ZERO if is_none(axis) else python_int(t, axis, "`axis`"), len(shape))
    positions = np.moveaxis(np.arange(len(array.items)).reshape(shape), along, -1)
    return shape, positions.reshape(-1, shape[along]).tolist() if array.items else []


def _register_running(name: str, ufunc: np.ufunc) -> None:
    @_register(name)
    def running(t: Tracer, a: Value, axis: Value = NONE, dtype: Value = NONE) -> Value:  # pyright: ignore[reportUnusedFunction]
        array = small(t, a)
        element = number_dtype(t, dtype) or _total_type(ufunc, array.element)
        items: list[Value] = [convert(t, item, element) for item in array.items]
        shape, lanes = lanes_of(t, array, axis)
        for lane in lanes:
            for before, at in itertools.pairwise(lane):
                items[at] = of_numbers(t, ufunc, items[before], items[at])
        return SmallArray(tuple(items), shape, element)


_register_running("cumsum", np.add)
_register_running("cumprod", np.multiply)
