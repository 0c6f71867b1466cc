"""The private builtins of `fp.map`, `fp.reduce` and `fp.scan`.

They find the result type of a user's function, and convert a value to an array's element type.
"""

import typing
from typing import Any

import numpy as np
from xdsl.ir import Block

from ...core.types.dtypes import sequence_hints
from ...core.types.results import Members, ResultType
from ...core.types.value_types import ElementType, Field, ScalarType
from ...dialects.attributes import text_of
from ...dialects.call_graph import ops_in
from ...dialects.ops.messages import RaiseOp
from ..arrays.lazy import nested, small
from ..evaluate.calls import call
from ..evaluate.selection import as_number
from ..library import primitives
from ..numeric.conversions import run_time, type_of_number
from ..objects.elements import (
    broadcast_to,
    field_names,
    fields_of_value,
    record_fields,
    resolve_element_type,
    row,
)
from ..registry import builtin
from ..tracer import Tracer
from ..values import (
    NONE,
    ArrayValue,
    Record,
    SmallArray,
    Struct,
    Tuple,
    Value,
    is_array,
    number_type,
)

_STORABLE = (
    "return a number, a small array, a dataclass or a named tuple of numbers, or a tuple of those"
)


@builtin(primitives.note_result)
def _note_result(t: Tracer, function: Value, *arguments: Value) -> Value:
    """Records the result type of `function(*arguments)`, without emitting the call."""
    with t.inside(block := Block()):  # this block is discarded
        t.program.result = _type_of(t, call(t, function, arguments), "the result")
        return NONE
    endless = (s.op for s in t.program.specialisations.values() if s.result is None)
    bodies = [block, *(function.body.block for function in endless if function)]
    raises = [op for body in bodies for op in ops_in(body) if isinstance(op, RaiseOp)]
    notes = [f"it raises {text_of(op.exception)}: {', '.join(op.templates)}" for op in raises[:3]]
    help = next(filter(None, (text_of(op.help) for op in raises)), _STORABLE)
    t.fail("E0410", "the function raises on every path, so it has no result", help, notes=notes)


def _type_of(t: Tracer, value: Value, path: str, *, is_whole: bool = True) -> ResultType:
    """Returns the type of an array element that can hold `value`. `path` names it in errors."""
    if number := number_type(as_number(t, value)):
        return number
    cls, names, value = None, None, t.settle(value)
    if is_array(value) and (is_whole or not isinstance(value, ArrayValue)):
        array = small(t, value)
        found: ResultType = array.element
        for n in reversed(array.shape):
            found = Members(np.ndarray, None, (found,) * n)
        if array.items:
            return found
    if isinstance(value, Struct):
        cls, names, items = None if value.cls is np.void else value.cls, value.names, value.items
    elif isinstance(value, Record):
        names, items = tuple(field_names(value)), record_fields(t, value)
    elif isinstance(value, Tuple):
        items = value.items
    elif isinstance(value, ArrayValue) and path != "the result" and all(value.type.shape or [0]):
        items = [row(t, value, t.ir.constant(i)) for i in range(value.type.shape[0] or 0)]
    else:
        items = ()
    if not items:
        help = "to run a function for its effects, use `k.over(shape)`" if value is NONE else ""
        message = f"{path} is `{value}`, which no array can hold"
        t.fail("E0410", message, "; ".join(filter(None, (_STORABLE, help))), about=[value])
    paths = [f"field `{name}` of {path}" for name in names or ()]
    paths = paths or [f"item {i} of {path}" for i in range(len(items))]
    pairs = zip(items, paths, strict=True)
    return Members(
        cls, names, tuple(_type_of(t, *pair, is_whole=is_whole and names is None) for pair in pairs)
    )


@builtin(primitives.as_element)
def _as_element(t: Tracer, value: Value, dtype: Value) -> Value:
    return _converted(t, value, resolve_element_type(t, dtype))


def _converted(t: Tracer, value: Value, element: ElementType) -> Value:
    """Converts `value` to a run-time number of type `element`, or to a struct of such numbers."""
    if isinstance(element, ScalarType):
        number = as_number(t, value)
        type_of_number(t, number, "a value that is combined")
        return run_time(t, number, element)
    if number_type(value):
        message = f"`{element.name}` is being combined, and this is a `{value}`"
        t.fail("E0303", message, "`init`, and what `op` gives, must be like the elements")
    parts = fields_of_value(t, element, value, "the result")
    pairs = zip(parts, element.fields, strict=True)
    hints = sequence_hints(element.cls) if element.cls else dict[str, Any]()
    items = tuple(_as_field(t, t.settle(x), field, hints.get(field.name)) for x, field in pairs)
    return Struct(items, element.cls or np.void, tuple(field.name for field in element.fields))


def _as_field(t: Tracer, value: Value, field: Field, hint: Any) -> Value:
    if not field.shape:
        converted = _converted(t, value, field.type)
        is_tuple = isinstance(converted, Struct) and typing.get_origin(hint) is tuple
        return Tuple(converted.items) if isinstance(converted, Struct) and is_tuple else converted
    if not isinstance(field.type, ScalarType):
        message = f"field `{field.name}` is an array of records, which threads cannot combine"
        t.fail("E0303", message, "give each of those records a field of its own")
    items = [
        run_time(t, x, field.type) for x in broadcast_to(t, small(t, value), field.shape).items
    ]
    array = SmallArray(tuple(items), field.shape, field.type)
    return nested(array, Tuple) if typing.get_origin(hint) is tuple else array
