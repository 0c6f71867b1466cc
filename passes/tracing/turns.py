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
from ...dialects.ops.atomics import AtomicOp
from ...dialects.ops.control import ForOp, LoopOp
from ...dialects.ops.functions import FuncOp
from ...dialects.ops.messages import RaiseOp
from ...dialects.ops.threads import SpinOp
from ...dialects.traits import Calls, Cooperates, Loops, Reads
from ..analysis.waiting import leaves, repeats, waiting_loops
from ..inline import Inline
from .emitting import is_turn, note, take_turns
from .progress import LoopWatch, functions_with_effects

_AT_ATOMICS, _IN_LOOPS = 1, 64
"""A turn yields once in so many visits at first, and less often once it is hot."""
_MOST_INLINED_OPS = 20_000
"""Beyond this, a check would spend minutes compiling."""


def _needs_turns(op: Operation) -> bool:
    """A loop that has no state can only be waiting, even if it does so on a plain load."""
    return isinstance(op, AtomicOp) or (isinstance(op, LoopOp) and not op.initial)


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
        # The calls may nest too deeply. Those that then stay are treated as recursion is.
        with suppress(CompileError):
            _InlineForTurns().apply(ctx, graph.module)


def add_turns(graph: CallGraph) -> None:
    waits, with_effects = set(waiting_loops(graph)), functions_with_effects(graph)
    ops = graph.ops[graph.entry]
    in_waits = {op for loop in waits for op in ops_in(loop.body.block)}
    # Both are found before anything is added, since they go by what the loops hold.
    hoisted = {op: loop for loop in waits if (op := _leading_atomic(loop))}
    loops = [op for op in ops if isinstance(op, ForOp | LoopOp) and (op in waits or _may_hog(op))]
    watches = [LoopWatch(graph, loop, with_effects, waits=loop in waits) for loop in loops]

    for op in ops:
        if isinstance(op, AtomicOp):
            anchor = hoisted.get(op, op)
            ir = Builder.before(anchor)
            ir.location = op.location
            take_turns(ir, _AT_ATOMICS, in_wait=anchor in in_waits)
    for loop, watch in zip(loops, watches, strict=True):
        for repeat in repeats(loop):
            spin = repeat.prev_op if isinstance(repeat.prev_op, SpinOp) else None
            ir = Builder.before(spin or repeat)
            ir.location = loop.location
            if spin:
                watch.note_repeat(ir, repeat)
            elif loop in waits:  # a pass made it after `mark-spins`
                watch.note_repeat(ir, repeat)
                note(ir, Kind.WAIT)
                ir.add(SpinOp())
            else:  # a sample of its states is enough, which keeps a loop that computes fast
                with ir.when(is_turn(ir, _IN_LOOPS, in_wait=loop in in_waits)):
                    watch.note_repeat(ir, repeat)
                    ir.add(SpinOp())
    for op in (op for function in graph.ops if not function.entry for op in graph.ops[function]):
        if isinstance(op, AtomicOp):
            ir = Builder.before(op)
            with ir.when(is_turn(ir, _AT_ATOMICS)):
                note(ir, Kind.RUN_OTHERS)


def _leading_atomic(loop: ForOp | LoopOp) -> Operation | None:
    """The first atomic of a wait, if the yield at the end of each try also serves as its turn."""
    for op in ops_in(loop.body.block):
        if isinstance(op, AtomicOp):
            return op
        if not effects_of(op).isdisjoint((Loops, Calls, Cooperates)):
            break
    return None


def _may_hog(loop: ForOp | LoopOp) -> bool:
    """Whether it could run for ever, or be waiting on a plain load, though it reads no atomic."""
    if isinstance(loop, LoopOp):
        return not loop.retry
    body = ops_in(loop.body.block)
    ends_early = any(not isinstance(op, RaiseOp) and leaves(op, loop) for op in body)
    return ends_early and any(effects_of(op) == frozenset({Reads}) for op in body)
