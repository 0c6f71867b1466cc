"""Picks one of several values by a run-time number."""

import enum
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from ...core.types.value_types import FLOAT, INT, INT64
from ..numeric.conversions import convert
from ..tracer import Tracer
from ..values import (
    Constant,
    Group,
    Member,
    Scalar,
    Value,
    from_python,
    members_of,
    number_type,
    with_leaves,
)
from .unification import MismatchError, coerce, unify


def common_template(t: Tracer, options: Sequence[Value], what: str) -> Value:
    try:
        return unify(options)
    except MismatchError as error:
        a, b = options[error.first], options[error.second]
        t.fail("E0204", f"{what} may be `{a}` or `{b}`", error.help, about=[a, b])


def _coerce_if(
    t: Tracer, is_chosen: Callable[[], SSAValue], value: Value, template: Value
) -> list[SSAValue]:
    """Like `coerce`, but a Python int has to fit its new type only if `value` is the one chosen."""

    def harmless(part: Value, like: Value) -> Value:
        if isinstance(part, Group) and isinstance(like, Group):
            likes = iter(like.items)
            return part.map(lambda item: harmless(item, next(likes)))
        is_narrowed = (
            isinstance(like, Scalar) and like.type.is_integer and like.type.strong != INT64
        )
        if is_narrowed and isinstance(part, Scalar) and part.type is INT:
            return Scalar(INT, t.ir.select(is_chosen(), part.ir, t.ir.constant(0)))
        return part

    return coerce(t, harmless(value, template) if t.checked else value, template)


def either(t: Tracer, condition: Constant | Scalar, then: Value, otherwise: Value) -> Value:
    """`then if condition else otherwise`, for values that are already computed."""
    if isinstance(condition, Constant):
        return then if condition.value else otherwise
    template = common_template(t, [then, otherwise], "the result")
    a = _coerce_if(t, lambda: condition.ir, then, template)
    b = _coerce_if(t, lambda: t.ir.invert(condition.ir), otherwise, template)
    pairs = zip(a, b, strict=True)
    return with_leaves(template, iter([t.ir.select(condition.ir, *pair) for pair in pairs]))


def choose(t: Tracer, position: SSAValue, options: Sequence[Value], what: str) -> Value:
    """`options[position]`."""
    template = common_template(t, options, what)
    chosen = _coerce_if(t, lambda: t.ir.compare("eq", position, 0), options[0], template)
    for i, option in enumerate(options[1:], 1):
        here = t.ir.compare("eq", position, i)
        pairs = zip(_coerce_if(t, lambda here=here: here, option, template), chosen, strict=True)
        chosen = [t.ir.select(here, new, old) for new, old in pairs]
    return with_leaves(template, iter(chosen))


def by_member(t: Tracer, member: Member, answer: Callable[[Any], Value], what: str) -> Value:
    """`answer(member)`, from its answers for all that the member may be."""
    position = member.items[0]
    assert isinstance(position, Scalar)
    return choose(t, position.ir, [answer(each) for each in members_of(member.cls)], what)


def member_value(t: Tracer, member: Member) -> Value:
    """`member.value`."""
    what = f"the value of a `{member.cls.__name__}`"
    return by_member(t, member, lambda each: from_python(each.value), what)


def is_member(value: Value) -> bool:
    return isinstance(value, Constant | Member) and issubclass(value.python_type, enum.Enum)


def _number_in(member: Any) -> Constant:
    """It need not be the member's `value`."""
    if isinstance(member, np.generic):
        return Constant(np.array(member)[()])  # pyright: ignore[reportUnknownArgumentType]
    return Constant(int.__int__(member) if isinstance(member, int) else float.__float__(member))


def as_number(t: Tracer, value: Value) -> Value:
    """The number that a member of an enum of numbers is; any other value unchanged."""
    if not (is_member(value) and issubclass(value.python_type, int | float | np.number)):
        return value
    if isinstance(value, Member):
        return by_member(t, value, _number_in, f"the value of a `{value.cls.__name__}`")
    assert isinstance(value, Constant)
    return _number_in(value.value)


def as_numpy_operand(t: Tracer, value: Value) -> Value:
    """To NumPy only an exact `int` or `float` is weak, so an enum's member has 64 bits."""
    number = as_number(t, value)
    if number is not value and (type := number_type(number)) in (INT, FLOAT):
        return convert(t, number, type.strong)
    return number
