"""Views of arrays, and loads and stores of one element: a number, a record or a struct.

A *position* is an index along one axis that is already known to be non-negative and in range.
`indexing.py` turns Python's indices into positions.
"""

import typing
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from xdsl.dialects import arith
from xdsl.ir import SSAValue

from ...core import limits
from ...core.messages.diagnostics import count, listing, suggestion
from ...core.types import dtypes
from ...core.types.value_types import (
    INT,
    ArrayType,
    ElementType,
    Field,
    RecordType,
    ScalarType,
    dense_strides,
)
from ...dialects.ops.arrays import ExtentOp, FieldOp, LoadOp, StoreOp, StrideOp, ViewOp, field_type
from ..evaluate.folding import known
from ..evaluate.selection import as_number
from ..evaluate.unions import for_each_option
from ..numeric.conversions import materialise, type_of_number
from ..origins import ELEMENTS, Keeper, Origin
from ..program import ViewAxis
from ..registry import special_for
from ..tracer import Tracer
from ..values import (
    ArrayValue,
    Constant,
    Record,
    Scalar,
    SmallArray,
    Struct,
    Tuple,
    Union,
    Value,
    is_array,
    tuple_items,
    with_origins,
)
from .class_queries import watch_dtype


def extent(t: Tracer, array: ArrayValue, axis: int) -> Constant | Scalar:
    """Returns `array.shape[axis]`, which is a constant if the array's type has it."""
    known = array.type.shape[axis]
    return Scalar(INT, t.ir.value(ExtentOp(array.ir, axis))) if known is None else Constant(known)


def stride(t: Tracer, array: ArrayValue, axis: int) -> SSAValue:
    """Returns the stride of `axis`, in bytes."""
    return t.ir.value(StrideOp(array.ir, axis))


def view(
    t: Tracer,
    array: ArrayValue,
    starts: Sequence[tuple[int, SSAValue]],
    axes: Sequence[tuple[Value, SSAValue]],
    unit_axis: int | None,
) -> ArrayValue:
    """Emits a view of `array`.

    `starts` has an (axis, position) pair for each axis of `array` along which the view is offset.
    `axes` has the (extent, stride) of each axis of the view, and `unit_axis` is the one whose
    elements are known to be adjacent.
    """
    ir = t.ir
    offset = ir.constant(0)
    for i, (axis, position) in enumerate(starts):
        term = ir.apply(arith.MuliOp, position, stride(t, array, axis))
        offset = ir.apply(arith.AddiOp, offset, term) if i else term
    shape = tuple(n.value if isinstance(n, Constant) else None for n, _ in axes)
    type = replace(array.type, shape=shape, unit_axis=unit_axis)
    layout = [*(materialise(t, n) for n, _ in axes), *(step for _, step in axes)]
    return ArrayValue(type, ir.value(ViewOp(array.ir, offset, layout, type)), array.origin)


def reinterpret(t: Tracer, array: ArrayValue, type: ArrayType, offset: int = 0) -> ArrayValue:
    """Emits a view of the same memory as `type`, with each element moved by `offset` bytes."""
    return ArrayValue(type, t.ir.value(FieldOp(array.ir, offset, type)), array.origin)


def field_view(t: Tracer, array: ArrayValue, field: Field) -> ArrayValue:
    """Returns `array[field.name]`. A field with a shape adds its axes at the end."""
    part = reinterpret(t, array, field_type(array.type, field.type, field.offset), field.offset)
    if not field.shape:
        return part
    axes = [(extent(t, array, i), stride(t, array, i)) for i in range(array.type.ndim)]
    strides = dense_strides(field.shape, field.type.size)
    axes += [(Constant(n), t.ir.constant(s)) for n, s in zip(field.shape, strides, strict=True)]
    return view(t, part, (), axes, len(axes) - 1)


def find_field(t: Tracer, array: ArrayValue, name: str) -> Field:
    element = array.type.element
    fields = element.fields if isinstance(element, RecordType) else ()
    names = [field.name for field in fields]
    if name not in names:
        known = f"the fields are {listing(names, 'and')}" if names else "index it with integers"
        t.fail("E0304", f"`{array.origin}` has no field `{name}`", suggestion(name, names) or known)
    found = fields[names.index(name)]
    if isinstance(found.type, RecordType) and found.type.foreign is not None:
        message = f"field `{name}` has the dtype `{found.type.foreign}`, which a device cannot hold"
        t.fail("E0203", message, "view the field as integers on the host, or leave it alone")
    return found


def record_array(record: Record) -> ArrayValue:
    """Returns the 0-d array that a record refers to."""
    array = record.items[0]
    assert isinstance(array, ArrayValue)
    return array


def field_names(record: Record) -> list[str]:
    element = record_array(record).type.element
    assert isinstance(element, RecordType)
    return [field.name for field in element.fields]


