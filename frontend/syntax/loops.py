"""`for` and `while` loops, which are emitted as loop ops or unrolled.

A loop-carried variable has one type in all iterations. That type is found as a fixed point: the
body is traced, the types at its end are unified with those at its start, and it is traced again
until none changes.
"""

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
from ..evaluate.joins import Merge, branch, finish_join, labelled_block, merge_variable
from ..evaluate.operators import LT, truth
from ..evaluate.unification import generalised, ir_types
from ..numeric.conversions import materialise
from ..objects.iteration import IndexedItems, check_unrolling, items_of
from ..source.syntax_tree import assigned_names, read_names, walk_scope
from ..tracer import Join, JumpTargets, Tracer
from ..values import INVALID, Binding, Constant, Range, Scalar, Unusable, Value, known_int
from .conditions import branch_on


@dataclass(frozen=True)
class LoopInfo:
    """The variables that a loop assigns, those that are live around it, and its `else` clause.

    A set of live variables that is None means all of them.
    """

    node: ast.AST
    assigned: Set[str]
    live_at_head: Set[str] | None = None
    live_after: Set[str] | None = None
    orelse: Sequence[ast.stmt] = ()

    @classmethod
    def of(cls, t: Tracer, node: ast.For | ast.While) -> "LoopInfo":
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
class _TracedBody:
    """A loop's body, its loop-carried variables, and the edges that start the next iteration."""

    block: Block
    carried: Merge
    continues: Join


def _trace_to_fixed_point(
    t: Tracer,
    info: LoopInfo,
    leading: Sequence[Attribute],
    breaks: Join,
    trace: Callable[[Block], None],
) -> _TracedBody:
    """Traces a loop's body repeatedly, until no loop-carried variable changes its type.

    `leading` has the types of the block arguments before the carried ones: the counter, if there is
    one. `trace` evaluates the body into the block that it is given.
    """
    program, entry, live = t.program, t.variables, info.live_at_head
    names = [n for n in sorted(info.assigned) if n in entry and (live is None or n in live)]
    seen = sorted(read_names([info.node]) | t.definition.captured | set(names))
    key = (
        info.node,
        t.owner.key,
        *(value.key for value in t.outer.values()),
        *(entry[name].value.key if name in entry else None for name in seen),
    )
    # Start from the last fixed point for these types, or each nesting level would double the work.
    guess = program.loop_types.get(key) or {
        name: Binding(generalised(entry[name].value), entry[name].node) for name in names
    }
    while True:
        marks = [(join, len(join.edges)) for join in t.joins]
        remarks, failures = len(t.remarks), program.failures
        carried = Merge({name: guess.get(name) for name in sorted(info.assigned)})
        block = Block(arg_types=[*leading, *carried.types])
        continues = Join(t, None)
        t.joins.append(continues)
        t.loops.append(JumpTargets(breaks, continues))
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
            carried.changed |= dict.fromkeys(changed, Binding(INVALID, info.node))
            return _TracedBody(block, carried, continues)
        if not changed:
            program.loop_types[key] = guess
            return _TracedBody(block, carried, continues)
        # Discard this trace, with its remarks and its edges to outer joins, and try the new types.
        guess = found
        block.drop_all_references()
        del t.remarks[remarks:]
        for join, mark in marks:
            del join.edges[mark:]


def _run_in_break_block(t: Tracer, breaks: Join, run: Callable[[], None]) -> None:
    """Calls `run`, which emits a loop and its `else`, inside a block that `breaks` can leave.

    If `breaks` has no edges, no block is needed.
    """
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
    """Emits a `while` statement as a `kernel.loop`."""
    info = LoopInfo.of(t, node)
    breaks = Join(t, info.live_after)
    ends = Join(t, t.definition.liveness.at_end[node]) if node.orelse else breaks

    def trace(_: Block) -> None:
        branch_on(t, node.test, lambda: None, lambda: ends.jump(t))
        t.run(node.body)

    t.joins += [breaks, ends]
    try:
        body = _trace_to_fixed_point(t, info, (), breaks, trace)
    finally:
        del t.joins[-2:]
    body.carried.close(t, body.continues.edges, ContinueOp)

    def run() -> None:
        initial = body.carried.values(t, t.variables)
        finish_join(t, ends, BreakOp, lambda types: LoopOp(initial, body.block, types))
        t.run(node.orelse)

    if node.orelse:
        _run_in_break_block(t, breaks, run)
    else:
        run()


