"""A tile's attributes, methods and indexing, and NumPy's functions that stand for those."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ...core.types.value_types import FLOAT64, INT64, UINT64, ScalarType
from ...dialects.tiles.ops import ItemOp, Reduction, TileReduceOp, TransposeOp, can_reshape
from ...language.bits import bitcast
from ..arrays.making import number_dtype
from ..arrays.reductions import working_type
from ..evaluate.calls import call
from ..evaluate.folding import known
from ..evaluate.operators import FALSE
from ..numeric.conversions import convert
from ..objects.indexing import Accessor, refuse_store
from ..registry import attribute, builtin_for, method_of, special
from ..tracer import Tracer
from ..values import (
    NONE,
    Constant,
    Intrinsic,
    Scalar,
    TileValue,
    Tuple,
    Value,
    from_python,
    is_none,
    tuple_items,
)
from .elementwise import added, as_bools, checked_type, converted, filled, mapped, product, reshaped
from .memory import known_shape

_FUNCTIONS: dict[Any, Intrinsic] = {}
"""The functions of Python and NumPy that take a tile, apart from those of single numbers."""


def _also(*functions: Any, method: str = "") -> Callable[[Any], Any]:
    """Registers a handler for calls of `functions` on a tile, and as the tile's `method`."""

    def register(handler: Any) -> Any:
        _FUNCTIONS.update({each: Intrinsic(each.__name__, handler) for each in functions})
        return method_of("tile", method)(handler) if method else handler

    return register


