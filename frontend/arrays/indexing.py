"""Subscripts of small arrays, and subscripts of any array that have an array in them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects import arith

from ...core.types.value_types import BOOL, INT, ScalarType
from ...dialects.builder import constant_value
from ..evaluate.dependence import ask_to_unroll
from ..evaluate.joins import branch
from ..evaluate.operators import truth
from ..evaluate.selection import as_number, select
from ..evaluate.unions import for_each_option, has_union
from ..numeric.conversions import convert, run_time, type_of_number
from ..objects.changes import Accessor, Replacement
from ..objects.elements import load, locate, require_writable, store
from ..objects.indexing import (
    FULL_SLICE,
    basic_item,
    field_name,
    get_item,
    index_parts,
    is_basic_index,
    position,
    python_int,
    refuse_store,
    set_item,
    store_basic,
)
from ..objects.iteration import IndexedItems
from ..objects.tables import LONGEST_SELECTION
from ..registry import special
from ..tracer import Tracer
from ..values import (
    ArrayValue,
    Constant,
    Scalar,
    Slice,
    SmallArray,
    Tuple,
    Value,
    is_array,
    is_none,
    known_int,
    leaves,
    to_python,
    tuple_items,
)
from .broadcasting import broadcast_small
from .copying import assign_elements
from .lazy import (
    ELEMENTS,
    ZERO,
    Index,
    element_at,
    from_nested,
    host_array,
    indices,
    known_shape,
    on_host,
    read_only_copy,
    require_unrollable,
    shape_of,
    small,
    view_without_axes,
)


class Selection(NamedTuple):
    """The elements that an index selects: the result's shape, and each one's positions."""

    shape: tuple[int, ...]
    positions: list[Index]


def _is_ellipsis(part: Value) -> bool:
    return isinstance(part, Constant) and part.value is ...


def _parts_of(t: Tracer, index: Value, rank: int) -> list[Value]:
    """Splits an index, with small arrays for its sequences and integers for its constant masks."""
    parts: list[Value] = []
    for given in index_parts(index):
        part = given
        if is_array(part) or tuple_items(part) is not None:
            part = small(t, part)
            part = part if part.items or is_array(given) else replace(part, element=INT.strong)
        if not isinstance(part, SmallArray) or part.element.is_integer:
            parts.append(part)
        elif part.element.kind != "b":
            t.fail("E0304", f"an index must be an integer, not `{part}`", "use `.astype(int)`")
        elif (mask := host_array(part)) is None:
            message = "a mask decides the result's shape, so it must be known at compile time"
            t.fail(
                "E0205",
                message,
                "use `np.where`, as in `a[...] = np.where(mask, 2 * a, a)`; or `a[mask] = 0`",
            )
        else:
            parts += [
                _MaskAxis(tuple(map(Constant, x)), x.shape, INT.strong, n)
                for x, n in zip(mask.nonzero(), mask.shape, strict=True)
            ]
    used = sum(not (is_none(part) or _is_ellipsis(part)) for part in parts)
    if used > rank or sum(map(_is_ellipsis, parts)) > 1:
        axes = "axis" if rank == 1 else "axes"
        message = f"this array has {rank} {axes}, and its index has {len(parts)} parts"
        t.fail("E0304", message, "give at most one index for each axis")
    return parts


@dataclass(frozen=True, eq=False)
class _MaskAxis(SmallArray):
    """The positions along one axis at which a constant mask is true, with the mask's extent."""

    extent: int


def _axes_of(parts: Sequence[Value], rank: int) -> dict[int, int]:
    """Maps the position of each part that consumes one axis to that axis."""
    consuming = [i for i, part in enumerate(parts) if not (is_none(part) or _is_ellipsis(part))]
    split = next((i for i, part in enumerate(parts) if _is_ellipsis(part)), len(parts))
    return {i: n if i < split else rank - len(consuming) + n for n, i in enumerate(consuming)}


