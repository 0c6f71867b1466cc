"""The attributes of arrays, and the functions that give views of them."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from xdsl.dialects import arith

from ...core.types.dtypes import dtype_of
from ...core.types.value_types import INT, Field, ScalarType
from ...dialects.ops.arrays import AllocOp
from ..evaluate.calls import call
from ..evaluate.dependence import ask_for_short_axes
from ..evaluate.folding import known
from ..evaluate.functions import call_library
from ..evaluate.joins import branch
from ..evaluate.operators import MUL, binary, truth
from ..library import layouts
from ..numeric.conversions import materialise
from ..objects.attributes import get_attribute
from ..objects.changes import Accessor
from ..objects.elements import field_view, reinterpret, stride, view
from ..objects.indexing import FULL_SLICE, get_item, position, set_item
from ..objects.iteration import IndexedItems
from ..origins import Keeper, Origin
from ..registry import attribute, builtin, method_of, special
from ..tracer import Tracer
from ..values import (
    NONE,
    ArrayValue,
    Constant,
    Group,
    Scalar,
    Slice,
    SmallArray,
    Tuple,
    Value,
    known_int,
    to_python,
    tuple_items,
)
from .elementwise import mapped
from .lazy import (
    ONE,
    ZERO,
    is_small,
    known_shape,
    on_host,
    require_unrollable,
    result_of,
    shape_of,
    small,
    static_size,
    view_without_axes,
)
from .making import extents_in


def _as_array(t: Tracer, value: Value) -> ArrayValue | SmallArray:
    return value if isinstance(value, ArrayValue) else small(t, value)


# Attributes


def size_of(t: Tracer, shape: Sequence[Value]) -> Value:
    return functools.reduce(functools.partial(binary, t, MUL), shape or [ONE])


def _element(array: ArrayValue | SmallArray) -> Any:
    return array.type.element if isinstance(array, ArrayValue) else array.element


@attribute("array", "strides")
def _strides(t: Tracer, array: ArrayValue | SmallArray) -> Tuple:
    if isinstance(array, SmallArray):
        t.fail("E0206", "an array that a kernel computes has no strides", "use its shape")
    return Tuple(tuple(Scalar(INT, stride(t, array, axis)) for axis in range(array.type.ndim)))


def _complex_part(name: str, t: Tracer, array: ArrayValue | SmallArray) -> Value:
    """Implements `array.real` and `array.imag`, which are views."""
    element = _element(array)
    if isinstance(element, ScalarType) and element.kind == "c":
        if isinstance(array, SmallArray):
            parts = tuple(get_attribute(t, item, name) for item in array.items)
            return replace(array, items=parts, element=element.part)
        return field_view(t, array, Field(name, element.part, element.part.size * (name == "imag")))
    if name == "real":
        return array
    zeros = result_of(t, mapped(t, lambda x: get_attribute(t, x, name), [array]))
    if isinstance(zeros, SmallArray):
        return replace(zeros, origin=Origin(None, Keeper.IMAGINARY))
    return zeros


_ATTRIBUTES: dict[str, Callable[[Tracer, Any], Value]] = {
    "shape": lambda t, a: Tuple(shape_of(t, a)),
    "ndim": lambda t, a: Constant(len(a.shape) if isinstance(a, SmallArray) else a.type.ndim),
    "size": lambda t, a: size_of(t, shape_of(t, a)),
    "itemsize": lambda t, a: Constant(_element(a).size),
    "nbytes": lambda t, a: size_of(t, [*shape_of(t, a), Constant(_element(a).size)]),
    "dtype": lambda t, a: Constant(dtype_of(_element(a))),
    "real": functools.partial(_complex_part, "real"),
    "imag": functools.partial(_complex_part, "imag"),
}
for _name, _handler in _ATTRIBUTES.items():
    attribute("array", _name)(_handler)


@builtin(np.shape)
def _shape(t: Tracer, a: Value) -> Value:
    return Tuple(shape_of(t, a))


@builtin(np.ndim)
def _ndim(t: Tracer, a: Value) -> Value:
    return Constant(len(shape_of(t, a)))


@builtin(np.size)
def _size(t: Tracer, a: Value) -> Value:
    return size_of(t, shape_of(t, a))


# Views


def _rearranged(t: Tracer, array: SmallArray, change: Callable[[Any], Any]) -> Value:
    """Returns the view of a small array that `change` makes of a NumPy array."""
    moved = on_host(t, lambda: np.asarray(change(np.arange(len(array.items)).reshape(array.shape))))
    items = tuple(array.items[int(i)] for i in moved.flat)
    if not moved.ndim:
        view_without_axes(t, array)
    return replace(array, items=items, shape=moved.shape) if moved.ndim else items[0]


def _permuted(t: Tracer, value: Value, change: Callable[[Any], Any]) -> Value:
    """Returns the view that `change` makes of a NumPy array, by only reordering its axes."""
    if isinstance(array := _as_array(t, value), SmallArray):
        return _rearranged(t, array, change)
    shape, unit = shape_of(t, array), array.type.unit_axis
    order: tuple[int, ...] = on_host(t, lambda: change(np.broadcast_to(0, range(len(shape)))).shape)
    axes = [(shape[axis], stride(t, array, axis)) for axis in order]
    return view(t, array, (), axes, None if unit is None else order.index(unit))


@builtin(np.transpose)
@method_of("array", "transpose")
def _transpose(t: Tracer, a: Value, *order: Value, axes: Value = NONE) -> Value:
    given = known(t, Tuple(order) if len(order) > 1 else (*order, axes)[0], "the order of the axes")
    return _permuted(t, a, lambda x: x.transpose(given))


attribute("array", "T")(_transpose)


@builtin(np.swapaxes)
@method_of("array", "swapaxes")
def _swapaxes(t: Tracer, a: Value, axis1: Value, axis2: Value) -> Value:
    axes = known(t, Tuple((axis1, axis2)), "the axes")
    return _permuted(t, a, lambda x: x.swapaxes(*axes))


@attribute("array", "mT")
def _matrix_transpose(t: Tracer, a: Value) -> Value:
    return _permuted(t, a, lambda x: x.mT)


@builtin(np.moveaxis)
def _moveaxis(t: Tracer, a: Value, source: Value, destination: Value) -> Value:
    axes = known(t, Tuple((source, destination)), "the axes")
    return _permuted(t, a, lambda x: np.moveaxis(x, *axes))


def axes_in(t: Tracer, axis: Value, rank: int) -> tuple[int, ...]:
    """Returns the axes that an `axis` argument names. None means all."""
    given = known(t, axis, "`axis`")
    if not rank and given in (0, -1):  # NumPy's reductions let a number have this axis
        return ()
    return on_host(t, lambda: normalize_axis_tuple(range(rank) if given is None else given, rank))


def _indexed_along(t: Tracer, a: Value, axes: Sequence[int], rank: int, part: Value) -> Value:
    parts = [part if axis in axes else FULL_SLICE for axis in range(rank)]
    return get_item(t, _as_array(t, a), Tuple(tuple(parts)))


@builtin(np.flip)
def _flip(t: Tracer, m: Value, axis: Value = NONE) -> Value:
    rank = len(shape_of(t, m))
    axes, backwards = axes_in(t, axis, rank), Slice((NONE, NONE, Constant(-1)))
    return _indexed_along(t, m, axes, rank, backwards) if rank else small(t, m).items[0]


@builtin(np.squeeze)
@method_of("array", "squeeze")
def _squeeze(t: Tracer, a: Value) -> Value:
    array = _as_array(t, a)
    parts = [ZERO if n == 1 else FULL_SLICE for n in known_shape(t, shape_of(t, array))]
    return get_item(t, array, Tuple((*parts, Constant(...)))) if parts else a


@builtin(np.expand_dims)
def _expand_dims(t: Tracer, a: Value, axis: Value) -> Value:
    rank = len(shape_of(t, a)) + len(tuple_items(axis) or [axis])
    return _indexed_along(t, a, axes_in(t, axis, rank), rank, NONE)


def _read_only(t: Tracer, array: SmallArray, change: Callable[[Any], Any], keeper: Keeper) -> Value:
    found, origin = _rearranged(t, array, change), Origin(None, keeper)
    if array.origin:
        origin.add_parent(array.origin)
    return replace(found, origin=origin) if isinstance(found, SmallArray) else found


@builtin(np.broadcast_to)
def _broadcast_to(t: Tracer, array: Value, shape: Value) -> Value:
    if isinstance(array, ArrayValue):
        message = "an array that lies in memory, or is changed through a view, cannot be broadcast"
        t.fail("E0304", message, "broadcast a `.copy()` of it; the result is read-only")
    extents = known_shape(t, extents_in(t, shape))
    require_unrollable(t, math.prod(extents))
    return _read_only(t, small(t, array), lambda x: np.broadcast_to(x, extents), Keeper.BROADCAST)


@builtin(np.diagonal)
@method_of("array", "diagonal")
def diagonal(t: Tracer, a: Value, offset: Value = ZERO) -> Value:
    k = known(t, offset, "the offset")
    if isinstance(array := _as_array(t, a), SmallArray):
        return _read_only(t, array, lambda x: x.diagonal(k), Keeper.DIAGONAL)
    if array.type.ndim < 2:
        t.throw(ValueError, "diag requires an array of at least two dimensions")
    starts = [Slice((Constant(n), NONE, NONE)) if n > 0 else FULL_SLICE for n in (-k, k)]
    corner = get_item(t, array, Tuple(tuple(starts)))
    assert isinstance(corner, ArrayValue)
    step = t.ir.apply(arith.AddiOp, stride(t, corner, 0), stride(t, corner, 1))
    shape = shape_of(t, corner)
    others = [(shape[axis], stride(t, corner, axis)) for axis in range(2, len(shape))]
    line = view(t, corner, (), [*others, (call(t, Constant(min), shape[:2]), step)], None)
    assert isinstance(line, ArrayValue)
    return replace(reinterpret(t, line, replace(line.type, readonly=True)), origin="a diagonal")


@builtin(np.reshape)
@method_of("array", "reshape")
def _reshape(t: Tracer, a: Value, shape: Value, *more: Value) -> Value:
    array, wanted = _as_array(t, a), extents_in(t, Tuple((shape, *more)) if more else shape)
    if isinstance(array, SmallArray):
        extents = known(t, Tuple(tuple(wanted)), "the new shape of a small array")
        return _rearranged(t, array, lambda x: x.reshape(extents))
    old = Tuple(shape_of(t, array))
    free = Tuple(tuple(Constant(i) for i, n in enumerate(wanted) if (known_int(n) or 0) < 0))
    new = call_library(t, layouts.new_shape, size_of(t, old.items), Tuple(tuple(wanted)), free)
    assert isinstance(new, Tuple)
    return _view_or_copy(t, array, new.items, is_ravel=False)


@builtin(np.ravel)
@method_of("array", "ravel")
def _ravel(t: Tracer, a: Value) -> Value:
    if isinstance(array := _as_array(t, a), SmallArray):
        return _rearranged(t, array, np.ravel)
    return _view_or_copy(t, array, [size_of(t, shape_of(t, array))], is_ravel=True)


@method_of("array", "flatten", takes_lazy_arrays=True)
def _flatten(t: Tracer, a: Value) -> Value:
    return _ravel(t, call(t, Constant(np.array), [a]))


def _groups(old: Sequence[Value], new: Sequence[Value]) -> list[tuple[range, range]]:
    """Pairs the runs of axes of two shapes that span the same elements.

    A new shape is a view if each run of old axes is evenly spaced. With any extent unknown, all
    axes count as one run.
    """
    if not 0 < static_size(old) == static_size(new) < math.inf:
        return [(range(len(old)), range(len(new)))]
    starts = [
        {static_size(shape[:axis]): axis for axis in reversed(range(len(shape)))}
        for shape in (old, new)
    ]
    cuts = [(starts[0][n], starts[1][n]) for n in sorted(starts[0].keys() & starts[1].keys())]
    cuts = cuts or [(0, 0)]
    ends = [*cuts[1:], (len(old), len(new))]
    return [(range(a, c), range(b, d)) for (a, b), (c, d) in zip(cuts, ends, strict=True)]


def _view_or_copy(t: Tracer, array: ArrayValue, new: Sequence[Value], *, is_ravel: bool) -> Value:
    """Gives an array in memory a new shape of the same size. It is a view wherever NumPy's is."""
    old, type, size = shape_of(t, array), array.type, Constant(array.type.element.size)
    is_dense = isinstance(array.ir.owner, AllocOp) or (type.ndim, type.unit_axis) in (
        (0, None),
        (1, 0),
    )
    steps: list[Value] = []
    fits: Value = Constant(True)
    for before, after in [(range(0), range(len(new)))] if is_dense else _groups(old, new):
        strides = Tuple(tuple(Scalar(INT, stride(t, array, axis)) for axis in before))
        given = Tuple(tuple(old[i] for i in before)), strides, Tuple(tuple(new[i] for i in after))
        found = call_library(t, layouts.new_strides, *given, size, Constant(is_ravel), fits)
        assert isinstance(found, Tuple)
        fits, *more = found.items
        steps += more
    is_unit = (
        is_dense or is_ravel or (type.unit_axis == type.ndim - 1 and (known_int(old[-1]) or 0) > 1)
    )
    axes = [(n, materialise(t, step)) for n, step in zip(new, steps, strict=True)]

    def as_view() -> Value:
        return view(t, array, (), axes, len(new) - 1 if is_unit and new else None)

    is_view = truth(t, fits)
    if isinstance(is_view, Scalar):  # with constant extents, it can be copied if it has to be
        ask_for_short_axes(t, Tuple(old), rows_only=type.unit_axis == type.ndim - 1)
    if is_small(new) and is_small(old) and isinstance(type.element, ScalarType) and new:
        shape = to_python(Tuple(tuple(new)))
        return branch(t, is_view, as_view, lambda: t.settle(replace(small(t, array), shape=shape)))
    if not (isinstance(is_view, Constant) and is_view.value):
        message = "this array's elements are not evenly spaced, so a new shape needs a copy"
        t.check(
            materialise(t, is_view), ValueError, message, help="use `.flat`, or `.copy()` it first"
        )
    return as_view()


