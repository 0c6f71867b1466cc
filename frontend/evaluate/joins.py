"""Merges the paths that meet at a join.

Each live variable that differs between the paths is unified to one type. Every path passes its
value as operands of its terminator, and the results of the enclosing op become the variable's new
SSA values.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import NoReturn

from xdsl.ir import Attribute, Block, Operation, SSAValue

from ...dialects.builder import name_value
from ...dialects.ops.control import BlockOp, IfOp, LeaveOp, UnreachableOp, YieldOp
from ..needs import Need
from ..tracer import RESULT, Edge, Join, Tracer
from ..values import INVALID, NONE, Binding, Constant, Scalar, Unusable, Value, leaves, with_leaves
from .unification import MismatchError, coerce, ir_types, unify


@dataclass
class Merge:
    """The variables that differ between the paths of a join.

    `changed` maps each to its unified template, or to None if it is dead after the join.
    """

    changed: dict[str, Binding | None]
    passed: list[list[SSAValue]] = field(default_factory=list[list[SSAValue]])
    """What `values` has returned for each path so far."""

    @property
    def types(self) -> list[Attribute]:
        """The IR types of the SSA values that each path passes."""
        return [type for b in self.changed.values() if b for type in ir_types(b.value)]

    def values(self, t: Tracer, variables: Mapping[str, Binding]) -> list[SSAValue]:
        """Returns the SSA values that a path with these variables passes, in the merged types."""
        values: list[SSAValue] = []
        for name, template in self.changed.items():
            if template and not isinstance(template.value, Unusable):
                with t.at(variables[name].node):
                    values += coerce(t, variables[name].value, template.value)
        self.passed.append(values)
        return values

    def close(
        self, t: Tracer, edges: Iterable[Edge], terminator: Callable[[list[SSAValue]], Operation]
    ) -> None:
        """Ends each edge's block with a `terminator` that passes the edge's values."""
        for edge in edges:
            with t.inside(edge.block), t.at(edge.node):
                values = self.values(t, edge.variables)
                t.ir.add(terminator(values))

    def note_flows(self, t: Tracer, values: Sequence[SSAValue]) -> None:
        """Records what the paths so far pass to `values`, or else what the templates hold."""
        own = (leaf.ir for each in self.changed.values() if each for leaf in leaves(each.value))
        t.program.flows.update(zip(values, zip(*self.passed or [own], strict=True), strict=False))

    def enter(self, t: Tracer, values: Sequence[SSAValue]) -> Value:
        """Binds the merged variables to the SSA `values`, and returns the paths' result."""
        self.note_flows(t, values)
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
    """Unifies one variable's bindings, one for each path, with None where it is unassigned.

    If that fails, the result holds an `Unusable`, which is an error only if the variable is read.
    """
    present = [binding for binding in bindings if binding]
    for binding in present:
        if isinstance(binding.value, Unusable):
            return binding
    node = present[0].node
    if len(present) < len(bindings):
        label = t.label(node, "assigned here, but not on every path")
        help = "give it a value before the branch or loop"
        message = f"`{name}` may be unassigned"
        return Binding(Unusable("E0202", message, help, (label,), name), node)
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


def report_unusable(t: Tracer, fault: Unusable) -> NoReturn:
    """Reports the error of reading an unusable variable."""
    if fault is INVALID:
        t.abandon()
    if fault.variable:
        t.program.needs.ask(Need.MAYBE_UNBOUND, fault.variable)
    t.fail(fault.code, fault.message, fault.help, labels=fault.labels, label="used here")


def _merge_edges(t: Tracer, join: Join) -> Merge:
    """Unifies each live variable that some path has changed since the join was created."""

    def differs(name: str) -> bool:
        before = join.before.get(name)
        return any(edge.variables.get(name) is not before for edge in join.edges)

    changed: dict[str, Binding | None] = {}
    names = join.before.keys() | {name for edge in join.edges for name in edge.variables}
    for name in sorted(filter(differs, names)):
        bindings = [edge.variables.get(name) for edge in join.edges]
        matters = join.live is None or name in join.live or name.startswith(".")
        changed[name] = merge_variable(t, name, bindings) if matters and any(bindings) else None
    return Merge(changed)


def finish_join(
    t: Tracer,
    join: Join,
    terminator: Callable[[list[SSAValue]], Operation],
    build: Callable[[list[Attribute]], Operation],
) -> Value:
    """Terminates the join's paths, emits the op that contains them, and returns their result.

    `build` makes that op from its result types. Evaluation continues after it, with the merged
    variables.
    """
    merge = _merge_edges(t, join)
    merge.close(t, join.edges, terminator)
    op = t.ir.add(build(merge.types))
    if not join.edges:
        t.end_path(UnreachableOp())
    result = merge.enter(t, op.results)
    if isinstance(result, Unusable):
        report_unusable(t, result)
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
    """Evaluates both alternatives into a `kernel.if`, and returns their merged result.

    For a compile-time condition, only the side that is taken is evaluated. `live` is as for `Join`,
    and `nodes` are where errors about each side's result point.
    """
    if isinstance(condition, Constant):
        return (then() if condition.value else otherwise()) or NONE
    join = Join(t, live)
    blocks = Block(), Block()
    for block, alternative, node in zip(blocks, (then, otherwise), nodes, strict=True):
        with t.inside(block):
            join.add(t, alternative(), node)
    return finish_join(t, join, YieldOp, lambda types: IfOp(condition.ir, *blocks, types))


def labelled_block(
    t: Tracer, label: str, body: Callable[[Join], Value | None], live: Set[str] | None = None
) -> Value:
    """Evaluates `body` into a `kernel.block`, and returns the merged result of its paths.

    `body` receives the join at the block's end, to which it may jump from any depth.
    """
    join = Join(t, live)
    block = Block()
    t.joins.append(join)
    try:
        with t.inside(block):
            join.add(t, body(join))
    finally:
        t.joins.pop()
    if len(join.edges) == 1 and join.edges[0].block is block and block.first_op is None:
        t.variables = dict(join.edges[0].variables)  # nothing was emitted, so no op is needed
        result = t.variables.pop(RESULT, None)
        return result.value if result else NONE
    name = t.program.unique(label)
    return finish_join(
        t, join, lambda values: LeaveOp(name, values), lambda types: BlockOp(name, block, types)
    )