def for_each(
    t: Tracer, info: LoopInfo, iterable: Value, each: Callable[[Value], None], unroll_up_to: int = 0
) -> None:
    """Calls `each` for the items of `iterable`, in a `kernel.for` or unrolled.

    The loop is unrolled if the iterable requires that, as a tuple does, or if its length is a
    constant of at most `unroll_up_to`.
    """
    if isinstance(iterable, Range) and not iterable.static:
        bounds = [known_int(bound) for bound in iterable.items]
        known = None if None in bounds else range(*bounds)  # pyright: ignore
        if known is None or known[unroll_up_to:]:
            values = [materialise(t, bound) for bound in iterable.items]
            _counted_loop(t, info, values, known is not None, each)
            return
    items = items_of(t, iterable)
    length = known_int(items.length)
    if items.unrolled is not None or (length is not None and length <= unroll_up_to):
        _unroll(t, info, items, each)
    else:
        values = [t.ir.constant(0), materialise(t, items.length), t.ir.constant(1)]
        _counted_loop(t, info, values, bool(length), lambda i: each(items.item(i)))


def _counted_loop(
    t: Tracer,
    info: LoopInfo,
    bounds: Sequence[SSAValue],
    runs_at_least_once: bool,
    each: Callable[[Value], None],
) -> None:
    """Emits a `kernel.for` over `bounds` (start, stop, step), and gives `each` its counter."""
    breaks = Join(t, info.live_after)
    t.joins.append(breaks)
    try:
        body = _trace_to_fixed_point(
            t, info, [i64], breaks, lambda block: each(Scalar(INT, block.args[0]))
        )
    finally:
        t.joins.pop()
    edges = body.continues.edges

    # A variable that the loop assigns first is defined afterwards only if the loop certainly runs.
    first_assigned: dict[str, Binding | None] = {}
    for name in sorted(info.assigned - t.variables.keys()):
        bindings = [edge.variables.get(name) for edge in edges]
        if any(bindings) and (info.live_at_head is None or name in info.live_at_head):
            first_assigned[name] = merge_variable(
                t, name, bindings if runs_at_least_once else [*bindings, None]
            )
    initialised = Merge(
        {name: b for name, b in body.carried.changed.items() if name not in first_assigned}
    )
    carried = Merge(initialised.changed | first_assigned)
    extra_types = [
        type for binding in first_assigned.values() if binding for type in ir_types(binding.value)
    ]
    for type in extra_types:
        body.block.insert_arg(type, len(body.block.args))
    carried.close(t, edges, ContinueOp)
    if edges and not info.orelse and _breaks_fit(t, info, carried, breaks):
        carried.close(t, breaks.edges, BreakOp)
        breaks.edges.clear()

    def run() -> None:
        initial = initialised.values(t, t.variables) + [
            t.ir.value(UndefinedOp(x)) for x in extra_types
        ]
        start, stop, step = bounds
        loop = t.ir.add(ForOp(start, stop, step, initial, body.block))
        if runs_at_least_once and not edges:
            t.end_path(UnreachableOp())
        carried.enter(t, loop.results)
        t.run(info.orelse)

    _run_in_break_block(t, breaks, run)


def _breaks_fit(t: Tracer, info: LoopInfo, carried: Merge, breaks: Join) -> bool:
    """Whether every `break` can pass on the live variables in their loop-carried types.

    If so, a `break` is a plain `kernel.break`, and the loop needs no block around it.
    """
    for name, template in carried.changed.items():
        if template is None or isinstance(template.value, Unusable):
            if template is None and (info.live_after is None or name in info.live_after):
                return False
            continue
        bindings = [edge.variables.get(name) for edge in breaks.edges]
        if merge_variable(t, name, [template, *bindings]).value.key != template.value.key:
            return False
    return True


def _unroll(t: Tracer, info: LoopInfo, items: IndexedItems, each: Callable[[Value], None]) -> None:
    """Evaluates the body once for each item.

    If only a bound on the length is known, each copy is guarded by a run-time test of the length.
    """
    length = known_int(items.length)
    length = items.unrolled or 0 if length is None else length
    check_unrolling(t, length)
    jumps = {type(node) for node in walk_scope([info.node])}

    def iteration(i: int, breaks: Join, continues: Join) -> None:
        t.step()
        t.loops.append(JumpTargets(breaks, continues))
        try:
            exists = truth(t, compare(t, LT, Constant(i), items.length))
            branch(
                t,
                exists,
                lambda: each(items.item(Constant(i))),
                lambda: None,
                live=info.live_at_head,
            )
        finally:
            t.loops.pop()

    def run(breaks: Join) -> None:
        for i in range(length):
            if ast.Continue in jumps:
                labelled_block(
                    t, "iteration", lambda end, i=i: iteration(i, breaks, end), info.live_at_head
                )
            else:
                iteration(i, breaks, breaks)
        t.run(info.orelse)

    if ast.Break in jumps:
        labelled_block(t, "loop", run, info.live_after)
    else:
        run(Join(t, None))
