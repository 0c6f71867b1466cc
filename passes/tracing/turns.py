"""Adds the turns: the points at which the race checker may switch threads.

There is one before every atomic access, so that the atomics of different threads can interleave in
any order. Plain accesses and fences need none, since their order cannot show without a race, and
the checker finds a race whichever access came first. Loops have turns so that no thread starves.
"""

from contextlib import suppress
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.ir import Operation

from ...core.abi.tracing import Kind
from ...core.errors import CompileError
from ...dialects.builder import Builder
from ...dialects.call_graph import CallGraph, ops_in
from ...dialects.effects import effects_of
from ...dialects.ops.atomics import AtomicOp, OrderedOp
from ...dialects.ops.control import ForOp, LoopOp
from ...dialects.ops.functions import FuncOp
from ...dialects.ops.messages import RaiseOp
from ...dialects.ops.threads import SpinOp
from ...dialects.traits import Calls, Cooperates, Loops, Reads
from ..analysis.waiting import leaves, repeats, waiting_loops
from ..inline import Inline
from .emitting import emit_event, is_turn, take_turns
from .loop_state import inputs_of
from .progress import LoopInstrumenter, functions_with_effects, note_inputs

_AT_ATOMICS, _IN_LOOPS = 1, 64
"""The initial number of visits between a turn's yields. It grows as the turn is visited more."""
_MOST_INLINED_OPS = 20_000
"""The most ops that inlining for turns may copy. More would take minutes to compile."""


def _needs_turns(op: Operation) -> bool:
    """Returns whether `op` is an atomic or a fence, or a loop that carries no values.

    Such a loop can only be waiting, even if it polls with a plain load.
    """
    return isinstance(op, OrderedOp) or (isinstance(op, LoopOp) and not op.initial)


@dataclass(frozen=True)
class _InlineForTurns(Inline):
    def _is_required(self, op: Operation) -> bool:
        return _needs_turns(op) or super()._is_required(op)


def inline_for_turns(ctx: Context, graph: CallGraph) -> None:
    """Inlines the helpers that need turns, since only the kernel itself can be suspended."""
    wanted = graph.reaching(_needs_turns) - {graph.entry, *graph.cycles()}
    sizes: dict[FuncOp, int] = {}
    copied = 0
    for function in graph.callees_first():
        callees = (graph.callee(call) for call in graph.calls[function])
        inlined = sum(sizes[callee] for callee in callees if callee in wanted)
        sizes[function] = len(graph.ops[function]) + inlined
        copied += 0 if function in wanted else inlined
    if 0 < copied <= _MOST_INLINED_OPS:
        # Inlining fails if calls nest too deeply. The remaining calls are treated like recursion.
        with suppress(CompileError):
            _InlineForTurns().apply(ctx, graph.module)


def add_turns(graph: CallGraph, *, at_atomics: bool) -> None:
    """Inserts a turn before each atomic, and in each loop that may wait or run for ever.

    A function other than the kernel cannot be suspended, so it runs other threads on its own stack.
    """
    waits, with_effects = set(waiting_loops(graph)), functions_with_effects(graph)
    ops = graph.ops[graph.entry]
    in_waits = {op for loop in waits for op in ops_in(loop.body.block)}
    # These analyses look at the loops' ops, so they run before any op is inserted.
    hoisted = {op: loop for loop in waits if (op := _leading_atomic(loop))}
    loops = [
        op
        for op in ops
        if isinstance(op, ForOp | LoopOp) and (op in waits or _may_starve_others(op))
    ]
    watched, inputs = inputs_of(graph, loops, with_effects)
    instrumenters = [
        LoopInstrumenter(graph, loop, with_effects, watched, waits=loop in waits) for loop in loops
    ]
    note_inputs(graph, inputs, with_effects)

    for op in ops:
        if isinstance(op, AtomicOp) and at_atomics:
            anchor = hoisted.get(op, op)
            ir = Builder.before(anchor)
            ir.location = op.location
            take_turns(ir, _AT_ATOMICS, in_wait=anchor in in_waits)
    for loop, instrumenter in zip(loops, instrumenters, strict=True):
        for repeat in repeats(loop):
            spin = repeat.prev_op if isinstance(repeat.prev_op, SpinOp) else None
            ir = Builder.before(spin or repeat)
            ir.location = loop.location
            instrumenter.end_try(ir, repeat)
            if spin:
                instrumenter.note_repeat(ir, repeat)
            elif loop in waits:  # a pass created this loop after `mark-spins`
                instrumenter.note_repeat(ir, repeat)
                emit_event(ir, Kind.WAIT)
                ir.add(SpinOp())
            else:  # sampling the loop's state is enough, and keeps a computing loop fast
                with ir.when(is_turn(ir, _IN_LOOPS, in_wait=loop in in_waits)):
                    instrumenter.note_repeat(ir, repeat)
                    ir.add(SpinOp())
    for op in (op for function in graph.ops if not function.entry for op in graph.ops[function]):
        if isinstance(op, AtomicOp):
            ir = Builder.before(op)
            with ir.when(is_turn(ir, _AT_ATOMICS)):
                emit_event(ir, Kind.RUN_OTHERS)


def _leading_atomic(loop: ForOp | LoopOp) -> Operation | None:
    """Returns a waiting loop's first atomic, if the previous iteration's yield can be its turn."""
    for op in ops_in(loop.body.block):
        if isinstance(op, AtomicOp):
            return op
        if not effects_of(op).isdisjoint((Loops, Calls, Cooperates)):
            break
    return None


def _may_starve_others(loop: ForOp | LoopOp) -> bool:
    """Returns whether a loop that reads no atomic could be endless, or poll with a plain load."""
    if isinstance(loop, LoopOp):
        return not loop.retry
    body = ops_in(loop.body.block)
    ends_early = any(not isinstance(op, RaiseOp) and leaves(op, loop) for op in body)
    return ends_early and any(effects_of(op) == frozenset({Reads}) for op in body)
