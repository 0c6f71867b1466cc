"""Calls a user's builtin: a function that `fencepost.dialects.emits` has tied to an op."""

import inspect
import typing
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from xdsl.dialects.builtin import BoolAttr, FloatAttr, IntegerAttr, f64, i64
from xdsl.ir import Attribute, SSAValue

from ...core.abi.call_signature import KNOWN_AT_COMPILE_TIME
from ...core.host.reads import Expectation, Step
from ...core.types.value_types import INT, PYTHON_TYPES, ScalarType, scalar_of_dtype
from ...dialects.attributes import ir_type, text_attribute
from ...dialects.builtin_ops import DEFINED, EMITS
from ..numeric.conversions import type_of_number
from ..numeric.promotion import promote
from ..tracer import Tracer
from ..values import NONE, ArrayValue, Constant, Function, Scalar, Tuple, Value, known_int
from .arguments import bind, default_of
from .unification import coerce, placeholder


def is_user_builtin(callee: Function) -> bool:
    return EMITS in vars(callee.function)


def call_user_builtin(
    t: Tracer, callee: Function, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> Value:
    """Emits the builtin's op, as the function's annotations direct.

    An argument annotated `fp.Const` becomes an attribute, and any other becomes an operand.
    Arguments that share a `TypeVar` are promoted to one type. The return annotation gives the
    result types.
    """
    function, host = callee.function, t.program.host
    name, op = function.__name__, getattr(function, EMITS)
    DEFINED.setdefault(op.name, op)  # a class from a pickle gets its name only after it is made
    host.expect(host.follow(callee.read, Step.ATTRIBUTE, EMITS, name, op), Expectation.IDENTITY, op)
    try:
        hints = typing.get_type_hints(function, include_extras=True)
    except NameError as error:
        _fail(t, f"in the annotations of `{name}`, {error}")
    described = host.follow(callee.read, Step.HINTS, None, name, repr(hints))
    host.expect(described, Expectation.VALUE, repr(hints))

    signature = inspect.signature(function)
    given = bind(t, name, signature, arguments, keywords)
    values: list[tuple[str, Value]] = []
    for key, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            _fail(t, f"`{name}` has `**{key}`, which a builtin cannot")
        elif parameter.kind is parameter.VAR_POSITIONAL:
            values += [(key, value) for value in given.get(key, ())]
        else:
            values.append((key, given[key] if key in given else default_of(t, callee, key)))

    variables: dict[Any, ScalarType] = {}
    for key, value in values:
        if isinstance(hint := hints.get(key), typing.TypeVar):
            type = type_of_number(t, value, f"`{key}`")
            variables[hint] = promote(variables.get(hint, type), type)
    operands: list[SSAValue] = []
    attributes: dict[str, Attribute] = {}
    for key, value in values:
        if KNOWN_AT_COMPILE_TIME in typing.get_args(hints.get(key))[1:]:
            attributes[key] = _attribute(t, value, f"`{key}` of `{name}`")
        else:
            operands += _operand(t, value, _number_type(hints.get(key), variables), key)

    result = hints["return"]
    is_tuple = typing.get_origin(result) is tuple
    wanted = typing.get_args(result) if is_tuple else () if result is NONE.python_type else [result]
    types = [
        _number_type(hint, variables) or _fail(t, f"`{name}` cannot give a result of type `{hint}`")
        for hint in wanted
    ]
    made = op.create(
        operands=operands, result_types=[ir_type(type) for type in types], attributes=attributes
    )
    results = [Scalar(*pair) for pair in zip(types, t.ir.add(made).results, strict=True)]
    return Tuple(tuple(results)) if is_tuple else results[0] if results else NONE


def _fail(t: Tracer, message: str) -> NoReturn:
    help = "annotate a builtin with number types, `TypeVar`s that an argument has, and `fp.Const`"
    t.fail("E0301", message, help)


def _number_type(hint: Any, variables: Mapping[Any, ScalarType]) -> ScalarType | None:
    """Returns the number type that an annotation names, if any. `variables` binds `TypeVar`s."""
    if isinstance(hint, typing.TypeVar):
        return variables.get(hint)
    if isinstance(hint, type) and issubclass(hint, np.generic):
        try:
            return scalar_of_dtype(np.dtype(hint))  # pyright: ignore
        except TypeError:  # an abstract type, such as `np.integer`
            return None
    return PYTHON_TYPES.get(hint) if isinstance(hint, type) else None


def _operand(t: Tracer, value: Value, to: ScalarType | None, key: str) -> list[SSAValue]:
    if isinstance(value, ArrayValue) and to is None:
        return [value.ir]
    own = type_of_number(t, value, f"`{key}`")
    return coerce(t, value, placeholder(to or own))


def _attribute(t: Tracer, value: Value, what: str) -> Attribute:
    """Converts a compile-time number or string to an IR attribute."""
    found = value.value if isinstance(value, Constant) else None
    if isinstance(found, bool | np.bool_):
        return BoolAttr.from_bool(bool(found))  # pyright: ignore[reportUnknownArgumentType]
    if (number := known_int(value)) is not None and INT.bounds[0] <= number <= INT.bounds[1]:
        return IntegerAttr(number, i64)
    if isinstance(found, float | np.floating):
        return FloatAttr(float(found), f64)  # pyright: ignore[reportUnknownArgumentType]
    if isinstance(found, str):
        return text_attribute(found)
    t.fail(
        "E0205",
        f"{what} must be a number or a string that is known at compile time",
        "pass a constant, or a kernel parameter that is annotated `fp.Const`",
        about=[value],
    )
