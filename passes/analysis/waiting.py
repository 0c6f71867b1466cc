"""Finds the loops in which a thread may be waiting for another thread."""

from xdsl.ir import Operation
from xdsl.traits import RecursiveMemoryEffect

from ...core.targets.memory_model import Update
from ...dialects.builder import constant_value
from ...dialects.call_graph import CallGraph, ops_in
from ...dialects.effects import effects_of
from ...dialects.ops.atomics import AtomicCmpxchgOp, AtomicOp, AtomicRmwOp
from ...dialects.ops.control import ContinueOp, ExitOp, ForOp, LoopOp
from ...dialects.ops.failure import AbandonOp, UnwindOp
from ...dialects.ops.functions import CallOp
from ...dialects.ops.threads import SpinOp
from ...dialects.ops.tracing import TraceOp
from ...dialects.traits import Atomic, Cooperates, LeavesRegion, MayRaise, OrdersMemory, Reads

WAITING_EFFECTS = frozenset(
    {Reads, Atomic, OrdersMemory, Cooperates, MayRaise, LeavesRegion, RecursiveMemoryEffect}
)
"""The effects of a loop's ops that do not count as progress, since no other thread can see them."""


def _observes(op: Operation) -> bool:
    """Returns whether `op` is an atomic access whose result is used."""
    return isinstance(op, AtomicOp) and any(result.first_use for result in op.results)


def waiting_loops(graph: CallGraph) -> list[ForOp | LoopOp]:
    """Returns the loops that use the result of an atomic, and that could exit because of it."""
    observers = graph.reaching(_observes)
    found: list[ForOp | LoopOp] = []
    for function in graph.ops:
        for loop in graph.ops[function] if function in observers else ():
            if not isinstance(loop, ForOp | LoopOp) or "retry" in loop.properties:
                continue
            body = ops_in(loop.body.block)
            observes = any(
                _observes(op) or (isinstance(op, CallOp) and graph.callee(op) in observers)
                for op in body
            )
            if observes and (isinstance(loop, LoopOp) or any(leaves(op, loop) for op in body)):
                found.append(loop)
    return found


def leaves(op: Operation, loop: Operation) -> bool:
    """Returns whether `op`, which is inside `loop`, exits that loop."""
    if isinstance(op, AbandonOp | UnwindOp):  # a poll or a failed check, which no loop waits for
        return False
    if not isinstance(op, ExitOp):  # any other terminator that runs leaves the function
        return op.next_op is None and LeavesRegion in effects_of(op)
    target = op.target()
    return target is not None and not isinstance(op, ContinueOp) and target.is_ancestor(loop)


def repeats(loop: ForOp | LoopOp) -> list[ExitOp]:
    """Returns the terminators that start another iteration of `loop`."""
    body = ops_in(loop.body.block)
    return [op for op in body if isinstance(op, ContinueOp) and op.target() is loop]


def may_be_a_poll(op: Operation) -> bool:
    """Returns whether `op` is an update that changes nothing when repeated, such as adding 0."""
    if not isinstance(op, AtomicRmwOp):
        return False
    has_zero_as_identity = op.kind in (Update.ADD, Update.SUB, Update.OR, Update.XOR)
    return op.kind is Update.EXCHANGE or (has_zero_as_identity and constant_value(op.value) == 0)


def is_idle(loop: Operation) -> bool:
    """Returns whether a loop only waits: it carries no values, and no attempt changes memory."""
    if not isinstance(loop, LoopOp) or loop.initial:
        return False
    body = ops_in(loop.body.block)
    return any(isinstance(op, SpinOp) for op in body) and all(map(_only_waits, body))


def _only_waits(op: Operation) -> bool:
    """Returns whether `op` changes nothing in an iteration after which the loop keeps waiting."""
    if effects_of(op) <= WAITING_EFFECTS or isinstance(op, TraceOp):  # a trace is instrumentation
        return True
    # These declare a write, but a compare-exchange that fails only reads.
    return isinstance(op, AtomicCmpxchgOp) or may_be_a_poll(op)
