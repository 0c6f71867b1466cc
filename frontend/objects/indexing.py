"""Subscripts: `value[index]`, read or assigned, for each kind of value."""

import operator
from collections.abc import Sequence

from xdsl.dialects import arith
from xdsl.ir import SSAValue

from ...core.abi.templates import literal
from ...core.messages.diagnostics import count
from ...core.types.value_types import INT, INT64, UINT64, RecordType
from ...dialects.ops.arrays import IndexOp
from ...language.threads import Dim3
from ..evaluate.calls import AXIS_HELP, call
from ..evaluate.folding import at_compile_time, known
from ..evaluate.functions import call_library
from ..evaluate.selection import as_number, select_by_position
from ..library import sequences
from ..numeric import ranges
from ..numeric.conversions import convert, fits, materialise
from ..tracer import Tracer
from ..values import (
    NONE,
    ArrayValue,
    Constant,
    Keywords,
    List,
    Range,
    Record,
    Scalar,
    Slice,
    Struct,
    Tuple,
    Value,
    known_int,
    number_type,
    to_python,
    tuple_items,
)
from .elements import (
    extent,
    field_names,
    field_value,
    field_view,
    find_field,
    load,
    record_array,
    record_fields,
    require_writable,
    store,
    stride,
    view,
)
from .structs import method

_FULL_SLICE = Slice((NONE, NONE, NONE))


def _is(value: Value, constant: object) -> bool:
    return isinstance(value, Constant) and value.value is constant


def _field_name(index: Value) -> str | None:
    return index.value if isinstance(index, Constant) and isinstance(index.value, str) else None


def python_int(t: Tracer, value: Value, role: str) -> Constant | Scalar:
    """Returns `operator.index(value)`. `role` names the value in the error if it is no integer."""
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
    if bound := method(t, index, "__index__"):
        index = call(t, bound, [])
    index = as_number(t, index)
    type = number_type(index)
    if type is None or not type.is_integer:
        help = "convert it with `int(...)`, and divide with `//`"
        if index.python_type is Dim3:
            help = AXIS_HELP
        elif isinstance(index, ArrayValue | List):
            help = "a kernel has no fancy indexing: loop over the indices"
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


def _index_parts(index: Value) -> Sequence[Value]:
    items = None if isinstance(index, List) else tuple_items(index)
    return [index] if items is None else items


def element_positions(
    t: Tracer, array: ArrayValue, index: Value, name: str
) -> list[SSAValue] | None:
    """Returns the positions of the element at `index`, or None if the index selects a view."""
    parts = _index_parts(index)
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


def _slice_bounds(t: Tracer, part: Slice, size: Value) -> Sequence[Value]:
    """Returns the first position, the length and the step of a slice of `size` items."""
    bounds = [x if _is(x, None) else _slice_index(t, x) for x in part.items]
    result = call_library(t, sequences.slice_bounds, *bounds, size)
    assert isinstance(result, Tuple)
    return result.items


def _view(t: Tracer, array: ArrayValue, index: Value, name: str) -> ArrayValue:
    """Returns the view that an index of integers, slices, None and `...` selects."""
    parts = list(_index_parts(index))
    ellipses = [i for i, part in enumerate(parts) if _is(part, ...)]
    used = len(parts) - len(ellipses) - sum(_is(part, None) for part in parts)
    if used > array.type.ndim or len(ellipses) > 1:
        t.fail(
            "E0304",
            f"`{name or array.origin}` has {count(array.type.ndim, 'axis', 'axes')}, "
            f"and this has {count(used + len(ellipses), 'index', 'indices')}",
            "give at most one index for each axis",
        )
    at = ellipses[0] if ellipses else len(parts)
    parts[at : at + 1] = [_FULL_SLICE] * (array.type.ndim - used)

    starts: list[tuple[int, SSAValue]] = []
    axes: list[tuple[Value, SSAValue]] = []
    unit_axis = None
    axis = 0
    for part in parts:
        if _is(part, None):
            axes.append((Constant(1), t.ir.constant(0)))
            continue
        if isinstance(part, Slice):
            length, step = extent(t, array, axis), Constant(1)
            gap = stride(t, array, axis)
            if part.key != _FULL_SLICE.key:
                first, length, step = _slice_bounds(t, part, length)
                starts.append((axis, materialise(t, first)))
            if known_int(step) != 1:
                gap = t.ir.apply(arith.MuliOp, gap, materialise(t, step))
            elif axis == array.type.unit_axis:
                unit_axis = len(axes)
            axes.append((length, gap))
        else:
            starts.append((axis, _position_in(t, array, axis, part, name)))
        axis += 1
    return view(t, array, starts, axes, unit_axis)


