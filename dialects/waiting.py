"""Finds the loops in which a thread may be waiting for another."""

from xdsl.ir import Operation

from .atomics import AtomicOp
from .call_graph import CallGraph, ops_in
from .control import BreakOp, ContinueOp, ExitOp, ForOp, LeaveOp, LoopOp
from .functions import CallOp, ReturnOp
from .messages import RaiseOp


def _observes(op: Operation) -> bool:
    return isinstance(op, AtomicOp) and any(result.first_use for result in op.results)


def waiting_loops(graph: CallGraph) -> list[ForOp | LoopOp]:
    """The loops that read an atomic, and that what they read could end."""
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
            if observes and (isinstance(loop, LoopOp) or any(_leaves(op, loop) for op in body)):
                found.append(loop)
    return found


def _leaves(op: Operation, loop: Operation) -> bool:
    if isinstance(op, BreakOp | LeaveOp):
        target = op.target()
        return target is not None and target.is_ancestor(loop)
    return isinstance(op, ReturnOp | RaiseOp)


def repeats(loop: ForOp | LoopOp) -> list[ExitOp]:
    """The terminators that start another iteration of `loop`."""
    body = ops_in(loop.body.block)
    return [op for op in body if isinstance(op, ContinueOp) and op.target() is loop]
