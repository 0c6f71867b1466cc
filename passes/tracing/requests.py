"""Inserts the requests by which the race checker lets an atomic come before newer writes.

In *stepped* code a thread first announces each request and yields, so that the host can try every
answer and every order of the threads.
"""

from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from ...core.abi.tracing import Kind, Traced
from ...core.errors import CompileError
from ...core.targets.atomic_support import CPU_ATOMICS
from ...core.targets.memory_model import Ordering
from ...dialects.builder import Builder
from ...dialects.call_graph import CallGraph, ops_in
from ...dialects.effects import effects_of, is_pure
from ...dialects.ops import atomics
from ...dialects.ops.control import ExitOp, IfOp, LoopOp
from ...dialects.ops.functions import CallOp
from ...dialects.ops.threads import SpinOp
from ...dialects.ops.tracing import TraceOp
from ...dialects.reporting import diagnose
from ...dialects.traits import Allocates, Calls, Cooperates, Loops, Writes
from ..analysis.waiting import WAITING_EFFECTS, repeats, waiting_loops
from ..atomics.operations import UpdateByLoop
from .emitting import differ, emit_event, low_bits
from .loop_state import carried

_REQUESTS: dict[type[Operation], Kind] = {
    atomics.AtomicLoadOp: Kind.BEFORE_LOAD,
    atomics.AtomicStoreOp: Kind.BEFORE_STORE,
    atomics.AtomicCmpxchgOp: Kind.BEFORE_COMPARE,
}
_ONLY_IN_MEMORY = (WAITING_EFFECTS - {Cooperates}) | {Writes, Allocates, Loops}


def can_see_older_writes(graph: CallGraph) -> bool:
    """Returns False if all atomics are read-modify-writes, since each follows the one before."""
    return any(type(op) in _REQUESTS for op in graph.all_ops())


def expand_impure_updates(graph: CallGraph) -> None:
    """Makes a compare-exchange loop of each update whose body might raise or yield.

    Memory may hold an older value during an atomic, so nothing may interrupt one.
    """
    for op in graph.all_ops():
        if isinstance(op, atomics.AtomicUpdateOp) and not all(
            is_pure(type(each)) or isinstance(each, ExitOp | IfOp) for each in ops_in(op.body.block)
        ):
            UpdateByLoop(CPU_ATOMICS).match_and_rewrite(op, PatternRewriter(op))


def _order_of(op: atomics.OrderedOp) -> Ordering:
    can_fail = isinstance(op, atomics.AtomicCmpxchgOp)
    return op.order.at_least(op.failure_order) if can_fail else op.order


def request_choice(
    ir: Builder, op: atomics.AtomicOp, address: SSAValue, *, is_stepped: bool
) -> None:
    """Inserts the request that has to come directly before `op`."""
    kind = _REQUESTS.get(type(op), Kind.BEFORE_UPDATE)
    event = Traced(kind, _order_of(op), op.scope, op.element.size)
    can_fail = isinstance(op, atomics.AtomicCmpxchgOp)
    words = address, low_bits(ir, op.expected) if can_fail else ir.constant(0)
    if is_stepped:
        ir.add(TraceOp(event, words))
        ir.add(SpinOp())
    ir.add(TraceOp(event, words))


def stop_for_seq_cst(before: Builder, after: Builder, op: atomics.OrderedOp) -> None:
    """In stepped code, lets the host place a seq_cst fence, or the one after a seq_cst access."""
    if _order_of(op) is Ordering.SEQ_CST:
        is_fence = isinstance(op, atomics.FenceOp)
        ir, kind = (before, Kind.BEFORE_FENCE) if is_fence else (after, Kind.AFTER_ACCESS)
        ir.add(TraceOp(Traced(kind, Ordering.SEQ_CST, op.scope), [ir.constant(0)] * 2))
        ir.add(SpinOp())


def mark_iterations(graph: CallGraph) -> None:
    """In stepped code, reports the iterations of waiting loops that leave the thread as it was.

    It refuses atomics in helpers that could not be inlined, since a thread cannot stop there.
    """
    for function, ops in graph.ops.items():
        for op in ops if not function.entry else ():
            if isinstance(op, atomics.OrderedOp):
                message = "an exhaustive check cannot stop at an atomic inside this helper"
                help = "write the recursion as a loop, or check with `seeds=`"
                raise CompileError([diagnose(graph, op, "E0407", message, help)])
    unknown = graph.reaching(lambda op: not effects_of(op) <= _ONLY_IN_MEMORY | {Calls})

    def is_known(op: Operation) -> bool:
        if isinstance(op, CallOp):
            return graph.callee(op) not in unknown
        return isinstance(op, SpinOp) or effects_of(op) <= _ONLY_IN_MEMORY

    stateless = (op for op in graph.ops[graph.entry] if isinstance(op, LoopOp) and not op.initial)
    waiting = dict.fromkeys([*waiting_loops(graph), *stateless])
    loops = [loop for loop in waiting if all(map(is_known, ops_in(loop.body.block)))]
    for number, loop in enumerate(loops):
        if isinstance(loop, LoopOp) and (first := loop.body.block.first_op):
            used = [each for each in carried(loop) if each.first_use]
            emit_event(Builder.before(first), Kind.ITERATION, number, 0)
            for repeat in repeats(loop):
                ir = Builder.before(spin if isinstance(spin := repeat.prev_op, SpinOp) else repeat)
                following = dict[SSAValue, SSAValue](zip(carried(loop), repeat.values, strict=True))
                with ir.when(ir.invert(differ(ir, used, [following[each] for each in used]))):
                    emit_event(ir, Kind.ITERATION, number, 1)
