"""Picks one of several values by a run-time number."""

import enum
from collections.abc import Sequence

from xdsl.ir import SSAValue

from .tracer import Tracer
from .unification import MismatchError, coerce, unify
from .values import Constant, Member, Scalar, Value, from_python, members_of, with_leaves


def common_template(t: Tracer, options: Sequence[Value], what: str) -> Value:
    try:
        return unify(options)
    except MismatchError as error:
        a, b = options[error.first], options[error.second]
        t.fail("E0204", f"{what} may be `{a}` or `{b}`", error.help, about=[a, b])


def either(t: Tracer, condition: Constant | Scalar, then: Value, otherwise: Value) -> Value:
    """`then if condition else otherwise`, for values that are already computed."""
    if isinstance(condition, Constant):
        return then if condition.value else otherwise
    template = common_template(t, [then, otherwise], "the result")
    pairs = zip(coerce(t, then, template), coerce(t, otherwise, template), strict=True)
    return with_leaves(template, iter([t.ir.select(condition.ir, a, b) for a, b in pairs]))


def choose(t: Tracer, position: SSAValue, options: Sequence[Value], what: str) -> Value:
    """`options[position]`."""
    template = common_template(t, options, what)
    chosen = coerce(t, options[0], template)
    for i, option in enumerate(options[1:], 1):
        here = t.ir.compare("eq", position, i)
        pairs = zip(coerce(t, option, template), chosen, strict=True)
        chosen = [t.ir.select(here, new, old) for new, old in pairs]
    return with_leaves(template, iter(chosen))


def member_value(t: Tracer, member: Member) -> Value:
    """`member.value`."""
    position = member.items[0]
    assert isinstance(position, Scalar)
    values = [from_python(each.value) for each in members_of(member.cls)]
    return choose(t, position.ir, values, f"the value of a `{member.cls.__name__}`")


def as_number(t: Tracer, value: Value) -> Value:
    """The number that a member of an `IntEnum` or an `IntFlag` is; any other value unchanged."""
    cls = value.python_type if isinstance(value, Constant | Member) else object
    if not (issubclass(cls, enum.Enum) and issubclass(cls, int | float)):
        return value
    return member_value(t, value) if isinstance(value, Member) else Constant(value.value.value)  # pyright: ignore