def _position(t: Tracer, index: Value, extent: Value, axis: int, name: str) -> Value:
    subject = f"axis {axis}" + (f" of `{name}`" if name and not t.definition.internal else "")
    if (at := known_int(index)) is not None and (n := known_int(extent)) and -n <= at < n:
        return Constant(at % n)
    found = position(t, index, extent, subject)
    return Scalar(INT, found) if (at := constant_value(found)) is None or at < 0 else Constant(at)


def _select(t: Tracer, shape: Sequence[Value], parts: Sequence[Value], name: str) -> Selection:
    """Works out what an index selects, where any slice in it is a constant.

    NumPy lays the result out, by indexing a stand-in whose axes count the entries of each part.
    """
    stand_in: list[Any] = [*parts]
    entries: dict[int, Sequence[Value]] = {}
    axes = _axes_of(parts, len(shape))
    for at, part in enumerate(parts):
        if at not in axes or isinstance(part, Slice):
            stand_in[at] = to_python(part)
            continue
        axis = axes[at]
        if isinstance(part, _MaskAxis) and known_shape(t, [shape[axis]]) != (part.extent,):
            t.throw(IndexError, f"a boolean index does not match axis {axis}")
        given = part.items if isinstance(part, SmallArray) else [part]
        entries[axis] = [_position(t, each, shape[axis], axis, name) for each in given]
        stand_in[at] = (
            np.arange(len(given)).reshape(part.shape) if isinstance(part, SmallArray) else 0
        )
    extents = [
        len(entries[i]) if i in entries else known_shape(t, [n])[0] for i, n in enumerate(shape)
    ]
    nothing = np.broadcast_to(np.empty((), np.bool_), extents)
    sizes = [np.shape(x) for x in stand_in if type(x) is np.ndarray]
    try:
        require_unrollable(t, math.prod(np.broadcast_shapes(*sizes)))
    except ValueError:
        t.throw(IndexError, "the arrays in this index could not be broadcast together")
    result_shape = np.shape(on_host(t, lambda: nothing[tuple(stand_in)]))
    require_unrollable(t, math.prod(result_shape))
    columns: list[list[Value]] = []
    for axis, counts in enumerate(np.indices(extents, sparse=True)):
        chosen = np.ravel(np.broadcast_to(counts, extents)[tuple(stand_in)]).tolist()
        columns.append([entries[axis][i] if axis in entries else Constant(i) for i in chosen])
    return Selection(result_shape, list(zip(*columns, strict=True)))


# Arrays in memory


def select_in_memory(
    t: Tracer, array: ArrayValue, index: Value, name: str
) -> tuple[ArrayValue, Selection]:
    """Returns the view that an index's slices give, and what the whole index selects in that."""
    parts = _parts_of(t, index, array.type.ndim)
    if any(isinstance(part, Slice) and part.key != FULL_SLICE.key for part in parts):
        slices = [
            x if isinstance(x, Slice) or _is_ellipsis(x) else FULL_SLICE
            for x in parts
            if not is_none(x)
        ]
        view = basic_item(t, array, Tuple(tuple(slices)), name)
        assert isinstance(view, ArrayValue)
        array, parts = view, [FULL_SLICE if isinstance(part, Slice) else part for part in parts]
    return array, _select(t, shape_of(t, array), parts, name)


def _numbers(t: Tracer, array: ArrayValue) -> ScalarType:
    if not isinstance(element := array.type.element, ScalarType):
        help = 'take one field first, as in `a["mass"][nodes]`'
        t.fail("E0304", "an array of records cannot be indexed by an array", help)
    return element


@special("getitem", ArrayValue)
def _item_in_memory(t: Tracer, array: ArrayValue, index: Value, name: str) -> Value:
    if is_basic_index(index):
        return basic_item(t, array, index, name)
    element = _numbers(t, array)
    array, (shape, positions) = select_in_memory(t, array, index, name)
    items = [load(t, *locate(t, array, at)) for at in positions]
    return SmallArray(tuple(items), shape, element) if shape else items[0]


def _holds_array(value: Value) -> bool:
    return is_array(value) or any(map(_holds_array, tuple_items(value) or ()))