@dataclass(frozen=True, eq=False)
class _Flat(Group):
    """The `.flat` of its one item, an array that may be in memory."""

    PYTHON_TYPE = np.flatiter


@attribute("array", "flat")
def _flat(t: Tracer, array: Value) -> Value:
    if isinstance(array, SmallArray):
        return _ravel(t, array)
    return array if isinstance(array, ArrayValue) and array.type.ndim == 1 else _Flat((array,))


def _index_of(t: Tracer, flat: _Flat, index: Value) -> Value:
    shape = shape_of(t, flat.items[0])
    size = size_of(t, shape)
    at, n = known_int(index), known_int(size)
    is_known = at is not None and n is not None and -n <= at < n
    where = (
        Constant((at or 0) % (n or 1))
        if is_known
        else Scalar(INT, position(t, index, size, "`.flat`"))
    )
    return call_library(t, layouts.unravelled, where, Tuple(shape))


@special("getitem", _Flat)
def _flat_item(t: Tracer, flat: _Flat, index: Value, name: str = "") -> Value:
    return get_item(t, flat.items[0], _index_of(t, flat, index))


@special("store", _Flat)
def _store_flat(t: Tracer, flat: _Flat, accessor: Accessor, value: Value) -> None:
    set_item(t, flat.items[0], _index_of(t, flat, accessor.index), value)


@special("items", _Flat)
def _flat_items(t: Tracer, flat: _Flat) -> IndexedItems:
    return IndexedItems(size_of(t, shape_of(t, flat.items[0])), lambda i: _flat_item(t, flat, i))
