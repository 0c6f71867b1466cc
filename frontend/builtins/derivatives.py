"""`fp.grad`, `fp.custom_vjp` and `fp.stop_gradient`, each of which becomes one op."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

from xdsl.dialects.builtin import f64
from xdsl.ir import Attribute, Block, SSAValue

from ...core.messages.diagnostics import count
from ...core.python_syntax import parse_literal
from ...core.types.value_types import FLOAT, ScalarType
from ...dialects.builder import Builder
from ...dialects.ops.control import BlockOp, YieldOp
from ...dialects.ops.derivatives import CustomVjpOp, GradientOp, StopGradientOp
from ...language import derivatives
from ..arrays.lazy import present_values, small
from ..evaluate.calls import call
from ..evaluate.closures import seal
from ..evaluate.folding import known
from ..evaluate.functions import call_as_written
from ..evaluate.unification import coerce, generalised
from ..library.derivatives import RULES
from ..needs import Need
from ..numeric.conversions import materialise
from ..objects.attributes import copy_of_record
from ..registry import WITH_RULES, builtin
from ..tiles.elementwise import mapped
from ..tracer import Tracer
from ..values import (
    ArrayValue,
    Constant,
    Function,
    Group,
    Partial,
    Record,
    Scalar,
    SmallArray,
    TileValue,
    Tuple,
    Value,
    copied,
    is_array,
    is_none,
    leaves,
    number_type,
    with_leaves,
)

_FIRST = Constant(0)


def _is_inexact(leaf: Value) -> bool:
    return isinstance(leaf, Scalar) and leaf.type.kind in "fc"


def _floats(value: Value) -> list[SSAValue]:
    return [leaf.ir for leaf in leaves(value) if _is_inexact(leaf)]


def _with_floats(value: Value, floats: Sequence[SSAValue]) -> Value:
    """Returns a copy of `value` with other run-time floats."""
    rest = iter(floats)
    fresh = [next(rest) if _is_inexact(leaf) else leaf.ir for leaf in leaves(value)]
    return copied(with_leaves(value, iter(fresh)))


def _numbers(t: Tracer, value: Value) -> Value:
    """Returns `value` with its records and arrays loaded."""
    return present_values(t, copy_of_record(t, value) if isinstance(value, Record) else value)


def _stopped(t: Tracer, value: Value) -> Value:
    floats = _floats(value)
    return _with_floats(value, t.ir.add(StopGradientOp(floats)).results) if floats else value


@builtin(derivatives.stop_gradient)
def _stop_gradient(t: Tracer, x: Value) -> Value:
    stopped = _stopped(t, _numbers(t, x))
    if not any(isinstance(leaf, TileValue) for leaf in leaves(stopped)):
        return stopped
    stop = functools.partial(_stopped, t)
    fresh = [mapped(t, stop, [x]) if isinstance(x, TileValue) else x for x in leaves(stopped)]
    return with_leaves(stopped, (leaf.ir for leaf in fresh))


@builtin(derivatives.grad)
def _grad(t: Tracer, f: Value, argnums: Value = _FIRST) -> Value:
    text = Constant(repr(known(t, argnums, "`argnums`")))
    return Partial((Constant(derivatives.gradient_of), seal(t, f), text))


@builtin(derivatives.custom_vjp)
def _custom_vjp(t: Tracer, f: Value, rule: Value) -> Value:
    return Partial((Constant(derivatives.call_with_rule), seal(t, f), seal(t, rule)))


@builtin(derivatives.gradient_of)
def _gradient_of(
    t: Tracer, f: Value, argnums: Value, /, *arguments: Value, **keywords: Value
) -> Value:
    t.program.needs.ask(Need.DERIVATIVES)
    given: Any = None
    with suppress(ValueError, SyntaxError):
        given = parse_literal(known(t, argnums, "`argnums`"))
    is_several = isinstance(cast(object, given), tuple | list)
    positions: list[Any] = list(given) if is_several else [given]
    is_valid = all(isinstance(at, int) and 0 <= at < len(arguments) for at in positions)
    if not (positions and is_valid and len({*positions}) == len(positions)):
        message = f"`argnums` is {given!r}, and the call has {count(len(arguments), 'argument')}"
        t.fail("E0302", message, "give different positions, of arguments that have no keyword")
    inputs = Tuple(tuple(_variable(t, arguments[int(at)]) for at in positions))
    floats = _floats(inputs)
    body = Block(arg_types=[value.type for value in floats])
    with t.inside(body):
        own = _with_floats(inputs, body.args)
        assert isinstance(own, Tuple)
        chosen = dict(zip(positions, map(t.settle, own.items), strict=True))
        result = call(t, f, [chosen.get(at, x) for at, x in enumerate(arguments)], keywords)
        type = number_type(result)
        if not (type and (type.kind == "f" or isinstance(result, Constant))):
            message = (
                f"`fp.grad` takes a function that returns a float, and this gives a `{result}`"
            )
            t.fail("E0303", message, "return one of its numbers, or a weighted sum of them")
        t.ir.add(YieldOp([materialise(t, result, type if type.kind == "f" else FLOAT)]))
    _finish(t, body, [f64])
    results = iter(t.ir.add(GradientOp(floats, body)).results)
    found = [
        next(results) if _is_inexact(leaf) else t.ir.constant(0, leaf.ir.type)
        for leaf in leaves(inputs)
    ]
    gradients = copied(with_leaves(inputs, iter(found)))
    assert isinstance(gradients, Tuple)
    return gradients if is_several else gradients.items[0]


def _finish(t: Tracer, body: Block, types: Sequence[Attribute]) -> None:
    """Ends the body of an op in a `kernel.yield`, even if its function always raises."""
    if not isinstance(body.last_op, YieldOp):
        raising, ir = (
            Block([body.detach_op(op) for op in list(body.ops)]),
            Builder(body, t.ir.location),
        )
        ir.add(YieldOp(ir.add(BlockOp("raises", raising, types)).results))


def _variable(t: Tracer, argument: Value) -> Value:
    """Returns an argument of a gradient, with all its numbers as run-time values."""
    value = copied(_numbers(t, argument))
    template = generalised(value)
    if not _floats(template) or any(isinstance(x, ArrayValue) for x in leaves(template)):
        help = "give it floats or small arrays of them, or tuples or structs of those"
        t.fail("E0303", f"there is no gradient with respect to a `{argument}`", help)
    return with_leaves(template, iter(coerce(t, value, template)))


@builtin(derivatives.call_with_rule)
def _call_with_rule(
    t: Tracer, f: Value, rule: Value, /, *arguments: Value, **keywords: Value
) -> Value:
    if keywords:
        t.fail("E0302", "a function of `fp.custom_vjp` takes no keywords", "pass them by position")
    loaded = [_argument(t, argument) for argument in arguments]
    return _with_rule(t, functools.partial(call, t, f), rule, loaded, keywords)


def _argument(t: Tracer, argument: Value) -> Value:
    """Loads a row or a record. A whole array stays in memory, where the rule cannot cover it."""
    is_whole = isinstance(argument, ArrayValue) and argument.ir not in t.program.views
    is_memory = any(isinstance(leaf, ArrayValue) for leaf in leaves(argument))
    is_loaded = isinstance(argument, ArrayValue | Record) and not is_whole
    return _numbers(t, argument) if is_loaded or not is_memory else argument


def _with_rule(
    t: Tracer,
    function: Callable[[Sequence[Value], Mapping[str, Value]], Value],
    rule: Value,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
) -> Value:
    result = _numbers(t, function([t.settle(_stopped(t, x)) for x in arguments], keywords))
    if any(isinstance(leaf, TileValue) for x in (*arguments, result) for leaf in leaves(x)):
        help = "apply the function to each element, with `fp.tile.map`"
        t.fail("E0412", "a function of `fp.custom_vjp` cannot take or give a tile", help)
    template = generalised(result)
    result = with_leaves(template, iter(coerce(t, result, template)))
    if not (computed := _floats(result)):
        return result
    body = Block(arg_types=[value.type for value in computed])
    with t.inside(body):
        given = [*map(copied, arguments), copied(result), _with_floats(result, body.args)]
        found = call(t, rule, [t.settle(each) for each in given], keywords)
        whole = arguments[0] if len(arguments) == 1 else Tuple(tuple(arguments))
        t.ir.add(YieldOp(list(_adjoints(t, whole, found))))
    inputs = _floats(Tuple(tuple(arguments)))
    _finish(t, body, [value.type for value in inputs])
    op = t.ir.add(CustomVjpOp(inputs, computed, body))
    return _with_floats(result, op.results)


def _adjoints(t: Tracer, value: Value, adjoint: Value) -> Iterator[SSAValue]:
    """Yields the part of a rule's result for each run-time float of `value`."""
    adjoint = t.settle(adjoint)
    if is_none(adjoint):
        for leaf in filter(_is_inexact, leaves(value)):
            assert isinstance(leaf.type, ScalarType)
            yield materialise(t, Constant(0.0), leaf.type)
        return
    if isinstance(value, ArrayValue):
        message = f"a rule cannot give the adjoint of a whole `{value}` in memory"
        t.fail("E0303", message, "pass its elements, a row or `np.array(a)`, or return None for it")
    if isinstance(value, SmallArray) and is_array(adjoint):
        adjoint = small(t, adjoint)
    if isinstance(value, Scalar) and number_type(adjoint):
        yield from [materialise(t, adjoint, value.type)] if _is_inexact(value) else ()
    elif (
        isinstance(value, Group)
        and isinstance(adjoint, Group)
        and len(value.items) == len(adjoint.items)
        and getattr(value, "shape", None) == getattr(adjoint, "shape", None)
    ):
        for pair in zip(value.items, adjoint.items, strict=True):
            yield from _adjoints(t, *pair)
    elif _floats(value):
        message = f"the rule of `fp.custom_vjp` gives a `{adjoint}` for a `{value}`"
        t.fail("E0303", message, "return one adjoint for each argument, with its shape, or None")


def _call_library_function(
    t: Tracer, callee: Function, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> Value:
    """Calls a function of the library whose code would give a wrong derivative at some points."""
    arity, rule = RULES[callee.function]
    rule_value: Value = Function(rule, None)
    if options := arguments[arity:]:
        rule_value = Partial((rule_value, Tuple(tuple(options))), ("options",))

    def function(given: Sequence[Value], named: Mapping[str, Value]) -> Value:
        return call_as_written(t, callee, [*given, *options], named)

    return _with_rule(t, function, rule_value, arguments[:arity], keywords)


WITH_RULES.update(dict.fromkeys(RULES, _call_library_function))