def elements_for(t: Tracer, value: Value, shape: Sequence[int], element: ScalarType) -> list[Value]:
    """Returns what an assignment stores in each element of a target of this shape and type."""
    if not is_array(value):
        value = from_nested(t, value, element)
    return [convert(t, item, element) for item in broadcast_small(t, value, shape).items]


def _run_time_mask(t: Tracer, array: Value, index: Value, value: Value) -> SmallArray | None:
    """Returns the mask of an assignment like `a[a < 0] = 0`, or None for any other assignment."""
    if (
        not is_array(index)
        or (mask := small(t, index)).element.kind != "b"
        or not any(leaves(mask))
    ):
        return None
    if _holds_array(value) or tuple_items(value) is not None:
        t.fail(
            "E0303",
            "only a number can be assigned under a mask",
            "use `a[...] = np.where(mask, b, a)`",
        )
    if mask.shape != known_shape(t, shape_of(t, array))[: len(mask.shape)]:
        t.throw(IndexError, "a boolean index does not match the array")
    return mask


@special("store", ArrayValue)
def _store_in_memory(t: Tracer, array: ArrayValue, accessor: Accessor, value: Value) -> None:
    index, name = accessor.index, accessor.text
    if accessor.name:
        refuse_store(t, array, "assign to its elements, as in `a[...] = value`")
    require_writable(t, array)
    if has_union(index) or (
        has_union(value)
        and not (is_basic_index(index) and not any(map(is_array, getattr(value, "options", ()))))
    ):

        def store_option(index: Value, value: Value) -> None:
            set_item(t, array, index, value, name)

        for_each_option(t, [index, value], store_option)
    elif mask := _run_time_mask(t, array, index, value):
        for at, item in zip(indices(mask.shape), mask.items, strict=True):
            branch(
                t,
                truth(t, item),
                lambda at=at: set_item(t, array, Tuple(tuple(at)), value),
                lambda: None,
            )
    elif not is_basic_index(index):
        element = _numbers(t, array)
        array, (shape, positions) = select_in_memory(t, array, index, name)
        for at, item in zip(positions, elements_for(t, value, shape, element), strict=True):
            store(t, *locate(t, array, at), item)
    elif (
        _holds_array(value)
        and isinstance(target := _view_for(t, array, index, name), ArrayValue)
        and (is_array(value) or isinstance(target.type.element, ScalarType))
    ):
        element: Any = target.type.element
        assign_elements(t, target, value if is_array(value) else from_nested(t, value, element))
    else:
        store_basic(t, array, index, value, name)


def _view_for(t: Tracer, array: ArrayValue, index: Value, name: str) -> Value | None:
    """Returns the view that an index selects, or None if it selects one element."""
    parts = index_parts(index)
    if _is_ellipsis(index):
        return array
    is_view = any(isinstance(x, Slice) or is_none(x) or _is_ellipsis(x) for x in parts)
    if is_view or len(parts) != array.type.ndim or field_name(index) is not None:
        return basic_item(t, array, index, name)
    return None


# Small arrays


def _needs_memory(t: Tracer, array: SmallArray, parts: Sequence[Value]) -> bool | None:
    """Whether an index is too dynamic for registers. It is None if the next attempt may unroll."""
    candidates, has_slice, will_unroll = 1, False, False
    for at, axis in _axes_of(parts, len(array.shape)).items():
        numbers = [leaf for leaf in leaves(parts[at]) if isinstance(leaf, Scalar)]
        is_slice = isinstance(parts[at], Slice)
        will_unroll |= any([ask_to_unroll(t, leaf) for leaf in numbers])  # noqa: C419
        has_slice |= is_slice and bool(numbers)
        candidates *= array.shape[axis] if numbers else 1
    return None if will_unroll else has_slice or candidates > LONGEST_SELECTION


def _as_constants(t: Tracer, parts: Sequence[Value]) -> list[Value]:
    """Converts the bounds of slices to Python ints."""

    def bound(value: Value) -> Value:
        return value if is_none(value) else python_int(t, value, "a slice bound")

    return [part.map(bound) if isinstance(part, Slice) else part for part in parts]