def row(t: Tracer, array: ArrayValue, at: SSAValue) -> Value:
    """Returns `array[at]`, for a position along the first axis that is in range."""
    type = array.type
    if type.ndim == 1:
        return load(t, array, [at])
    axes = [(extent(t, array, i), stride(t, array, i)) for i in range(1, type.ndim)]
    return view(t, array, [(0, at)], axes, type.unit_axis - 1 if type.unit_axis else None)


def get_item(t: Tracer, base: Value, index: Value, name: str = "") -> Value:
    """Evaluates `base[index]`. `name` is the source text of `base`, for error messages."""
    field = _field_name(index)
    if isinstance(base, ArrayValue):
        if field is not None:
            return field_view(t, base, find_field(t, base, field))
        positions = element_positions(t, base, index, name)
        return _view(t, base, index, name) if positions is None else load(t, base, positions)
    if isinstance(base, Record):
        if field is not None:
            array = record_array(base)
            return field_value(t, array, find_field(t, array, field))
        base = Tuple(tuple(record_fields(t, base)))
    if bound := method(t, base, "__getitem__"):
        return call(t, bound, [index])
    if (items := tuple_items(base)) is not None:
        return _tuple_item(t, base, items, index, f"`{name}`" if name else "a tuple")
    if isinstance(base, Struct | Keywords) and field in base.names:
        return base.items[base.names.index(field)]
    if isinstance(base, Range) and not isinstance(index, Slice):
        return ranges.item_at(t, base, python_int(t, index, "a range's index"))
    if isinstance(base, Constant | Range) and not number_type(base):
        return at_compile_time(t, operator.getitem, [base, index])
    help = "pass an array here" if number_type(base) else "index an array or a tuple"
    t.fail("E0304", f"a `{base}` cannot be indexed", help, about=[base])


def _tuple_item(
    t: Tracer, base: Value, items: Sequence[Value], index: Value, subject: str
) -> Value:
    """Indexes a tuple or a list. For a run-time index, its items must unify."""
    if isinstance(index, Slice):
        known(t, index, "a tuple's slice")
        kept: range = to_python(at_compile_time(t, range(len(items)).__getitem__, [index]))
        chosen = tuple(items[i] for i in kept)
        return List(chosen) if isinstance(base, List) else Tuple(chosen)
    index = python_int(t, index, "a tuple's index")
    if (at := known_int(index)) is not None and -len(items) <= at < len(items):
        return items[at]
    if not items:
        t.throw(IndexError, "tuple index out of range")
    where = position(t, index, Constant(len(items)), subject)
    return select_by_position(t, where, items, f"with a run-time index, an item of {subject}")


def set_item(t: Tracer, base: Value, index: Value, value: Value, name: str = "") -> None:
    """Evaluates `base[index] = value`. `name` is as for `get_item`."""
    if isinstance(base, Record):
        if _field_name(index) is None:
            index = get_item(t, Tuple(tuple(map(Constant, field_names(base)))), index)
        base = record_array(base)
    if isinstance(base, ArrayValue):
        require_writable(t, base)
        if (field := _field_name(index)) is not None:
            _assign_all(t, field_view(t, base, find_field(t, base, field)), value)
        elif (positions := element_positions(t, base, index, name)) is not None:
            store(t, base, positions, value)
        else:
            _assign_all(t, _view(t, base, index, name), value)
    elif bound := method(t, base, "__setitem__"):
        call(t, bound, [index, value])
    else:
        t.fail(
            "E0207",
            f"a `{base}` cannot be changed in a kernel",
            "use `fp.local(n, dtype)` for a small array of one thread's own",
            about=[base],
        )


def _assign_all(t: Tracer, target: ArrayValue, value: Value) -> None:
    """Evaluates `target[...] = value`, which broadcasts a number or a tuple."""
    items = tuple_items(value)
    whole_record = isinstance(target.type.element, RecordType) and not isinstance(value, List)
    if target.type.ndim == 0:
        store(t, target, (), value)
    elif isinstance(value, ArrayValue):
        t.fail(
            "E0303",
            "a kernel cannot assign one array to a slice of another",
            "copy the elements in a loop, which also settles their order if the two overlap",
        )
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
