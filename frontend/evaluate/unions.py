"""Operations on a `Union`: each is evaluated once for each option, in a branch on the position."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Concatenate

from xdsl.dialects import arith

from ...core.types.value_types import BOOL, INT
from ..numeric.conversions import materialise
from ..tracer import Abandoned, Tracer
from ..values import NONE, Scalar, Union, Value, is_none
from .joins import branch


def has_union(*values: Value) -> bool:
    return any(isinstance(value, Union) for value in values)


def is_option(t: Tracer, union: Union, position: int) -> Scalar:
    return Scalar(BOOL, t.ir.compare("eq", materialise(t, union.items[0]), position))


def without_option(t: Tracer, union: Union, position: int) -> Value:
    """Returns what is left of a union where it is known not to be one of its options."""
    rest = [option for i, option in enumerate(union.options) if i != position]
    if len(rest) == 1:
        return rest[0]
    ir, old = t.ir, materialise(t, union.items[0])
    shift = ir.resize(ir.compare("sgt", old, position), old.type)
    return replace(union, items=(Scalar(INT, ir.apply(arith.SubiOp, old, shift)), *rest))


def for_each_option(
    t: Tracer,
    values: Sequence[Value],
    operation: Callable[Concatenate[Value, ...], Value | None],
    error: type[Exception] = TypeError,
) -> Value:
    """Evaluates `operation(*values)`, with each option in place of the first union among them.

    If the operation does not apply to None, it raises `error` at run time for that option.
    """
    at, union = next((i, x) for i, x in enumerate(values) if isinstance(x, Union))
    program = t.program

    def with_option(option: Value) -> Value:
        errors, failures = len(program.errors), program.failures
        known = set(program.specialisations)
        try:
            first, *others = *values[:at], option, *values[at + 1 :]
            return t.settle(operation(first, *others) or NONE)
        except Abandoned:
            if not is_none(option):
                raise
        del program.errors[errors:]
        program.failures = failures
        for key in program.specialisations.keys() - known:  # their errors have been dropped
            del program.specialisations[key]
        t.throw(error, "this value is None", "test it with `is None` first")

    def from_position(i: int) -> Value:
        if i == len(union.options) - 1:
            return with_option(union.options[i])
        sides = lambda: with_option(union.options[i]), lambda: from_position(i + 1)
        return branch(t, is_option(t, union, i), *sides)

    return from_position(0)