def record_fields(t: Tracer, record: Record) -> list[Value]:
    """Returns the current value of each field of a record."""
    array = record_array(record)
    assert isinstance(array.type.element, RecordType)
    return [field_value(t, array, field) for field in array.type.element.fields]


def field_value(t: Tracer, array: ArrayValue, field: Field) -> Value:
    """Loads one field of a 0-d structured array. A field with a shape gives a view."""
    part = field_view(t, array, field)
    return part if field.shape else load(t, part, ())


def _element_view(t: Tracer, array: ArrayValue, positions: Sequence[SSAValue]) -> ArrayValue:
    return view(t, array, list(enumerate(positions)), (), None) if positions else array


def load(t: Tracer, array: ArrayValue, positions: Sequence[SSAValue]) -> Value:
    """Returns the element at `positions`.

    A structured element is copied into a `Struct` if its type has a class. Otherwise it is a
    `Record`, a reference as in NumPy.
    """
    element = array.type.element
    if isinstance(element, ScalarType):
        return Scalar(element, t.ir.value(LoadOp(array.ir, positions)))
    whole = _element_view(t, array, positions)
    return Record((whole,)) if element.cls is None else struct_of(t, whole)


def struct_of(t: Tracer, array: ArrayValue) -> Value:
    """Copies the element of a 0-d structured array into an instance, if its type has a class."""
    record, element = Record((array,)), array.type.element
    if not (isinstance(element, RecordType) and element.cls):
        return record
    names, hints = tuple(field_names(record)), dtypes.sequence_hints(element.cls)
    fields = zip(names, record_fields(t, record), strict=True)
    items = [as_annotated(t, value, hints.get(name)) for name, value in fields]
    instance = Struct(tuple(items), element.cls, names)
    return with_origins(instance, lambda _: Origin(keeper=Keeper.ARRAY))


def as_annotated(t: Tracer, value: Value, hint: Any) -> Value:
    """Copies a field that its class annotates as a tuple or an array. Any other stays as it is."""
    if typing.get_origin(hint) is np.ndarray and isinstance(value, ArrayValue):
        return broadcast_to(t, value, value.type.shape)
    if typing.get_origin(hint) is not tuple:
        return value
    hints = typing.get_args(hint)
    if isinstance(value, ArrayValue):
        items = [row(t, value, t.ir.constant(i)) for i in range(len(hints))]
    else:
        items = record_fields(t, value) if isinstance(value, Record) else tuple_items(value) or ()
    return Tuple(tuple(as_annotated(t, *pair) for pair in zip(items, hints, strict=True)))


def broadcast_to(t: Tracer, array: Value, shape: Sequence[int | None]) -> SmallArray:
    handler = special_for("broadcast", array)
    assert handler
    return handler(t, array, shape)


def row(t: Tracer, array: ArrayValue, at: SSAValue) -> Value:
    """Returns `array[at]`, for a position along the first axis that is in range."""
    type = array.type
    if type.ndim == 1:
        return load(t, array, [at])
    axes = [(extent(t, array, i), stride(t, array, i)) for i in range(1, type.ndim)]
    found = view(t, array, [(0, at)], axes, type.unit_axis - 1 if type.unit_axis else None)
    t.program.views[found.ir] = (
        array,
        [ViewAxis(at, None), *(ViewAxis(None, i) for i in range(len(axes)))],
    )
    return found


def locate(
    t: Tracer, array: ArrayValue, index: Sequence[Value]
) -> tuple[ArrayValue, list[SSAValue]]:
    """Returns the array behind a view, and the positions in it of the view's element at `index`.

    The passes can follow an access to `x[i, k]`, but not one to element `k` of the view `x[i]`.
    """
    ir, positions = t.ir, [materialise(t, i) for i in index]

    def position(start: SSAValue | None, axis: int | None, step: int) -> SSAValue:
        terms = [] if axis is None else [positions[axis]]
        if terms and step != 1:
            terms = [ir.apply(arith.MuliOp, terms[0], ir.constant(step))]
        terms += [] if start is None else [start]
        return ir.apply(arith.AddiOp, *terms) if len(terms) > 1 else terms[0]

    while found := t.program.views.get(array.ir):
        array, positions = found[0], [position(*place) for place in found[1]]
    return array, positions


def record_at(t: Tracer, array: ArrayValue, where: Sequence[SSAValue] | str) -> Record | None:
    """Returns a reference to the element at some positions, or to a field that is a record."""
    if not isinstance(where, str):
        return Record((_element_view(t, array, where),))
    fields = array.type.element.fields if isinstance(array.type.element, RecordType) else ()
    found = [x for x in fields if x.name == where and getattr(x.type, "cls", None) and not x.shape]
    return Record((field_view(t, array, found[0]),)) if found else None


