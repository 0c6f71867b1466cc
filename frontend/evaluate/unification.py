"""Unification: finds one type for the values from several paths, and converts each to it.

The type is given as a template, a value whose SSA values are ignored (see `values.py`).
"""

import enum
from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import Attribute, Block, SSAValue

from ...core.types.value_types import INT, ScalarType
from ...dialects.attributes import ir_type
from ...dialects.ops.arrays import FieldOp
from ..numeric.conversions import fits, materialise
from ..numeric.promotion import common_type
from ..remarks import note_merge
from ..tracer import Tracer
from ..values import (
    ArrayValue,
    Constant,
    EnumMember,
    Group,
    Range,
    Scalar,
    Value,
    leaves,
    members_of,
    number_type,
)

_UNUSED: SSAValue = Block(arg_types=[ir_type(INT)]).args[0]
"""The dummy SSA value of a `placeholder`. It never appears in the IR."""


class MismatchError(Exception):
    """The values at the positions `first` and `second` have no type in common."""

    def __init__(self, first: int, second: int, help: str) -> None:
        self.first = first
        self.second = second
        self.help = help


def placeholder(type: ScalarType) -> Scalar:
    """Returns the template of a run-time number."""
    return Scalar(type, _UNUSED)


def generalised(value: Value) -> Value:
    """Returns the template of `value` in which each constant number is a run-time number.

    The bounds of a `static_range` stay constants.
    """
    if isinstance(value, Constant) and (type := number_type(value)):
        return placeholder(type)
    if isinstance(value, Group) and not (isinstance(value, Range) and value.static):
        return value.map(generalised)
    return value


def ir_types(template: Value) -> list[Attribute]:
    """Returns the IR type of each run-time part of `template`."""
    return [ir_type(leaf.type) for leaf in leaves(template)]


def unify(values: Sequence[Value]) -> Value:
    """Returns a template that can hold each of `values`, or raises `MismatchError`.

    A constant that is the same in all of them stays a constant.
    """
    first = values[0]
    other = next((i for i, value in enumerate(values) if value.key != first.key), None)
    if other is None:
        return first
    if number_type(first):
        return _unify_numbers(values)
    if issubclass(cls := first.python_type, enum.Enum):
        _require_alike(values, [value.python_type is cls and _is_named(value) for value in values])
        return EnumMember((placeholder(INT),), cls)
    if isinstance(first, ArrayValue):
        type = first.type
        for i, value in enumerate(values):
            type = type.widened_to_hold(value.type) if isinstance(value, ArrayValue) else None
            if type is None:
                help = "arrays that meet need one dtype and rank, and none or all may be local"
                raise MismatchError(0, i, help)
        return replace(first, type=type)
    if isinstance(first, Group):
        _require_alike(
            values, [isinstance(value, Group) and value.tag == first.tag for value in values]
        )
        columns = zip(*(value.items for value in values if isinstance(value, Group)), strict=True)
        return replace(first, items=tuple([unify(column) for column in columns]))
    raise MismatchError(0, other, _mismatch_help(first, values[other]))


def _is_named(member: Value) -> bool:
    """Whether an enum member has a name of its own, unlike an arbitrary combination of flags."""
    if isinstance(member, Constant):
        return any(member.value is named for named in members_of(type(member.value)))  # pyright: ignore[reportUnknownArgumentType]
    return True


def _require_alike(values: Sequence[Value], alike: Sequence[bool]) -> None:
    if not all(alike):
        other = alike.index(False) or 1
        raise MismatchError(0, other, _mismatch_help(values[0], values[other]))


def _mismatch_help(first: Value, second: Value) -> str:
    if any(isinstance(v, Constant) and v.value is None for v in (first, second)):
        return "a kernel has no optional values: use a placeholder such as -1 or NaN, or a flag"
    if first.python_type is second.python_type and not isinstance(first, Group):
        return "this is a compile-time value, so use it inside each branch instead"
    return "give it the same type on every path, or use two variables"


def _unify_numbers(values: Sequence[Value]) -> Value:
    _require_alike(values, [number_type(value) is not None for value in values])
    types = [type for value in values if (type := number_type(value))]
    distinct = list(dict.fromkeys(types))
    common = common_type(distinct)
    if common is None:
        pairs = ((a, b) for a in distinct for b in distinct if not common_type((a, b)))
        a, b = next(pairs, distinct[:2])
        example = f"np.{max(a, b, key=lambda type: (type.kind in 'fc', not type.python)).strong}"
        help = f"neither type holds all values of the other: convert one, as in `{example}(...)`"
        raise MismatchError(types.index(a), types.index(b), help)
    for i, value in enumerate(values):
        if isinstance(value, Constant) and not fits(value.value, common):
            other = next((j for j, x in enumerate(types) if x is common and j != i), i - 1)
            help = f"the constant does not fit in `{common.strong}`: use a wider type on both paths"
            raise MismatchError(i, other % len(values), help)
    return placeholder(common)


def coerce(t: Tracer, value: Value, template: Value) -> list[SSAValue]:
    """Converts `value` to the type of `template`, and returns the SSA values of its leaves."""
    if isinstance(template, Scalar):
        note_merge(t, value, template.type)
        return [materialise(t, value, template.type)]
    if isinstance(template, ArrayValue):
        assert isinstance(value, ArrayValue)
        if value.type == template.type:
            return [value.ir]
        return [t.ir.value(FieldOp(value.ir, 0, template.type))]
    if isinstance(template, EnumMember) and isinstance(value, Constant):
        return [t.ir.constant(members_of(template.cls).index(value.value))]
    if isinstance(template, Group):
        assert isinstance(value, Group)
        pairs = zip(value.items, template.items, strict=True)
        return [part for item, like in pairs for part in coerce(t, item, like)]
    return []
