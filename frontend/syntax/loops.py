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

from ...core import limits
from ...core.types.value_types import INT
from ...dialects.call_graph import ops_in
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
from ..needs import Need
from ..numeric.conversions import materialise
from ..objects.iteration import IndexedItems, check_unrolling, items_of, iterator_of
from ..program import Counter
from ..source.syntax_tree import assigned_names, read_names, stored_names, walk_scope
from ..tracer import Join, JumpTargets, Tracer
from ..values import (
    INVALID,
    Binding,
    Cell,
    Constant,
    Dict,
    GeneratorCall,
    Range,
    Scalar,
    SmallArray,
    Tuple,
    Unusable,
    Value,
    known_int,
)
from .conditions import branch_on
from .generators import run_generator, yielded_items

_MOST_UNROLLED_OPS = 4000
"""The most ops that a nest of loops may become, if it is unrolled only to index small arrays."""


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
        live, needs = t.definition.liveness, t.program.needs
        stored = stored_names(node.body)
        changed = {
            name
            for name, (value, _) in t.variables.items()
            if (Need.CARRIED, node, name) in needs
            or (name in stored and isinstance(value, SmallArray))
        }
        cells = {name for name, (value, _) in t.variables.items() if isinstance(value, Cell)}
        yields = t.lent and any(
            isinstance(x, ast.Yield | ast.YieldFrom) for x in walk_scope([node])
        )
        lent = t.lent if yields else frozenset[str]()
        assigned = (assigned_names([head, *node.body]) | changed | lent) - cells
        return cls(node, assigned, live.at_head[node] | lent, live.after[node] | lent, node.orelse)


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
        t.consumer,
        *names,
        *(value.key for value in t.outer.values()),
        *(entry[name].value.key if name in entry else None for name in seen),
    )
    # Start from the last fixed point for these types, or each nesting level would double the work.
    guess = program.loop_types.get(key) or {
        name: Binding(generalised(entry[name].value, keeps_infinity=True), entry[name].node)
        for name in names
    }
    while True:
        marks = [(join, len(join.edges)) for join in t.joins]
        remarks, failures, growth = len(t.remarks), program.failures, program.growth
        carried = Merge({name: guess.get(name) for name in sorted(info.assigned)})
        block = Block(arg_types=[*leading, *carried.types])
        continues = Join(t, None)
        t.joins.append(continues)
        t.loops.append(JumpTargets(breaks, continues))
        t.emitted_loops.append(info)
        try:
            with t.inside(block):
                carried.enter(t, block.args[len(leading) :])
                trace(block)
                continues.add(t)
        finally:
            t.joins.pop()
            t.loops.pop()
            t.emitted_loops.pop()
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
            broken = [name for name in names if isinstance(guess[name].value, Unusable)]
            if any(isinstance(entry[name].value, Tuple | Dict) for name in broken):
                program.needs.ask(Need.UNROLLED, info.node)  # its length changes in the loop
            carried.changed |= dict.fromkeys(changed, Binding(INVALID, info.node))
            return _TracedBody(block, carried, continues)
        if not changed:
            program.loop_types[key] = guess
            return _TracedBody(block, carried, continues)
        # Discard this trace, with its remarks and its edges to outer joins, and try the new types.
        guess, program.growth = found, growth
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
        body.carried.note_flows(t, body.block.args)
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
    needs, unroll_up_to = t.program.needs, max(unroll_up_to, t.unrolls_up_to)
    if needs.get(Need.UNROLLED, info.node):
        unroll_up_to = limits.UNROLL

    def is_unrolled(trips: int | None) -> bool:
        if trips is None:
            return False
        return trips <= unroll_up_to or bool(needs.get(Need.UNROLLED_FOR_SPEED, info.node, trips))

    with t.holding(iterable := iterator_of(t, iterable)):
        if isinstance(iterable, Range) and not iterable.static:
            bounds = [known_int(bound) for bound in iterable.items]
            known = None if None in bounds else range(*bounds)  # pyright: ignore
            trips = None if known is None else len(known[: limits.UNROLL + 1])
            if not is_unrolled(trips):
                values = [materialise(t, bound) for bound in iterable.items]
                return _counted_loop(t, info, values, trips, each)
        if isinstance(iterable, GeneratorCall) and not t.unrolls_up_to:
            return _generator_loop(t, info, iterable, each)
        items = items_of(
            t,
            Tuple(tuple(yielded_items(t, iterable)))
            if isinstance(iterable, GeneratorCall)
            else iterable,
        )
        length = known_int(items.length)
        if items.unrolled is not None or is_unrolled(length):
            return _unroll(t, info, items, each)
        values = [t.ir.constant(0), materialise(t, items.length), t.ir.constant(1)]
        return _counted_loop(t, info, values, length, lambda i: each(items.item(i)))


def _generator_loop(
    t: Tracer, info: LoopInfo, call: GeneratorCall, each: Callable[[Value], None]
) -> None:
    def run(breaks: Join) -> None:
        t.emitted_loops.append(info)
        try:
            run_generator(t, call, info.assigned, info.live_at_head, each, breaks)
        finally:
            t.emitted_loops.pop()
        t.run(info.orelse)

    labelled_block(t, "loop", run, info.live_after)


def _weigh_unrolling(t: Tracer, node: ast.AST, body: Block, trips: int, growth: int) -> None:
    """Withdraws this attempt's request to unroll a loop for speed, if the code would be too long.

    `growth` is the program's from before the body was traced.
    """
    program, key = t.program, (Need.UNROLLED_FOR_SPEED, node, trips)
    if key not in program.needs and program.needs.latest(*key):
        size = len(ops_in(body)) + program.growth - growth
        if trips * size > _MOST_UNROLLED_OPS:
            program.needs.revise(key, False)
        else:
            program.growth += (trips - 1) * size


def _counted_loop(
    t: Tracer,
    info: LoopInfo,
    bounds: Sequence[SSAValue],
    trips: int | None,
    each: Callable[[Value], None],
) -> None:
    """Emits a `kernel.for` over `bounds` (start, stop, step), and gives `each` its counter."""

    def trace(block: Block) -> None:
        t.program.counters[block.args[0]] = Counter(info.node, bounds, trips)
        each(Scalar(INT, block.args[0]))

    breaks, growth = Join(t, info.live_after), t.program.growth
    t.joins.append(breaks)
    try:
        body = _trace_to_fixed_point(t, info, [i64], breaks, trace)
    finally:
        t.joins.pop()
    _weigh_unrolling(t, info.node, body.block, trips or 0, growth)
    edges, runs_at_least_once = body.continues.edges, bool(trips)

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
        carried.passed.append(initial)
        carried.note_flows(t, body.block.args[1:])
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