@special("getitem", SmallArray)
def _item_of_small(t: Tracer, array: SmallArray, index: Value, name: str) -> Value:
    parts = _as_constants(t, _parts_of(t, index, len(array.shape)))
    if (needs_memory := _needs_memory(t, array, parts)) is not False:
        if needs_memory and array.origin and host_array(array) is None:
            array.origin.want_in_memory(ELEMENTS)
        # The copy is a view of the array as it is now, so the array must not change in registers.
        found = get_item(t, read_only_copy(t, array), Tuple(tuple(parts)), name)
        if needs_memory and array.origin and isinstance(found, ArrayValue):
            t.program.viewed.append(array.origin)
        is_guess = (
            needs_memory is None and isinstance(found, ArrayValue) and None not in found.type.shape
        )
        return replace(small(t, found), origin=array.origin) if is_guess else found
    shape, positions = _select(t, shape_of(t, array), parts, name)
    items = tuple(element_at(t, array, at) for at in positions)
    origin = array.origin if is_basic_index(index) else None
    if not shape and origin and any(map(_is_ellipsis, parts)):
        view_without_axes(t, array)
    return SmallArray(items, shape, array.element, origin=origin) if shape else items[0]


@special("items", SmallArray)
def _rows(t: Tracer, array: SmallArray) -> IndexedItems:
    length = array.shape[0]
    unrolled = length if length <= LONGEST_SELECTION else None
    return IndexedItems(Constant(length), lambda i: get_item(t, array, i), unrolled)


@special("store", SmallArray)
def _store_in_small(t: Tracer, array: SmallArray, accessor: Accessor, value: Value) -> Replacement:
    if accessor.name:
        refuse_store(t, array, "assign to its elements, as in `a[...] = value`")
    items = list(array.items)
    if mask := _run_time_mask(t, array, accessor.index, value):
        (new,), each = elements_for(t, value, (), array.element), len(items) // len(mask.items)
        items = [select(t, truth(t, mask.items[i // each]), new, x) for i, x in enumerate(items)]
        return Replacement(replace(array, items=tuple(items)), [ELEMENTS])
    parts = _as_constants(t, _parts_of(t, accessor.index, len(array.shape)))
    if (needs_memory := _needs_memory(t, array, parts)) is not False:
        return Replacement(None if needs_memory else _stand_in(t, array), [ELEMENTS])
    shape, positions = _select(t, shape_of(t, array), parts, accessor.text)
    if (
        not shape
        and is_basic_index(accessor.index)
        and len(parts) == len(array.shape)
        and not has_union(value)
    ):
        type_of_number(t, as_number(t, value), "an element of an array")
    for at, new in zip(positions, elements_for(t, value, shape, array.element), strict=True):
        for flat, is_it in _candidates(t, array.shape, at):
            items[flat] = select(t, is_it, new, items[flat])
    return Replacement(replace(array, items=tuple(items)), [ELEMENTS])


def _stand_in(t: Tracer, array: SmallArray) -> SmallArray:
    """Returns a stand-in for a changed array, in an attempt whose code is discarded."""
    return replace(array, items=(run_time(t, ZERO, array.element),) * len(array.items))


def _candidates(
    t: Tracer, shape: tuple[int, ...], at: Index
) -> list[tuple[int, Constant | Scalar]]:
    """Returns the flat position of each element that `at` may be, and the test for that."""
    found: list[tuple[int, Constant | Scalar]] = [(0, Constant(True))]
    for n, where in zip(shape, at, strict=True):
        if not isinstance(where, Scalar):
            found = [(flat * n + (known_int(where) or 0), test) for flat, test in found]
            continue
        tests = [t.ir.compare("eq", where.ir, i) for i in range(n)]
        found = [
            (
                flat * n + i,
                Scalar(
                    BOOL,
                    t.ir.apply(arith.AndIOp, test.ir, own) if isinstance(test, Scalar) else own,
                ),
            )
            for flat, test in found
            for i, own in enumerate(tests)
        ]
    return found
