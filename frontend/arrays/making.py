"""The functions and methods that make a new array, or convert one to Python values."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ...core import limits
from ...core.types.value_types import FLOAT64, INT, ElementType, ScalarType
from ..evaluate.folding import known, known_length
from ..numeric.conversions import convert
from ..numeric.promotion import python_counterpart
from ..objects.elements import resolve_element_type
from ..objects.indexing import python_int, set_item
from ..objects.tables import constant_array
from ..registry import builtin, method_of
from ..tracer import Tracer
from ..values import (
    NONE,
    ArrayValue,
    Constant,
    List,
    SmallArray,
    Tuple,
    Value,
    is_array,
    is_none,
    number_type,
    tuple_items,
)
from .elementwise import converted
from .indexing import elements_for
from .lazy import (
    ONE,
    ZERO,
    allocate,
    as_lazy,
    computed,
    from_nested,
    known_shape,
    nested,
    on_host,
    require_unrollable,
    result_of,
    shape_of,
    small,
)

_FIFTY, _TRUE = Constant(50), Constant(True)


def number_dtype(t: Tracer, dtype: Value) -> ScalarType | None:
    """Returns the number type that a `dtype` argument names, or None if the argument is None."""
    element = None if is_none(dtype) else resolve_element_type(t, dtype)
    if not (element is None or isinstance(element, ScalarType)):
        t.fail("E0307", "numbers cannot become records here", "name a type such as `np.float32`")
    return element


def _without_axes(t: Tracer, number: Value, element: ScalarType) -> Value:
    """Returns a new 0-d array. Our own library never changes one, and gets the number itself."""
    return number if t.definition.internal else _filled(t, (), element, number)


@builtin(np.array, np.copy, takes_lazy_arrays=True)
def _array(t: Tracer, object: Value, dtype: Value = NONE) -> Value:
    element = number_dtype(t, dtype)
    if not is_array(object):
        array = from_nested(t, object, element)
        return array if array.shape else _without_axes(t, array.items[0], array.element)
    source = converted(t, object, element) if element else as_lazy(t, object)
    return computed(t, source) if source.shape else _without_axes(t, source.at(()), source.element)


@method_of("array", "copy", takes_lazy_arrays=True)
def _copy(t: Tracer, array: Value) -> Value:
    return _array(t, array)


@builtin(np.astype, takes_lazy_arrays=True)
@method_of("array", "astype", takes_lazy_arrays=True)
def _astype(t: Tracer, array: Value, dtype: Value, *, copy: Value = _TRUE) -> Value:
    is_kept = isinstance(array, ArrayValue | SmallArray) and not known(t, copy, "`copy`")
    if is_kept and number_dtype(t, dtype) == as_lazy(t, array).element:
        return array
    return result_of(t, converted(t, array, number_dtype(t, dtype) or FLOAT64))


@builtin(np.asarray, np.asanyarray)
def _asarray(t: Tracer, a: Value, dtype: Value = NONE) -> Value:
    is_ready = is_array(a) and number_dtype(t, dtype) in (None, as_lazy(t, a).element)
    return a if is_ready else _array(t, a, dtype)


def extents_in(t: Tracer, shape: Value) -> list[Value]:
    """Returns the Python ints in a `shape` argument, which is an int or a sequence of them."""
    parts = small(t, shape).items if is_array(shape) else tuple_items(shape)
    return [python_int(t, t.settle(x), "an extent") for x in ([shape] if parts is None else parts)]


def _known_extents(t: Tracer, shape: Value) -> tuple[int, ...]:
    help = "use a constant or a global, or annotate the kernel's parameter with `fp.Const`"
    extents = [known_length(t, n, "the shape of a new array", help) for n in extents_in(t, shape)]
    if any(n < 0 for n in extents):
        t.throw(ValueError, "negative dimensions are not allowed")
    if max(extents, default=0) >= 2**31 or len(extents) > limits.RANK:
        t.fail("E0105", "this array is too large for one thread", "pass in a scratch array")
    return tuple(extents)


def _filled(t: Tracer, shape: tuple[int, ...], element: ElementType, value: Value | None) -> Value:
    """Returns a new array that holds `value` everywhere. None leaves a large one uninitialised."""
    if isinstance(element, ScalarType) and shape and math.prod(shape) <= limits.SMALL_ARRAY:
        return SmallArray(tuple(elements_for(t, value or ZERO, shape, element)), shape, element)
    array = allocate(t, shape, element)
    if value:
        set_item(t, array, Constant(...), value)
    return array


def _register_filled(function: Any, like: Any, value: Value | None) -> None:
    @builtin(function)
    def make(t: Tracer, shape: Value, dtype: Value = NONE) -> Value:  # pyright: ignore[reportUnusedFunction]
        element = FLOAT64 if is_none(dtype) else resolve_element_type(t, dtype)
        return _filled(t, _known_extents(t, shape), element, value)

    @builtin(like)
    def make_like(t: Tracer, a: Value, dtype: Value = NONE, *, shape: Value = NONE) -> Value:  # pyright: ignore[reportUnusedFunction]
        return _like(t, a, value, dtype, shape)


def _like(t: Tracer, a: Value, value: Value | None, dtype: Value, shape: Value) -> Value:
    model = as_lazy(t, a)
    element = model.element if is_none(dtype) else resolve_element_type(t, dtype)
    extents = known_shape(t, model.shape) if is_none(shape) else _known_extents(t, shape)
    if not extents and isinstance(element, ScalarType):
        return _without_axes(t, convert(t, value or ZERO, element), element)
    return _filled(t, extents, element, value)


_register_filled(np.zeros, np.zeros_like, ZERO)
_register_filled(np.ones, np.ones_like, ONE)
_register_filled(np.empty, np.empty_like, None)


@builtin(np.full)
def _full(t: Tracer, shape: Value, fill_value: Value, dtype: Value = NONE) -> Value:
    element = as_lazy(t, fill_value).element if is_none(dtype) else resolve_element_type(t, dtype)
    return _filled(t, _known_extents(t, shape), element, fill_value)


@builtin(np.full_like)
def _full_like(
    t: Tracer, a: Value, fill_value: Value, dtype: Value = NONE, *, shape: Value = NONE
) -> Value:
    return _like(t, a, fill_value, dtype, shape)


def _from_numpy(t: Tracer, size: float, make: Callable[[], Any]) -> Value:
    """Returns the array of constants that NumPy makes, unless its `size` is too large."""
    require_unrollable(t, int(min(size, 2**62)))
    return constant_array(on_host(t, make))


def _numpy_dtype(t: Tracer, dtype: Value) -> Any:
    return element.dtype if (element := number_dtype(t, dtype)) else None


@builtin(np.eye)
def _eye(t: Tracer, N: Value, M: Value = NONE, k: Value = ZERO, dtype: Value = NONE) -> Value:
    rows, columns = _known_extents(t, Tuple((N, N if is_none(M) else M)))
    given = rows, columns, known(t, k, "the diagonal"), _numpy_dtype(t, dtype)
    return _from_numpy(t, rows * columns, lambda: np.eye(*given))


@builtin(np.identity)
def _identity(t: Tracer, n: Value, dtype: Value = NONE) -> Value:
    return _eye(t, n, dtype=dtype)


@builtin(np.arange)
def _arange(t: Tracer, *bounds: Value, dtype: Value = NONE) -> Value:
    what, help = "a bound of `np.arange`", "write `start + step * np.arange(3)`, with a constant"
    given = [
        known_length(t, x, what, help) if number_type(x) is INT else known(t, x, what)
        for x in bounds
    ]
    start, stop, step = (0, *given, 1) if len(given) == 1 else (*given, 1, 1, 1)[:3]
    size = on_host(t, lambda: (float(stop) - float(start)) / float(step))
    kind = _numpy_dtype(t, dtype)
    return _from_numpy(t, size if size > 0 else 0, lambda: np.arange(*given, dtype=kind))


@builtin(np.linspace)
def _linspace(
    t: Tracer,
    start: Value,
    stop: Value,
    num: Value = _FIFTY,
    endpoint: Value = _TRUE,
    *,
    dtype: Value = NONE,
) -> Value:
    given = [known(t, x, "the arguments of `np.linspace`") for x in (start, stop, endpoint)]
    (count,), kind = _known_extents(t, Tuple((num,))), _numpy_dtype(t, dtype)
    linspace: Callable[..., Any] = np.linspace
    return _from_numpy(t, count, lambda: linspace(*given[:2], count, given[2], dtype=kind))


def _as_python(t: Tracer, array: Value) -> SmallArray:
    found = small(t, array)
    to = python_counterpart(found.element)
    return replace(found, items=tuple(convert(t, item, to) for item in found.items))


@method_of("array", "tolist")
def _tolist(t: Tracer, array: Value) -> Value:
    return nested(_as_python(t, array), List)


@method_of("array", "item")
def _item(t: Tracer, array: Value) -> Value:
    if len(items := _as_python(t, array).items) != 1:
        t.throw(ValueError, "can only convert an array of size 1 to a Python scalar")
    return items[0]


@method_of("array", "fill")
def _fill(t: Tracer, array: Value, value: Value) -> Value:
    if isinstance(value, List) or (is_array(value) and shape_of(t, value)):
        t.fail("E0303", f"`fill` takes one element, not a `{value}`", "write `a[...] = values`")
    set_item(t, array, Constant(...), value)
    return NONE
