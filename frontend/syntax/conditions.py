"""Tests whose value is needed only as true or false, so that their parts may have any types."""

import ast
from collections.abc import Callable, Sequence, Set
from typing import NoReturn

from ...core.types.value_types import BOOL
from ...dialects.attributes import ir_type
from ..evaluate.joins import branch, escapable
from ..evaluate.operators import negate, truth
from ..tracer import Abandoned, Join, PathEnded, Tracer
from ..values import Constant, Scalar, Value

Alternative = Callable[[], Value | None]


def condition(t: Tracer, node: ast.expr) -> Constant | Scalar:
    """`bool(node)`. After an error in it, both outcomes are still explored."""
    with t.at(node):
        try:
            if isinstance(node, ast.BoolOp):
                return _chain(t, node.values, isinstance(node.op, ast.Or))
            if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
                return negate(t, condition(t, node.operand))
            return truth(t, t.evaluate(node))
        except Abandoned:
            return Scalar(BOOL, t.ir.constant(0, ir_type(BOOL)))


def _chain(t: Tracer, nodes: Sequence[ast.expr], stop_at: bool) -> Constant | Scalar:
    # From the left, so that a long chain does not nest.
    result = condition(t, nodes[0])
    for node in nodes[1:]:
        sides: list[Alternative] = [lambda n=node: condition(t, n), lambda: Constant(stop_at)]
        result = truth(t, branch(t, result, *(sides[::-1] if stop_at else sides)))
    return result


def decide(
    t: Tracer,
    test: ast.expr,
    then: Alternative,
    otherwise: Alternative,
    *,
    live: Set[str] | None = None,
    nodes: tuple[ast.AST | None, ast.AST | None] = (None, None),
) -> Value:
    """Evaluates `then` or `otherwise`, as `test` decides."""
    if not _assigns_conditionally(test):
        return branch(t, condition(t, test), then, otherwise, live=live, nodes=nodes)

    # In `if a and (x := f()):` the body may read `x`, so paths must not meet inside the test.
    def true_side(end: Join, false: Join) -> NoReturn:
        escapable(t, "true", lambda true: _jump(t, test, true, false))
        end.jump(t, then())

    def whole(end: Join) -> Value | None:
        escapable(t, "false", lambda false: true_side(end, false))
        return otherwise()

    return escapable(t, "if", whole, live)


def _assigns_conditionally(test: ast.expr) -> bool:
    while isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        test = test.operand
    return isinstance(test, ast.BoolOp) and any(
        isinstance(node, ast.NamedExpr) for node in ast.walk(test)
    )


def _jump(t: Tracer, test: ast.expr, true: Join, false: Join) -> NoReturn:
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        _jump(t, test.operand, false, true)
    if not isinstance(test, ast.BoolOp):
        branch(t, condition(t, test), lambda: true.jump(t), lambda: false.jump(t))
        raise PathEnded
    for node in test.values[:-1]:
        if isinstance(test.op, ast.And):
            escapable(t, "and", lambda onward, node=node: _jump(t, node, onward, false))
        else:
            escapable(t, "or", lambda onward, node=node: _jump(t, node, true, onward))
    _jump(t, test.values[-1], true, false)
