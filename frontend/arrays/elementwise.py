"""Operators, ufuncs and other functions of numbers, applied to each element of arrays."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Concatenate

import numpy as np

from ...core.types.value_types import ScalarType, scalar_of_dtype
from ..evaluate.calls import call
from ..evaluate.operators import Operator, refuse_operands, truth
from ..evaluate.selection import as_numpy_operand
from ..evaluate.unions import for_each_option, has_union
from ..numeric.conversions import convert, run_time
from ..objects.indexing import set_item
from ..objects.text import concatenate, formatted, separated
from ..registry import special
from ..tracer import Tracer
from ..values import (
    ArrayValue,
    Constant,
    Intrinsic,
    LazyArray,
    List,
    Range,
    SmallArray,
    Struct,
    Tuple,
    Value,
    is_array,
    is_none,
    number_type,
    tuple_items,
)
from .broadcasting import common_shape, stretched
from .lazy import (
    ZERO,
    Index,
    as_lazy,
    element_type_of,
    from_nested,
    is_small,
    nested,
    numeric,
    of_numbers,
    result_of,
    shape_of,
    small,
    static_size,
)

ARRAYS = ArrayValue, SmallArray, LazyArray
_KINDS = "buifc"
"""A result can be stored in place if its kind comes no later than the target's."""


def _is_array_like(value: Value) -> bool:
    return is_array(value) or tuple_items(value) is not None or isinstance(value, Range)


def mapped(
    t: Tracer, function: Callable[Concatenate[Value, ...], Value], operands: Sequence[Value]
) -> LazyArray:
    """Returns `function` of the elements of the array operands, and of the others whole."""
    operands = [x if is_array(x) or not _is_array_like(x) else from_nested(t, x) for x in operands]
    given = {i: numeric(t, x) for i, x in enumerate(operands) if is_array(x)}
    shape = common_shape(t, [array.shape for array in given.values()])
    if static_size(shape) and not is_small(shape):
        given |= {
            i: numeric(t, x, for_loops=True)
            for i, x in enumerate(operands)
            if isinstance(x, SmallArray)
        }
    arrays = {i: stretched(t, array, shape) for i, array in given.items()}

    def at(index: Index) -> Value:
        return function(
            *(arrays[i].at(index) if i in arrays else x for i, x in enumerate(operands))
        )

    def sample() -> Value:
        numbers = {i: run_time(t, ZERO, array.element) for i, array in arrays.items()}
        return function(*(numbers.get(i, x) for i, x in enumerate(operands)))

    element = element_type_of(t, sample)
    aligned = tuple(each for array in arrays.values() for each in array.aligned)
    scattered = tuple(each for array in arrays.values() for each in array.scattered)
    return LazyArray(shape, element, lambda i: convert(t, at(i), element), aligned, scattered)


def ufunc_of(t: Tracer, ufunc: np.ufunc, *operands: Value) -> LazyArray:
    """Returns a ufunc of arrays and numbers."""
    numbers = [as_numpy_operand(t, operand) for operand in operands]
    return mapped(t, functools.partial(of_numbers, t, ufunc), numbers)


def converted(t: Tracer, array: Value, element: ScalarType) -> LazyArray:
    return mapped(t, lambda x: convert(t, x, element), [array])


@special("unary", *ARRAYS)
def _unary(t: Tracer, op: Operator, array: Value) -> Value:
    assert op.ufunc
    return result_of(t, ufunc_of(t, op.ufunc, array))


@special("binary", *ARRAYS)
def _binary(t: Tracer, op: Operator, left: Value, right: Value) -> Value | None:
    if not all(_is_array_like(x) or number_type(as_numpy_operand(t, x)) for x in (left, right)):
        return None
    if op.ufunc is None:
        return call(t, Constant(np.matmul), [left, right])
    # NumPy's `**` has these shortcuts, whose types and special values differ from `np.power`'s.
    if op.ufunc is np.power and isinstance(right, Constant):
        if type(right.value) is int and right.value == 2:
            return result_of(t, ufunc_of(t, np.square, left))
        if (
            type(right.value) is float
            and right.value == 0.5
            and numeric(t, left).element.kind in "fc"
        ):
            return result_of(t, ufunc_of(t, np.sqrt, left))
    return result_of(t, ufunc_of(t, op.ufunc, left, right))


