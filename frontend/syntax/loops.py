"""Loops. A variable has one type in all iterations, so a body is traced until its types settle."""

import ast
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass

from xdsl.dialects.builtin import i64
from xdsl.ir import Attribute, Block, SSAValue

from ...core.types.value_types import INT
from ...dialects.ops.control import (
    BlockOp,
    BreakOp,
    ContinueOp,
    ForOp,
    LeaveOp,
    LoopOp,
    UndefinedOp,
    UnreachableOp,
)
from ..evaluate.comparisons import compare
from ..evaluate.joins import Merge, branch, escapable, finish_join, merge_variable
from ..evaluate.operators import LT, truth
from ..evaluate.unification import generalised, ir_types
from ..numeric.conversions import materialise
from ..objects.iteration import Items, check_unrolling, items_of
from ..source.syntax_tree import assigned_names, read_names, walk_scope
from ..tracer import Join, Loop, Tracer
from ..values import INVALID, Binding, Constant, Range, Scalar, Unusable, Value, known_int
from .conditions import decide


@dataclass(frozen=True)
class Plan:
    """What a loop does to variables. A set of live ones that is None holds them all."""

    node: ast.AST
    assigned: Set[str]
    at_head: Set[str] | None = None
    after: Set[str] | None = None
    otherwise: Sequence[ast.stmt] = ()

    @classmethod
    def of(cls, t: Tracer, node: ast.For | ast.While) -> "Plan":
        head = node.target if isinstance(node, ast.For) else node.test
        live = t.definition.liveness
        return cls(
            node,
            assigned_names([head, *node.body]),
            live.at_head[node],
            live.after[node],
            node.orelse,
        )


@dataclass
class _Body:
    block: Block
    carried: Merge
    continues: Join


def _settle(
    t: Tracer,
    plan: Plan,
    leading: Sequence[Attribute],
    breaks: Join,
    trace: Callable[[Block], None],
) -> _Body:
    """Traces a loop's body, again and again until no carried variable changes its type."""
    program, entry, live = t.program, t.variables, plan.at_head
    names = [n for n in sorted(plan.assigned) if n in entry and (live is None or n in live)]
    seen = sorted(read_names([plan.node]) | t.definition.captured | set(names))
    key = (
        plan.node,
        t.owner.key,
        *(value.key for value in t.outer.values()),
        *(entry[name].value.key if name in entry else None for name in seen),
    )
    # Without the memory, each level of a nest of loops would double the work.
    guess = program.loop_types.get(key) or {
        name: Binding(generalised(entry[name].value), entry[name].node) for name in names
    }
    while True:
        marks = [(join, len(join.edges)) for join in t.joins]
        remarks, failures = len(t.remarks), program.failures
        carried = Merge({name: guess.get(name) for name in sorted(plan.assigned)})
        block = Block(arg_types=[*leading, *carried.types])
        continues = Join(t, None)
        t.joins.append(continues)
        t.loops.append(Loop(breaks, continues))
        try:
            with t.inside(block):
                carried.enter(t, block.args[len(leading) :])
                trace(block)
                continues.add(t)
        finally:
            t.joins.pop()
            t.loops.pop()
        found = {
            name: merge_variable(
                t,
                name,
                [entry[name], *(e.variables.get(name) for e in continues.edges), guess[name]],
            )
            for name in names
        }
        changed = [name for name in names if found[name].value.key != guess[name].value.key]
        if program.failures > failures:
            carried.changed |= dict.fromkeys(changed, Binding(INVALID, plan.node))
            return _Body(block, carried, continues)
        if not changed:
            program.loop_types[key] = guess
            return _Body(block, carried, continues)
        guess = found
        block.drop_all_references()
        del t.remarks[remarks:]
        for join, mark in marks:
            del join.edges[mark:]


def _breakable(t: Tracer, breaks: Join, run: Callable[[], None]) -> None:
    """Runs a loop and its `else`, in a block that `break` leaves."""
    if not breaks.edges:
        run()
        return
    block = Block()
    with t.inside(block):
        run()
        breaks.add(t)
    label = t.program.unique("loop")
    finish_join(
        t, breaks, lambda values: LeaveOp(label, values), lambda ts: BlockOp(label, block, ts)
    )


def while_loop(t: Tracer, node: ast.While) -> None:
    plan = Plan.of(t, node)
    breaks = Join(t, plan.after)
    ends = Join(t, t.definition.liveness.at_end[node]) if node.orelse else breaks

    def trace(_: Block) -> None:
        decide(t, node.test, lambda: None, lambda: ends.jump(t))
        t.run(node.body)

    t.joins += [breaks, ends]
    try:
        body = _settle(t, plan, (), breaks, trace)
    finally:
        del t.joins[-2:]
    body.carried.close(t, body.continues.edges, ContinueOp)

    def run() -> None:
        initial = body.carried.values(t, t.variables)
        finish_join(t, ends, BreakOp, lambda types: LoopOp(initial, body.block, types))
        t.run(node.orelse)

    if node.orelse:
        _breakable(t, breaks, run)
    else:
        run()


