"""Subscripts: `value[index]`, read or assigned, for each kind of value."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

from xdsl.dialects import arith
from xdsl.ir import SSAValue

from ...core.abi.templates import literal
from ...core.host.reads import class_attribute
from ...core.messages.diagnostics import count
from ...core.types.value_types import INT, INT64, UINT64, RecordType
from ...dialects.ops.arrays import IndexOp
from ...language.threads import Dim3
from ..evaluate.calls import AXIS_HELP, call
from ..evaluate.dependence import full_length
from ..evaluate.folding import at_compile_time
from ..evaluate.functions import call_library
from ..evaluate.selection import as_number
from ..evaluate.unions import for_each_option, has_union
from ..library import sequences
from ..needs import Need
from ..numeric import ranges
from ..numeric.conversions import convert, fits, materialise
from ..program import SliceLength, ViewAxis
from ..registry import special, special_for
from ..tracer import Tracer
from ..values import (
    NONE,
    ArrayValue,
    Constant,
    EnumMember,
    List,
    Range,
    Record,
    Scalar,
    Slice,
    Struct,
    TileValue,
    Tuple,
    Union,
    Value,
    is_array,
    is_none,
    known_int,
    number_type,
    tuple_items,
)
from .changes import Accessor, Path, store_at
from .elements import (
    extent,
    field_names,
    field_value,
    field_view,
    find_field,
    load,
    record_array,
    record_fields,
    store,
    stride,
    view,
)
from .structs import method

FULL_SLICE = Slice((NONE, NONE, NONE))


@dataclass(frozen=True, eq=False)
class Positions(Tuple):
    """The index of an element that is known to be in range, and not negative."""


def _is(value: Value, constant: object) -> bool:
    return isinstance(value, Constant) and value.value is constant


def field_name(index: Value) -> str | None:
    return index.value if isinstance(index, Constant) and isinstance(index.value, str) else None


def python_int(t: Tracer, value: Value, role: str) -> Constant | Scalar:
    """Returns `operator.index(value)`. `role` names the value in the error if it is no integer."""
    if isinstance(value, Union):
        found = for_each_option(t, [value], lambda each: python_int(t, each, role))
        return convert(t, found, INT)
    if bound := method(t, value, "__index__"):
        value = call(t, bound, [])
    value = as_number(t, value)
    type = number_type(value)
    if type is None or not (type.is_integer or (type.kind == "b" and type.python)):
        t.fail(
            "E0304",
            f"{role} must be an integer, not `{value}`",
            "convert it with `int(...)`, and divide with `//`",
            about=[value],
        )
    return convert(t, value, INT)


def position(t: Tracer, index: Value, size: Value, subject: str) -> SSAValue:
    """Converts a Python index into a position among `size` items.

    A negative index counts from the end, and checked code tests the bounds. `subject` names the
    axis in the `IndexError`.
    """
    if isinstance(index, Union):
        index = python_int(t, index, "an index")
    if bound := method(t, index, "__index__"):
        index = call(t, bound, [])
    index = as_number(t, index)
    type = number_type(index)
    if type is None or not type.is_integer:
        help = "convert it with `int(...)`, and divide with `//`"
        if index.python_type is Dim3:
            help = AXIS_HELP
        elif is_array(index) or isinstance(index, List):
            help = "give one integer for each axis here"
        elif isinstance(index, TileValue):
            help = "to gather, write `fp.tile.map(lambda i: a[i], positions)`"
        t.fail("E0304", f"an index must be an integer, not `{index}`", help, about=[index])
    at, length = known_int(index), known_int(size)
    if at is not None and length is not None and -length <= at < length:
        return t.ir.constant(at % length)
    if at is not None and (length is not None or not fits(at, INT)):
        ending = "" if length is None else f" with size {length}"
        t.throw(IndexError, literal(f"index {at} is out of bounds for {subject}{ending}"))
    value = materialise(t, index, UINT64 if type is UINT64 else INT64)
    wrap = type.kind == "i" and (not t.definition.in_bounds if at is None else at < 0)
    if not (wrap or t.checked):
        return value
    op = IndexOp(
        value, materialise(t, size), subject, wrap=wrap, check=t.checked, unsigned=type is UINT64
    )
    return t.ir.value(op)


def _position_in(t: Tracer, array: ArrayValue, axis: int, index: Value, name: str) -> SSAValue:
    subject = f"axis {axis}" + (f" of `{name}`" if name and not t.definition.internal else "")
    return position(t, index, extent(t, array, axis), subject)


def index_parts(index: Value) -> Sequence[Value]:
    items = None if isinstance(index, List) else tuple_items(index)
    return [index] if items is None else items


def is_basic_index(index: Value) -> bool:
    """Whether an index has no array, list or inner tuple in it."""
    return not any(is_array(x) or tuple_items(x) is not None for x in index_parts(index))


def element_positions(
    t: Tracer, array: ArrayValue, index: Value, name: str
) -> list[SSAValue] | None:
    """Returns the positions of the element at `index`, or None if the index selects a view."""
    parts = index_parts(index)
    if isinstance(index, Positions):
        return [materialise(t, part) for part in parts]
    if len(parts) != array.type.ndim or any(
        isinstance(part, Slice) or _is(part, None) or _is(part, ...) for part in parts
    ):
        return None
    return [_position_in(t, array, axis, part, name) for axis, part in enumerate(parts)]


def _slice_index(t: Tracer, value: Value) -> Value:
    """Converts a slice bound to a Python int, clamped to fit in 64 signed bits."""
    if number_type(value) is not UINT64:
        value = python_int(t, value, "a slice bound")
        if isinstance(value, Scalar) or fits(value.value, INT):
            return value
    return call_library(t, sequences.slice_index, value)


def slice_bounds(t: Tracer, part: Slice, size: Value, axis: int) -> Sequence[Value]:
    """Returns the first position, the length and the step of a slice of `size` items."""
    bounds = [x if _is(x, None) else _slice_index(t, x) for x in part.items]
    result = call_library(t, sequences.slice_bounds, *bounds, size)
    assert isinstance(result, Tuple)
    first, length, step = result.items
    start, stop = (Constant(0) if is_none(bounds[0]) else bounds[0]), bounds[1]
    by = known_int(step) or 0
    if (
        not isinstance(length, Scalar)
        or by <= 0
        or (is_none(stop) and (known_int(start) or 0) >= 0)
    ):
        return first, length, step
    place = t.node, axis
    part_length = SliceLength(place, (start, Constant(0) if is_none(stop) else stop), by, size)
    if (Need.FULL_SLICE, place) in t.program.needs and (full := full_length(part_length)):
        message = f"a slice whose length is needed at compile time has {{int}} elements, not {full}"
        t.check(t.ir.compare("eq", length.ir, full), ValueError, message, length.ir)
        return first, Constant(full), step
    t.program.slices[length.ir] = part_length
    return first, length, step


def _view(t: Tracer, array: ArrayValue, index: Value, name: str) -> ArrayValue:
    """Returns the view that an index of integers, slices, None and `...` selects."""
    parts = list(index_parts(index))
    ellipses = [i for i, part in enumerate(parts) if _is(part, ...)]
    used = len(parts) - len(ellipses) - sum(_is(part, None) for part in parts)
    if len(ellipses) > 1:
        t.fail("E0304", "an index can have only one `...`", "write `:` for the others")
    if used > array.type.ndim:
        t.fail(
            "E0304",
            f"`{name or array.origin}` has {count(array.type.ndim, 'axis', 'axes')}, "
            f"and this has {count(used + len(ellipses), 'index', 'indices')}",
            "give at most one index for each axis",
        )
    at = ellipses[0] if ellipses else len(parts)
    parts[at : at + 1] = [FULL_SLICE] * (array.type.ndim - used)

    starts: list[tuple[int, SSAValue]] = []
    axes: list[tuple[Value, SSAValue]] = []
    places: list[ViewAxis] = []
    unit_axis = None
    axis = 0
    for part in parts:
        if _is(part, None):
            axes.append((Constant(1), t.ir.constant(0)))
            continue
        if isinstance(part, Slice):
            length, step = extent(t, array, axis), Constant(1)
            gap = stride(t, array, axis)
            if part.key != FULL_SLICE.key:
                first, length, step = slice_bounds(t, part, length, axis)
                starts.append((axis, materialise(t, first)))
            start = starts[-1][1] if part.key != FULL_SLICE.key else None
            places.append(ViewAxis(start, len(axes), known_int(step) or 0))
            if known_int(step) != 1:
                gap = t.ir.apply(arith.MuliOp, gap, materialise(t, step))
            elif axis == array.type.unit_axis:
                unit_axis = len(axes)
            axes.append((length, gap))
        else:
            starts.append((axis, _position_in(t, array, axis, part, name)))
            places.append(ViewAxis(starts[-1][1], None))
        axis += 1
    found = view(t, array, starts, axes, unit_axis)
    if all(place.step for place in places):
        t.program.views[found.ir] = array, places
    return found


def get_item(t: Tracer, base: Value, index: Value, name: str = "") -> Value:
    """Evaluates `base[index]`. `name` is the source text of `base`, for error messages."""
    if has_union(base, index):
        return for_each_option(t, [base, index], functools.partial(get_item, t, name=name))
    if handler := special_for("getitem", base):
        return handler(t, base, index, name)
    return _refuse_index(t, base)


def _refuse_index(t: Tracer, base: Value) -> NoReturn:
    help = "pass an array here" if number_type(base) else "index an array or a tuple"
    t.fail("E0304", f"a `{base}` cannot be indexed", help, about=[base])


def basic_item(t: Tracer, array: ArrayValue, index: Value, name: str) -> Value:
    """Evaluates `array[index]` for an index with no array in it."""
    if (field := field_name(index)) is not None:
        return field_view(t, array, find_field(t, array, field))
    positions = element_positions(t, array, index, name)
    return _view(t, array, index, name) if positions is None else load(t, array, positions)


@special("getitem", Record)
def _field_of_record(t: Tracer, record: Record, index: Value, name: str) -> Value:
    if (field := field_name(index)) is None:
        return get_item(t, Tuple(tuple(record_fields(t, record))), index, name)
    return field_value(t, record_array(record), find_field(t, record_array(record), field))


@special("getitem", Struct, EnumMember)
def _item_of_instance(t: Tracer, base: Value, index: Value, name: str) -> Value:
    if bound := method(t, base, "__getitem__"):
        return call(t, bound, [index])
    if (items := tuple_items(base)) is not None:
        return get_item(t, Tuple(items), index, name)
    if isinstance(base, Struct) and (field := field_name(index)) in base.names:
        return base.items[base.names.index(field)]
    if isinstance(base, Struct) and base.is_record and field_name(index) is None:
        return get_item(t, Tuple(base.items), index, name)
    return _refuse_index(t, base)


@special("getitem", Range, Constant)
def _item_of_constant(t: Tracer, base: Value, index: Value, name: str) -> Value:
    if isinstance(base, Range) and not isinstance(index, Slice):
        return ranges.item_at(t, base, python_int(t, index, "a range's index"))
    if number_type(base) or is_none(base):
        _refuse_index(t, base)
    return at_compile_time(t, operator.getitem, [base, index])


def set_item(t: Tracer, base: Value, index: Value, value: Value, name: str = "") -> None:
    """Evaluates `base[index] = value`, for a `base` that no variable need hold."""
    store_at(t, Path(None, [base], []), Accessor(None, index, name), value)


@special("store", Value)
def _refuse_any_store(t: Tracer, base: Value, accessor: Accessor, value: Value) -> NoReturn:
    refuse_store(t, base, "keep what changes in a variable, a list, an array or a dataclass")


def refuse_store(t: Tracer, base: Value, help: str) -> NoReturn:
    t.fail("E0207", f"a `{base}` cannot be changed like this in a kernel", help, about=[base])


@special("store", Union)
def _store_in_option(t: Tracer, base: Union, accessor: Accessor, value: Value) -> None:
    for_each_option(t, [base], lambda each: store_at(t, Path(None, [each], []), accessor, value))


@special("store", Record)
def _store_in_record(t: Tracer, record: Record, accessor: Accessor, value: Value) -> None:
    index = Constant(accessor.name) if accessor.name else accessor.index
    if field_name(index) is None:
        index = get_item(t, Tuple(tuple(map(Constant, field_names(record)))), index)
    set_item(t, record_array(record), index, value, accessor.text)


def has_own_store(t: Tracer, owner: Value, accessor: Accessor) -> bool:
    """Whether a store runs the user's code: a property's setter or a `__setitem__`."""
    if not isinstance(owner, Struct):
        return False
    if accessor.name:
        return isinstance(class_attribute(owner.cls, accessor.name), property)
    return bool(method(t, owner, "__setitem__"))


def store_basic(t: Tracer, array: ArrayValue, index: Value, value: Value, name: str) -> None:
    """Evaluates `array[index] = value`, for an index and a value with no array in them."""
    if field_name(index) is None and (at := element_positions(t, array, index, name)) is not None:
        store(t, array, at, value)
    else:
        target = basic_item(t, array, index, name)
        assert isinstance(target, ArrayValue)
        _assign_all(t, target, value)


def _assign_all(t: Tracer, target: ArrayValue, value: Value) -> None:
    """Evaluates `target[...] = value`, which broadcasts a number or a tuple."""
    if is_none(value):
        t.fail("E0303", "None cannot be stored in an array", "test it with `is None` first")
    items = tuple_items(value)
    whole_record = isinstance(target.type.element, RecordType) and not isinstance(value, List)
    if target.type.ndim == 0:
        store(t, target, (), value)
    elif items is None or whole_record or len(items) == 1 or _rank(value) < target.type.ndim:
        whole = items is None or whole_record or _rank(value) < target.type.ndim
        call_library(t, sequences.fill, target, value if whole or not items else items[0])
    else:
        length = materialise(t, extent(t, target, 0))
        message = f"could not broadcast {len(items)} values into an axis of size {{int}}"
        t.check(t.ir.compare("eq", length, len(items)), ValueError, message, length)
        for i, item in enumerate(items):
            set_item(t, target, Constant(i), item)


def _rank(value: Value) -> int:
    """Returns how deeply tuples nest in `value`, following their first items."""
    items = tuple_items(value)
    return 0 if items is None else 1 + (_rank(items[0]) if items else 0)