def _require_castable(t: Tracer, result: Value, target: Value) -> None:
    """Refuses a result that NumPy would not store in place, such as floats into integers."""
    new, old = numeric(t, result), numeric(t, target)
    if _KINDS.index(new.element.kind) > _KINDS.index(old.element.kind):
        message = f"a `{new.element}` result cannot be stored in place in a `{target}`"
        t.fail("E0303", message, "NumPy would refuse it too; convert one side with `.astype(...)`")
    if len(new.shape) > len(old.shape):
        t.throw(ValueError, "the result has more axes than the array that it is stored in")


def updated_elements(t: Tracer, op: Operator, target: Value, operand: Value) -> Value:
    """Returns the elements that `target` gets from an augmented assignment such as `+=`."""
    if has_union(target, operand):
        return for_each_option(t, [target, operand], functools.partial(updated_elements, t, op))
    result = _binary(t, op, target, operand) or refuse_operands(
        t, f"{op.symbol}=", [target, operand]
    )
    _require_castable(t, result, target)
    if op.ufunc is None and (len(shape_of(t, operand)) < 2 or not is_array(result)):
        t.throw(ValueError, "an in-place matrix product needs a matrix on its right")
    return result


@special("elementwise", *ARRAYS, Tuple)
def _elementwise(
    t: Tracer, function: Intrinsic, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> Value:
    plain, named = Intrinsic(function.name, function.handler), dict(keywords)
    if arguments and isinstance(arguments[0], Struct):  # `np.hypot(x, y)` calls `x.hypot(y)`
        return call(t, plain, arguments, keywords)
    out, ufunc = named.pop("out", None), getattr(np, function.name, None)
    if isinstance(ufunc, np.ufunc) and ufunc.nargs == len(arguments) == ufunc.nin + 1 and not out:
        *arguments, out = arguments
    is_conversion = function.name in np.sctypeDict and len(arguments) == 1
    if is_conversion and isinstance(arguments[0], Tuple):  # a Python int in it has to fit
        return from_nested(t, arguments[0], scalar_of_dtype(np.dtype(function.name)))

    if is_conversion and isinstance(array := arguments[0], ArrayValue | SmallArray):
        source = as_lazy(t, array)
        if source.shape and source.element is scalar_of_dtype(np.dtype(function.name)):
            return array  # as `np.asarray` does

    def of_elements(*numbers: Value) -> Value:
        count = len(arguments)
        return call(t, plain, numbers[:count], dict(zip(named, numbers[count:], strict=True)))

    result = result_of(t, mapped(t, of_elements, [*arguments, *named.values()]))
    return result if out is None or is_none(out) else stored_in(t, out, result)


def stored_in(t: Tracer, out: Value, result: Value) -> Value:
    """Stores a ufunc's result in its `out` argument, and returns that."""
    _require_castable(t, result, out)
    set_item(t, out, Constant(...), result)
    return out


@special("truth", *ARRAYS)
def _truth(t: Tracer, array: Value) -> Value:
    if static_size(shape_of(t, array)) != 1:
        help = "test `.any()`, `.all()`, `len(...)`, one element, or `... is None`"
        t.fail("E0303", f"a `{array}` is neither true nor false", help)
    return truth(t, small(t, array).items[0])


@special("format", ArrayValue, SmallArray)
def _format(t: Tracer, array: Value, conversion: str) -> Value:
    """Shows the elements in brackets as NumPy does, but on one line and without its padding."""

    def shown(part: Value) -> Value:
        if not isinstance(part, Tuple):
            return formatted(t, part, "s")
        return concatenate(t, ["[", *separated([*map(shown, part.items)], " "), "]"])

    return shown(nested(small(t, array), List))
