"""Where paths meet: gives each variable one type, and passes its value along every path."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from xdsl.ir import Attribute, Block, Operation, SSAValue

from ...dialects.builder import name_value
from ...dialects.ops.control import BlockOp, IfOp, LeaveOp, UnreachableOp, YieldOp
from ..tracer import Binding, PathEnded, Tracer
from ..values import INVALID, NONE, Constant, Scalar, Unusable, Value, leaves, with_leaves
from .unification import MismatchError, coerce, ir_types, unify

RESULT = ".result"
"""The name under which paths carry the value of an expression. No variable can have it."""


class Edge(NamedTuple):
    """One path into a join: its last block, which has no terminator yet, and its variables."""

    block: Block
    variables: Mapping[str, Binding]
    node: ast.AST


@dataclass
class Merge:
    """The variables that differ between paths, each as a template, or None if it is dead."""

    changed: dict[str, Binding | None]

    @property
    def types(self) -> list[Attribute]:
        return [type for b in self.changed.values() if b for type in ir_types(b.value)]

    def values(self, t: Tracer, variables: Mapping[str, Binding]) -> list[SSAValue]:
        """What one path hands over."""
        values: list[SSAValue] = []
        for name, template in self.changed.items():
            if template and not isinstance(template.value, Unusable):
                with t.at(variables[name].node):
                    values += coerce(t, variables[name].value, template.value)
        return values

    def close(
        self, t: Tracer, edges: Iterable[Edge], terminator: Callable[[list[SSAValue]], Operation]
    ) -> None:
        """Ends each path."""
        for edge in edges:
            with t.inside(edge.block), t.at(edge.node):
                values = self.values(t, edge.variables)
                t.ir.add(terminator(values))

    def enter(self, t: Tracer, values: Iterable[SSAValue]) -> Value:
        """Goes on with the merged variables, and returns the paths' result."""
        fresh = iter(values)
        for name, template in self.changed.items():
            if template is None:
                t.variables.pop(name, None)
                continue
            value = with_leaves(template.value, fresh)
            t.variables[name] = Binding(value, template.node)
            for leaf in leaves(value) if name != RESULT else ():
                name_value(leaf.ir, name)
        result = t.variables.pop(RESULT, None)
        return result.value if result else NONE


def merge_variable(t: Tracer, name: str, bindings: Sequence[Binding | None]) -> Binding:
    """The template for one variable. A fault in it is reported only if the variable is read."""
    present = [binding for binding in bindings if binding]
    for binding in present:
        if isinstance(binding.value, Unusable):
            return binding
    node = present[0].node
    if len(present) < len(bindings):
        label = t.label(node, "assigned here, but not on every path")
        help = "give it a value before the branch or loop"
        return Binding(Unusable("E0202", f"`{name}` may be unassigned", help, (label,)), node)
    try:
        template = unify([binding.value for binding in present])
    except MismatchError as error:
        a, b = present[error.first], present[error.second]
        subject = "the result" if name.startswith(".") else f"`{name}`"
        message = f"{subject} is `{a.value}` on one path and `{b.value}` on another"
        if str(a.value) == str(b.value):
            message = f"{subject} is a different `{a.value}` on each of two paths"
        labels = tuple(t.label(side.node, f"`{side.value}` here") for side in (a, b))
        return Binding(Unusable("E0204", message, error.help, labels), node)
    return Binding(template, next((b.node for b in present if b.value.key == template.key), node))


def report(t: Tracer, fault: Unusable) -> NoReturn:
    """Reports the reading of an unusable variable."""
    if fault is INVALID:
        t.abandon()
    t.fail(fault.code, fault.message, fault.help, labels=fault.labels, label="used here")


class Join:
    """Collects the paths that reach one point. Only `live` variables matter there; None is all."""

    def __init__(self, t: Tracer, live: Set[str] | None) -> None:
        self.before = dict(t.variables)
        self.live = live
        self.edges: list[Edge] = []

    def add(self, t: Tracer, result: Value | None = None, node: ast.AST | None = None) -> None:
        """Sends the current path here."""
        variables = dict(t.variables) if self.live is None or self.live else {}
        if result is not None:
            variables[RESULT] = Binding(result, node or t.node)
        self.edges.append(Edge(t.ir.block, variables, t.node))

    def jump(self, t: Tracer, result: Value | None = None) -> NoReturn:
        self.add(t, result)
        raise PathEnded

    def merge(self, t: Tracer) -> Merge:
        changed: dict[str, Binding | None] = {}
        names = self.before.keys() | {name for edge in self.edges for name in edge.variables}
        for name in sorted(name for name in names if self._differs(name)):
            bindings = [edge.variables.get(name) for edge in self.edges]
            matters = self.live is None or name in self.live or name.startswith(".")
            changed[name] = merge_variable(t, name, bindings) if matters and any(bindings) else None
        return Merge(changed)

    def _differs(self, name: str) -> bool:
        before = self.before.get(name)
        return any(edge.variables.get(name) is not before for edge in self.edges)

    def finish(
        self,
        t: Tracer,
        terminator: Callable[[list[SSAValue]], Operation],
        build: Callable[[list[Attribute]], Operation],
    ) -> Value:
        """Ends the paths, adds the op that holds them, and goes on after it."""
        merge = self.merge(t)
        merge.close(t, self.edges, terminator)
        op = t.ir.add(build(merge.types))
        if not self.edges:
            t.end_path(UnreachableOp())
        result = merge.enter(t, op.results)
        if isinstance(result, Unusable):
            report(t, result)
        return result


def branch(
    t: Tracer,
    condition: Constant | Scalar,
    then: Callable[[], Value | None],
    otherwise: Callable[[], Value | None],
    *,
    live: Set[str] | None = None,
    nodes: tuple[ast.AST | None, ast.AST | None] = (None, None),
) -> Value:
    """Evaluates one of two alternatives. A compile-time condition compiles only its live side."""
    if isinstance(condition, Constant):
        return (then() if condition.value else otherwise()) or NONE
    join = Join(t, live)
    blocks = Block(), Block()
    for block, alternative, node in zip(blocks, (then, otherwise), nodes, strict=True):
        with t.inside(block):
            join.add(t, alternative(), node)
    return join.finish(t, YieldOp, lambda types: IfOp(condition.ir, *blocks, types))


def escapable(
    t: Tracer, label: str, body: Callable[[Join], Value | None], live: Set[str] | None = None
) -> Value:
    """Evaluates `body`, from anywhere in which a path may jump to its end."""
    join = Join(t, live)
    block = Block()
    t.joins.append(join)
    try:
        with t.inside(block):
            join.add(t, body(join))
    finally:
        t.joins.pop()
    if len(join.edges) == 1 and join.edges[0].block is block and block.first_op is None:
        t.variables = dict(join.edges[0].variables)  # it all happened at compile time
        result = t.variables.pop(RESULT, None)
        return result.value if result else NONE
    name = t.program.unique(label)
    return join.finish(
        t, lambda values: LeaveOp(name, values), lambda types: BlockOp(name, block, types)
    )