@special("function", TileValue)
def _function(
    t: Tracer, function: Intrinsic, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> Value | None:
    own = next((x for key, x in _FUNCTIONS.items() if builtin_for(key) is function), None)
    is_first = bool(arguments) and isinstance(arguments[0], TileValue)
    return call(t, own, arguments, keywords) if own and is_first else None


_FACTS: dict[str, Callable[[Any], Any]] = {
    "shape": lambda type: type.shape,
    "ndim": lambda type: len(type.shape),
    "size": lambda type: math.prod(type.shape),
    "dtype": lambda type: type.element.dtype,
}
for _name, _fact in _FACTS.items():
    attribute("tile", _name)(lambda _, tile, fact=_fact: from_python(fact(tile.type)))  # pyright: ignore
_also(np.matmul, np.dot, method="dot")(product)


@_also(len)
def _length(t: Tracer, tile: TileValue, /) -> Value:
    return Constant(tile.type.shape[0])


@_also(np.astype, method="astype")
def _astype(t: Tracer, tile: TileValue, dtype: Value) -> Value:
    return converted(t, tile, number_dtype(t, dtype) or FLOAT64)


@_also(np.full_like)
def _full_like(t: Tracer, tile: TileValue, fill_value: Value, dtype: Value = NONE) -> Value:
    return filled(t, tile.type.shape, fill_value, number_dtype(t, dtype) or tile.type.element)


@_also(np.zeros_like)
def _zeros_like(t: Tracer, tile: TileValue, dtype: Value = NONE) -> Value:
    return _full_like(t, tile, Constant(0), dtype)


@_also(np.ones_like)
def _ones_like(t: Tracer, tile: TileValue, dtype: Value = NONE) -> Value:
    return _full_like(t, tile, Constant(1), dtype)


@method_of("tile", "clip")
def _clip(t: Tracer, tile: TileValue, min: Value = NONE, max: Value = NONE) -> Value:
    return call(t, Constant(np.clip), [tile, min, max])


@method_of("tile", "view")
def _view(t: Tracer, tile: TileValue, dtype: Value) -> Value:
    return mapped(t, lambda x: call(t, Constant(bitcast), [x, dtype]), [tile])  # pyright: ignore


@method_of("tile", "item")
def _item(t: Tracer, tile: TileValue) -> Value:
    if math.prod(tile.type.shape) != 1:
        t.fail("E0412", f"a `{tile}` has more than one element", "reduce it, as with `.sum()`")
    return Scalar(tile.type.element, t.ir.value(ItemOp(tile.ir)))


# Shapes


def _axes(t: Tracer, tile: TileValue, axis: Value) -> tuple[int, ...]:
    rank, given = len(tile.type.shape), known(t, axis, "an axis")
    try:
        return normalize_axis_tuple(range(rank) if given is None else given, rank)
    except (TypeError, ValueError) as error:
        t.fail("E0412", str(error), f"a `{tile}` has the axes from 0 to {rank - 1}")


def _one_tuple(parts: Sequence[Value]) -> Value:
    """Returns the arguments of a method that takes a tuple, or else that tuple's items."""
    return parts[0] if len(parts) == 1 else Tuple(tuple(parts))


@attribute("tile", "T")
@_also(np.transpose, method="transpose")
def _transpose(t: Tracer, tile: TileValue, *axes: Value) -> Value:
    rank, given = len(tile.type.shape), _one_tuple(axes) if axes else NONE
    order = _axes(t, tile, given)[:: -1 if is_none(given) else 1]
    if len(order) != rank:
        t.fail("E0412", f"a `{tile}` has {rank} axes", "name each of them once")
    return tile if order == tuple(range(rank)) else added(t, TransposeOp(tile.ir, order))


@_also(np.reshape, method="reshape")
def _reshape(t: Tracer, tile: TileValue, *shape: Value) -> Value:
    old, new = tile.type.shape, known_shape(t, _one_tuple(shape))
    if new.count(-1) == 1 and (rest := -math.prod(new)) > 0:
        new = tuple(math.prod(old) // rest if n == -1 else n for n in new)
    if min(new, default=0) < 1 or not can_reshape(old, new):
        help = "keep its size; unless all extents are powers of two, only axes of 1 can change"
        t.fail("E0412", f"a `{tile}` cannot get the shape {new}", help)
    return reshaped(t, tile, new)


@_also(np.expand_dims)
def _expand_dims(t: Tracer, tile: TileValue, axis: Value) -> Value:
    try:
        like = np.expand_dims(np.broadcast_to(0, tile.type.shape), known(t, axis, "an axis"))
    except (TypeError, ValueError) as error:
        t.fail("E0412", str(error), "give the position of the new axis")
    return reshaped(t, tile, like.shape)


@_also(np.broadcast_to)
def _broadcast_to(t: Tracer, tile: TileValue, shape: Value) -> Value:
    whole = checked_type(t, tile.type.element, known_shape(t, shape))
    result = mapped(t, lambda x, _: x, [tile, filled(t, whole.shape, Constant(0), whole.element)])  # pyright: ignore
    if result.type.shape != whole.shape:
        t.fail("E0412", f"a `{tile}` does not broadcast to {whole.shape}", "only axes of 1 grow")
    return result


def _refuse_index(t: Tracer, tile: TileValue) -> NoReturn:
    help = "a tile takes only `:`, `...`, `None`, and 0 for an axis of 1; load the part you need"
    t.fail("E0412", f"a `{tile}` cannot be indexed like this, since many threads hold it", help)


@special("getitem", TileValue)
def _subscript(t: Tracer, tile: TileValue, index: Value, name: str) -> Value:
    items = tuple_items(index) if index.python_type is tuple else None
    parts = [known(t, x, "an index of a tile") for x in ([index] if items is None else items)]
    extents, shape = list(tile.type.shape), list[int]()
    spare = len(extents) - sum(part is not None and part is not ... for part in parts)
    if spare < 0 or parts.count(...) > 1:
        _refuse_index(t, tile)
    for part in parts:
        if part is None:
            shape.append(1)
        elif part is ... or part == slice(None):
            shape += [extents.pop(0) for _ in range(spare if part is ... else 1)]
        elif not (type(part) is int and part in (0, -1) and extents.pop(0) == 1):
            _refuse_index(t, tile)
    return reshaped(t, tile, (*shape, *extents)) if shape or extents else _item(t, tile)


@special("store", TileValue)
def _assign(t: Tracer, tile: TileValue, accessor: Accessor, value: Value) -> NoReturn:
    refuse_store(t, tile, "a tile never changes; make a new one with `np.where`")


# Reductions


def _reduced(
    t: Tracer, kind: Reduction, tile: TileValue, axis: Value, keepdims: Value
) -> TileValue | Value:
    axes, shape = _axes(t, tile, axis), tile.type.shape
    total = added(t, TileReduceOp(kind, tile.ir, axes))
    if known(t, keepdims, "`keepdims`"):
        return total
    kept = tuple(n for at, n in enumerate(shape) if at not in axes)
    return reshaped(t, total, kept) if kept else _item(t, total)


def _as(t: Tracer, value: Value, element: ScalarType) -> Value:
    is_tile = isinstance(value, TileValue)
    return converted(t, value, element) if is_tile else convert(t, value, element)


def _combined(
    t: Tracer, kind: Reduction, tile: TileValue, axis: Value, keepdims: Value, element: ScalarType
) -> Value:
    """Reduces in `element`, or in float32 if that is a narrower float."""
    wide = converted(t, converted(t, tile, element), working_type(element))
    is_any = element.kind == "b" and kind is Reduction.ADD
    return _reduced(t, Reduction.MAX if is_any else kind, wide, axis, keepdims)


@_also(np.sum, method="sum")
def _sum(
    t: Tracer, tile: TileValue, axis: Value = NONE, dtype: Value = NONE, *, keepdims: Value = FALSE
) -> Value:
    own = tile.type.element
    element = number_dtype(t, dtype) or {"f": own, "u": UINT64}.get(own.kind, INT64)
    return _as(t, _combined(t, Reduction.ADD, tile, axis, keepdims, element), element)


@_also(np.mean, method="mean")
def _mean(
    t: Tracer, tile: TileValue, axis: Value = NONE, dtype: Value = NONE, *, keepdims: Value = FALSE
) -> Value:
    own = tile.type.element
    element = number_dtype(t, dtype) or (own if own.kind == "f" else FLOAT64)
    count = math.prod(tile.type.shape[at] for at in _axes(t, tile, axis))
    total = _combined(t, Reduction.ADD, tile, axis, keepdims, element)
    return _as(t, call(t, Constant(np.divide), [total, Constant(count)]), element)


def _extreme(
    kind: Reduction, t: Tracer, tile: TileValue, axis: Value = NONE, *, keepdims: Value = FALSE
) -> Value:
    element = tile.type.element
    return _as(t, _combined(t, kind, tile, axis, keepdims, element), element)


def _logical(
    kind: Reduction, t: Tracer, tile: TileValue, axis: Value = NONE, *, keepdims: Value = FALSE
) -> Value:
    return _reduced(t, kind, as_bools(t, tile), axis, keepdims)


_also(np.max, np.amax, method="max")(functools.partial(_extreme, Reduction.MAX))
_also(np.min, np.amin, method="min")(functools.partial(_extreme, Reduction.MIN))
_also(np.any, method="any")(functools.partial(_logical, Reduction.MAX))
_also(np.all, method="all")(functools.partial(_logical, Reduction.MIN))