def for_each(
    t: Tracer, plan: Plan, iterable: Value, each: Callable[[Value], None], unroll_up_to: int = 0
) -> None:
    """Calls `each` for the items of `iterable`, in a loop or unrolled."""
    if isinstance(iterable, Range) and not iterable.static:
        bounds = [known_int(bound) for bound in iterable.items]
        known = None if None in bounds else range(*bounds)  # pyright: ignore
        if known is None or known[unroll_up_to:]:
            values = [materialise(t, bound) for bound in iterable.items]
            _counted_loop(t, plan, values, known is not None, each)
            return
    items = items_of(t, iterable)
    length = known_int(items.length)
    if items.unrolled is not None or (length is not None and length <= unroll_up_to):
        _unroll(t, plan, items, each)
    else:
        values = [t.ir.constant(0), materialise(t, items.length), t.ir.constant(1)]
        _counted_loop(t, plan, values, bool(length), lambda i: each(items.item(i)))


def _counted_loop(
    t: Tracer,
    plan: Plan,
    bounds: Sequence[SSAValue],
    runs_at_least_once: bool,
    each: Callable[[Value], None],
) -> None:
    breaks = Join(t, plan.after)
    t.joins.append(breaks)
    try:
        body = _settle(t, plan, [i64], breaks, lambda block: each(Scalar(INT, block.args[0])))
    finally:
        t.joins.pop()
    edges = body.continues.edges

    # A loop that certainly runs can give a variable its first value.
    late: dict[str, Binding | None] = {}
    for name in sorted(plan.assigned - t.variables.keys()):
        bindings = [edge.variables.get(name) for edge in edges]
        if any(bindings) and (plan.at_head is None or name in plan.at_head):
            late[name] = merge_variable(
                t, name, bindings if runs_at_least_once else [*bindings, None]
            )
    early = Merge({name: b for name, b in body.carried.changed.items() if name not in late})
    carried = Merge(early.changed | late)
    late_types = [type for binding in late.values() if binding for type in ir_types(binding.value)]
    for type in late_types:
        body.block.insert_arg(type, len(body.block.args))
    carried.close(t, edges, ContinueOp)
    if edges and not plan.otherwise and _breaks_fit(t, plan, carried, breaks):
        carried.close(t, breaks.edges, BreakOp)
        breaks.edges.clear()

    def run() -> None:
        initial = early.values(t, t.variables) + [t.ir.value(UndefinedOp(x)) for x in late_types]
        start, stop, step = bounds
        loop = t.ir.add(ForOp(start, stop, step, initial, body.block))
        if runs_at_least_once and not edges:
            t.end_path(UnreachableOp())
        carried.enter(t, loop.results)
        t.run(plan.otherwise)

    _breakable(t, breaks, run)


def _breaks_fit(t: Tracer, plan: Plan, carried: Merge, breaks: Join) -> bool:
    """Whether each `break` can hand over the carried variables in the types that they have."""
    for name, template in carried.changed.items():
        if template is None or isinstance(template.value, Unusable):
            if template is None and (plan.after is None or name in plan.after):
                return False
            continue
        bindings = [edge.variables.get(name) for edge in breaks.edges]
        if merge_variable(t, name, [template, *bindings]).value.key != template.value.key:
            return False
    return True


def _unroll(t: Tracer, plan: Plan, items: Items, each: Callable[[Value], None]) -> None:
    length = known_int(items.length)
    length = items.unrolled or 0 if length is None else length
    check_unrolling(t, length)
    jumps = {type(node) for node in walk_scope([plan.node])}

    def iteration(i: int, breaks: Join, continues: Join) -> None:
        t.step()
        t.loops.append(Loop(breaks, continues))
        try:
            exists = truth(t, compare(t, LT, Constant(i), items.length))
            branch(
                t, exists, lambda: each(items.item(Constant(i))), lambda: None, live=plan.at_head
            )
        finally:
            t.loops.pop()

    def run(breaks: Join) -> None:
        for i in range(length):
            if ast.Continue in jumps:
                escapable(t, "iteration", lambda end, i=i: iteration(i, breaks, end), plan.at_head)
            else:
                iteration(i, breaks, breaks)
        t.run(plan.otherwise)

    if ast.Break in jumps:
        escapable(t, "loop", run, plan.after)
    else:
        run(Join(t, None))
