"""Conditions: expressions of which only the truth is needed.

The operands of `and` and `or` in a condition may have any types, since their values are never
unified.
"""

import ast
import functools
from collections.abc import Callable, Sequence, Set
from typing import NoReturn

from ...core.types.value_types import BOOL
from ...dialects.attributes import ir_type
from ..evaluate.joins import branch, labelled_block
from ..evaluate.operators import negate, truth
from ..evaluate.unions import without_option
from ..tracer import Abandoned, Join, PathEnded, Tracer
from ..values import Constant, Scalar, Union, Value, is_none

Alternative = Callable[[], Value | None]


def condition(t: Tracer, node: ast.expr) -> Constant | Scalar:
    """Returns `bool(node)`.

    After an error in `node`, it returns a run-time bool, so that both branches are still checked
    for errors.
    """
    with t.at(node):
        try:
            if isinstance(node, ast.BoolOp):
                return _and_or_chain(t, node.values, isinstance(node.op, ast.Or))
            if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
                return negate(t, condition(t, node.operand))
            return truth(t, t.evaluate(node))
        except Abandoned:
            return Scalar(BOOL, t.ir.constant(0, ir_type(BOOL)))


def _and_or_chain(t: Tracer, nodes: Sequence[ast.expr], stop_at: bool) -> Constant | Scalar:
    """Evaluates a chain of `or` if `stop_at` is true, and a chain of `and` otherwise."""
    # Associating to the left keeps a long chain from nesting its branches.
    result = condition(t, nodes[0])
    for node in nodes[1:]:
        sides: list[Alternative] = [lambda n=node: condition(t, n), lambda: Constant(stop_at)]
        result = truth(t, branch(t, result, *(sides[::-1] if stop_at else sides)))
    return result


def branch_on(
    t: Tracer,
    test: ast.expr,
    then: Alternative,
    otherwise: Alternative,
    *,
    live: Set[str] | None = None,
    nodes: tuple[ast.AST | None, ast.AST | None] = (None, None),
) -> Value:
    """Like `branch`, for a condition that is still a syntax node."""
    if isinstance(test, ast.Compare) and (name := _tested_for_none(test)):
        sides = [then, otherwise]
        other = int(isinstance(test.ops[0], ast.Is))
        sides[other] = functools.partial(_without_none, t, name, sides[other])
        then, otherwise = sides
    if not _assigns_conditionally(test):
        return branch(t, condition(t, test), then, otherwise, live=live, nodes=nodes)

    # In `if a and (x := f()):` the body may read `x`, so paths must not join inside the test.
    def true_side(end: Join, false: Join) -> NoReturn:
        labelled_block(t, "true", lambda true: _jump_on(t, test, true, false))
        end.jump(t, then())

    def whole(end: Join) -> Value | None:
        labelled_block(t, "false", lambda false: true_side(end, false))
        return otherwise()

    return labelled_block(t, "if", whole, live)


def _tested_for_none(test: ast.Compare) -> str | None:
    """Returns the variable in `name is None` or `name is not None`."""
    match test:
        case ast.Compare(ast.Name(name), [ast.Is() | ast.IsNot()], [ast.Constant(None)]):
            return name
        case _:
            return None


def _without_none(t: Tracer, name: str, alternative: Alternative) -> Value | None:
    """Evaluates the side of a branch on which a variable is known not to be None."""
    if (binding := t.variables.get(name)) and isinstance(union := binding.value, Union):
        for position in [i for i, option in enumerate(union.options) if is_none(option)]:
            t.variables[name] = binding._replace(value=without_option(t, union, position))
    return alternative()


def _assigns_conditionally(test: ast.expr) -> bool:
    """Whether `test` is an `and` or an `or` that contains a `:=`, which may thus be skipped."""
    while isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        test = test.operand
    return isinstance(test, ast.BoolOp) and any(
        isinstance(node, ast.NamedExpr) for node in ast.walk(test)
    )


def _jump_on(t: Tracer, test: ast.expr, true: Join, false: Join) -> NoReturn:
    """Evaluates `test` as short-circuit jumps, each of which ends at the join `true` or `false`."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        _jump_on(t, test.operand, false, true)
    if not isinstance(test, ast.BoolOp):
        branch(t, condition(t, test), lambda: true.jump(t), lambda: false.jump(t))
        raise PathEnded
    for node in test.values[:-1]:
        if isinstance(test.op, ast.And):
            labelled_block(t, "and", lambda onward, node=node: _jump_on(t, node, onward, false))
        else:
            labelled_block(t, "or", lambda onward, node=node: _jump_on(t, node, true, onward))
    _jump_on(t, test.values[-1], true, false)
