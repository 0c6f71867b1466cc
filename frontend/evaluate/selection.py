"""Selects one of several computed values by a run-time number, without branching.

An enum member that is chosen at run time is an index, so operations on one are selections too.
"""

import enum
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from ...core.types.value_types import FLOAT, INT, INT64, ScalarType
from ...dialects.ops.arrays import LoadOp
from ..numeric.conversions import convert
from ..tracer import Tracer
from ..values import (
    ArrayValue,
    Constant,
    EnumMember,
    Group,
    Scalar,
    Union,
    Value,
    from_python,
    members_of,
    number_type,
    with_leaves,
)
from .unification import MismatchError, coerce, unify


def common_template(t: Tracer, options: Sequence[Value], what: str) -> Value:
    """Unifies `options`, or reports that `what` has no single type."""
    try:
        return unify(options)
    except MismatchError as error:
        a, b = options[error.first], options[error.second]
        t.fail("E0204", f"{what} may be `{a}` or `{b}`", error.help, about=[a, b])


def _coerce_if(
    t: Tracer, is_chosen: Callable[[], SSAValue], value: Value, template: Value
) -> list[SSAValue]:
    """Like `coerce`, but a Python int has to fit its new type only if `value` is the one chosen.

    An int that is not chosen is replaced by 0, so that its range check cannot raise.
    """

    def zero_unless_chosen(part: Value, like: Value) -> Value:
        if isinstance(part, Group) and isinstance(like, Group) and not isinstance(like, Union):
            likes = iter(like.items)
            return part.map(lambda item: zero_unless_chosen(item, next(likes)))
        is_narrowed = (
            isinstance(like, Scalar) and like.type.is_integer and like.type.strong != INT64
        )
        if is_narrowed and isinstance(part, Scalar) and part.type is INT:
            return Scalar(INT, t.ir.select(is_chosen(), part.ir, t.ir.constant(0)))
        return part

    return coerce(t, zero_unless_chosen(value, template) if t.checked else value, template)


def select(t: Tracer, condition: Constant | Scalar, then: Value, otherwise: Value) -> Value:
    """Returns `then if condition else otherwise`, for values that are already computed."""
    if isinstance(condition, Constant):
        return then if condition.value else otherwise
    then, otherwise = t.settle(then), t.settle(otherwise)
    template = common_template(t, [then, otherwise], "the result")
    a = _coerce_if(t, lambda: condition.ir, then, template)
    b = _coerce_if(t, lambda: t.ir.invert(condition.ir), otherwise, template)
    pairs = zip(a, b, strict=True)
    return with_leaves(template, iter([t.ir.select(condition.ir, *pair) for pair in pairs]))


def select_by_position(t: Tracer, position: SSAValue, options: Sequence[Value], what: str) -> Value:
    """Returns `options[position]`, for a position that is in range."""
    template = common_template(t, options, what)
    chosen = _coerce_if(t, lambda: t.ir.compare("eq", position, 0), options[0], template)
    for i, option in enumerate(options[1:], 1):
        here = t.ir.compare("eq", position, i)
        pairs = zip(_coerce_if(t, lambda here=here: here, option, template), chosen, strict=True)
        chosen = [t.ir.select(here, new, old) for new, old in pairs]
    return with_leaves(template, iter(chosen))


def sorted_by_swaps(
    t: Tracer, items: Sequence[Value], is_before: Callable[[Value, Value], Constant | Scalar]
) -> list[Value]:
    """Sorts values with no branch and no memory. It swaps only neighbours, so it is stable."""
    found = list(items)
    for end in range(1, len(found)):
        for at in range(end, 0, -1):
            t.step()
            a, b = found[at - 1 : at + 1]
            swaps = is_before(b, a)
            found[at - 1 : at + 1] = select(t, swaps, b, a), select(t, swaps, a, b)
    return found


def map_member(t: Tracer, member: EnumMember, function: Callable[[Any], Value], what: str) -> Value:
    """Returns `function(member)`, by selecting among its results for all members of the enum."""
    position = member.items[0]
    assert isinstance(position, Scalar)
    return select_by_position(
        t, position.ir, [function(each) for each in members_of(member.cls)], what
    )


def member_value(t: Tracer, member: EnumMember) -> Value:
    """Returns `member.value`."""
    what = f"the value of a `{member.cls.__name__}`"
    return map_member(t, member, lambda each: from_python(each.value), what)


def is_enum_member(value: Value) -> bool:
    """Whether `value` is a member of an enum, known at compile time or chosen at run time."""
    return isinstance(value, Constant | EnumMember) and issubclass(value.python_type, enum.Enum)


def _numeric_value(member: Any) -> Constant:
    """Returns the number that a member of a numeric enum is, which may differ from its `value`."""
    if isinstance(member, np.generic):
        return Constant(np.array(member)[()])  # pyright: ignore[reportUnknownArgumentType]
    return Constant(int.__int__(member) if isinstance(member, int) else float.__float__(member))


def as_number(t: Tracer, value: Value) -> Value:
    """Reads the number in a numeric enum's member or a 0-d array. Other values are unchanged."""
    if isinstance(value, ArrayValue) and not value.type.ndim:
        element = value.type.element
        if isinstance(element, ScalarType):
            return Scalar(element, t.ir.value(LoadOp(value.ir, ())))
    if not (is_enum_member(value) and issubclass(value.python_type, int | float | np.number)):
        return value
    if isinstance(value, EnumMember):
        return map_member(t, value, _numeric_value, f"the value of a `{value.cls.__name__}`")
    assert isinstance(value, Constant)
    return _numeric_value(value.value)


def as_numpy_operand(t: Tracer, value: Value) -> Value:
    """Like `as_number`, but gives the number a 64-bit NumPy type.

    NumPy treats only an exact `int` or `float` as weakly typed, and an enum member is a subclass.
    """
    number = as_number(t, value)
    if number is not value and (type := number_type(number)) in (INT, FLOAT):
        return convert(t, number, type.strong)
    return number