def require_writable(t: Tracer, array: ArrayValue) -> None:
    if array.type.readonly:
        for origin in t.program.viewed:  # the array may be a read-only copy of one of these
            origin.want_in_memory(ELEMENTS)
        t.fail(
            "E0305",
            f"`{array.origin}` is read-only",
            "pass an array that can be written, such as a copy of this one",
            label="written here",
        )


def stored_number(t: Tracer, array: ArrayValue, value: Value) -> SSAValue:
    """Converts `value` to the element type of an array of numbers."""
    element = array.type.element
    assert isinstance(element, ScalarType)
    if isinstance(value := t.settle(value), Union):
        value = for_each_option(t, [value], lambda x: Scalar(element, stored_number(t, array, x)))
    value = as_number(t, value)
    type_of_number(t, value, f"an element of `{array.origin}`")
    return materialise(t, value, element)


def store(t: Tracer, array: ArrayValue, positions: Sequence[SSAValue], value: Value) -> None:
    """Writes `value` to the element at `positions`."""
    require_writable(t, array)
    if isinstance(value, Union) and isinstance(array.type.element, RecordType):
        for_each_option(t, [value], lambda each: store(t, array, positions, each))
        return
    writes: list[StoreOp] = []
    # Every field is read and converted before any is written, since they may overlap.
    _collect_stores(t, array, positions, value, writes)
    for write in writes:
        t.ir.add(write)


def fields_of_value(t: Tracer, element: RecordType, value: Value, subject: str) -> Sequence[Value]:
    """Splits `value` into one value for each field of `element`.

    `subject` names the destination in errors.
    """
    if isinstance(value, Record):
        parts = record_fields(t, value)
    elif isinstance(value, Struct):
        if element.cls not in (None, value.cls) and value.cls is not np.void:
            t.fail(
                "E0303",
                f"{subject} holds `{element.name}`, not `{value}`",
                f"store a `{element.name}`, or a tuple of its fields",
            )
        names = [field.name for field in element.fields]
        by_name = sorted(names) == sorted(value.names) and value.cls is not np.void
        parts = [value.items[value.names.index(n)] for n in names] if by_name else value.items
    else:
        parts = tuple_items(value) or [value] * len(element.fields)
    if len(parts) != len(element.fields):
        t.fail(
            "E0303",
            f"an element of {subject} has {count(len(element.fields), 'field')}, "
            f"and this has {len(parts)}",
            "give one value for each field",
        )
    return parts


def _collect_stores(
    t: Tracer, array: ArrayValue, positions: Sequence[SSAValue], value: Value, writes: list[StoreOp]
) -> None:
    """Converts each number of `value`, and appends its store to `writes` without emitting it."""
    element, value = array.type.element, t.settle(value)
    if isinstance(element, ScalarType):
        writes.append(StoreOp(array.ir, positions, stored_number(t, array, value)))
        return
    parts = fields_of_value(t, element, value, f"`{array.origin}`")
    target = _element_view(t, array, positions)
    for field, part in zip(element.fields, parts, strict=True):
        destination = field_view(t, target, field)
        if np.prod(field.shape) > limits.UNROLL:
            t.limit(f"field `{field.name}` is too large to assign at once", "copy it in a loop")
        part = t.settle(part)  # noqa: PLW2901
        if is_array(part) and field.shape and isinstance(field.type, ScalarType):
            part = broadcast_to(t, part, field.shape)  # noqa: PLW2901
        for index in np.ndindex(field.shape):
            where = [t.ir.constant(i) for i in index]
            _collect_stores(t, destination, where, _part_at(t, part, field, index), writes)


def _part_at(t: Tracer, value: Value, field: Field, index: tuple[int, ...]) -> Value:
    """Returns the part of `value` that goes to `index` of a field with a shape, by broadcasting."""
    for axis, i in enumerate(index):
        if isinstance(value, SmallArray) and value.shape == field.shape[axis:]:
            return value.items[np.ravel_multi_index(index[axis:], value.shape)]
        if isinstance(value, ArrayValue) and value.type.shape == field.shape[axis:]:
            return load(t, value, [t.ir.constant(j) for j in index[axis:]])
        items = tuple_items(value)
        if items is not None and len(items) == field.shape[axis]:
            value = items[i]
    return value


def resolve_element_type(t: Tracer, dtype: Value) -> ElementType:
    """Returns the element type that a `dtype` argument names."""
    spec = known(t, dtype, "a dtype")
    watch_dtype(t.program.host, spec)
    try:
        if spec is None:
            raise TypeError("None is not a dtype")
        return dtypes.element_type(dtypes.dtype(spec))
    except dtypes.UnsupportedDtypeError as error:
        t.fail("E0307", error.reason, error.help)
    except (TypeError, ValueError) as error:
        t.fail("E0307", str(error), "name a NumPy type, such as `np.float32`")
