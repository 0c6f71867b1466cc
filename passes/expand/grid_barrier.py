"""`expand-grid-barrier`: builds the barrier of a whole grid from atomics and block barriers.

A vendor's grid barrier would wait for ever for a thread that has returned or raised. In this one, a
block whose threads have all returned counts as arrived, and waiting threads poll the failure flag.

The word of `kernel.grid_state` holds three counters. From its low bits up, they count the blocks
that have arrived, the blocks that have exited, and the times that the barrier has opened.
"""

from dataclasses import dataclass
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp, UnitAttr, i1, i32
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...core.targets.geometry import Axis, Coordinate
from ...core.targets.memory_model import Ordering, Scope, Update
from ...core.types.value_types import UINT32, ArrayType, Space
from ...dialects.attributes import array_type
from ...dialects.builder import Builder
from ...dialects.call_graph import CallGraph, ops_in
from ...dialects.module import fix_target, target_of
from ...dialects.ops.arrays import AllocOp, LoadOp, StoreOp
from ...dialects.ops.atomics import AtomicLoadOp, AtomicRmwOp, FenceOp
from ...dialects.ops.control import BlockOp, BreakOp, ContinueOp, IfOp, LeaveOp, LoopOp, YieldOp
from ...dialects.ops.failure import POLLED, AbandonOp, LaunchFailedOp
from ...dialects.ops.functions import FuncOp, ReturnOp
from ...dialects.ops.threads import (
    GRID_BARRIER_PART,
    BarrierOp,
    CoordinateOp,
    CountOp,
    GridBarrierOp,
    GridStateOp,
    SpinOp,
)
from .rewriting import unused_label, wrap_body

_COUNTER_BITS = 24
_ARRIVED, _EXITED, _OPENED = 1, 1 << _COUNTER_BITS, 1 << 2 * _COUNTER_BITS
"""What to add to the grid's word in order to increment each of its counters."""
_LIVE_THREADS, _CLAIMED_ROUND = 0, 1
"""The indices of a block's two counters in shared memory."""


@dataclass(frozen=True)
class ExpandGridBarrier(ModulePass):
    """Replaces each `kernel.barrier.grid` by block barriers, atomics and a spin loop.

    Every `kernel.return` of the kernel becomes a jump to code that tells the other blocks, once the
    last thread of a block has returned, not to wait for that block. The atomics are native ones.
    """

    name = "expand-grid-barrier"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        expand_grid_barrier(CallGraph(op))


def expand_grid_barrier(graph: CallGraph) -> bool:
    """Runs the pass, and returns whether it changed the module.

    It leaves a barrier in a helper, or on a target that cannot have one, for lowering to refuse.
    """
    kernel, target = graph.entry, target_of(graph.module)
    ops = graph.ops[kernel]
    if {GridBarrierOp, GridStateOp}.isdisjoint(map(type, ops)) or not target.has_grid_barrier:
        return False
    native = target.atomics.access_scopes & target.atomics.update_scopes
    scope = next(scope for scope in Scope.DEVICE.or_wider() if scope in native)
    barriers = [op for op in ops if isinstance(op, GridBarrierOp)]
    state = _existing_state(ops)
    if state is None and not barriers:
        return False
    state = state or _add_prologue_and_epilogue(kernel, ops, scope)
    returns = [op for op in ops_in(state.body.body.block) if isinstance(op, ReturnOp)]
    for op in returns:
        Builder.before(op).add(LeaveOp(state.body.label.data))
        Rewriter.erase_op(op)
    for op in barriers:
        _wait(Builder.before(op), state, scope)
        Rewriter.erase_op(op)
    fix_target(graph.module)
    return bool(barriers or returns)


class _State(NamedTuple):
    """What all the grid barriers of a kernel share."""

    counters: SSAValue
    """The block's shared array of `_LIVE_THREADS` and `_CLAIMED_ROUND`."""
    round: SSAValue
    """A local variable that counts the grid barriers that the thread has reached."""
    body: BlockOp
    """The block around the kernel's own code. The epilogue follows it."""


def _existing_state(ops: list[Operation]) -> _State | None:
    """Finds the state of an earlier run. Another pass may have added barriers or returns since."""
    parts = [op for op in ops if GRID_BARRIER_PART in op.attributes]
    arrays = {array_type(op.result).space: op.result for op in parts if isinstance(op, AllocOp)}
    body = next((op for op in parts if isinstance(op, BlockOp)), None)
    if body is None or arrays.keys() != {Space.SHARED, Space.LOCAL}:
        return None
    return _State(arrays[Space.SHARED], arrays[Space.LOCAL], body)


def _add_prologue_and_epilogue(kernel: FuncOp, ops: list[Operation], scope: Scope) -> _State:
    labels = {op.label.data for op in ops if isinstance(op, BlockOp)}
    body = wrap_body(kernel, unused_label("thread exit", labels))
    body.attributes[GRID_BARRIER_PART] = UnitAttr()

    ir = Builder.before(body)
    counters = _add_part(ir, AllocOp(ArrayType.dense(UINT32, (2,), Space.SHARED))).results[0]
    round = _add_part(ir, AllocOp(ArrayType.dense(UINT32, (), Space.LOCAL))).results[0]
    counters.name_hint, round.name_hint = "counters", "round"
    zero = ir.constant(0, i32)
    ir.add(StoreOp(round, [], zero))
    with ir.when(ir.compare("eq", _over_axes(ir, Coordinate.THREAD_IDX, arith.OrIOp), 0)):
        threads = ir.resize(_over_axes(ir, Coordinate.BLOCK_DIM, arith.MuliOp), i32)
        ir.add(StoreOp(counters, [ir.constant(_LIVE_THREADS)], threads))
        ir.add(StoreOp(counters, [ir.constant(_CLAIMED_ROUND)], zero))
    _add_part(ir, BarrierOp())

    ir = Builder.after(body)
    ir.add(FenceOp(Ordering.ACQ_REL, scope))
    index, minus_one = [ir.constant(_LIVE_THREADS)], ir.constant(-1, i32)
    live = ir.value(AtomicRmwOp(Update.ADD, counters, index, minus_one, Ordering.RELAXED, scope))
    with ir.when(ir.compare("eq", live, 1)):
        _count_block(ir, ir.value(GridStateOp()), _EXITED, scope)
    ir.add(ReturnOp())
    return _State(counters, round, body)


def _wait(ir: Builder, state: _State, scope: Scope) -> None:
    """Builds one barrier. The first thread of each block to claim the round waits for the grid."""
    ir.add(BarrierOp())  # the only one that counts towards the limit on barriers
    round = ir.apply(arith.AddiOp, ir.value(LoadOp(state.round, [])), ir.constant(1, i32))
    ir.add(StoreOp(state.round, [], round))
    index = [ir.constant(_CLAIMED_ROUND)]
    claim = AtomicRmwOp(Update.EXCHANGE, state.counters, index, round, Ordering.RELAXED, scope)
    is_leader = ir.compare("ne", ir.value(claim), round)
    with ir.inside(Block()) as leader:
        ir.add(YieldOp([_arrive_and_spin(ir, scope)]))
    with ir.inside(Block()) as others:
        ir.add(YieldOp([ir.constant(0, i1)]))
    has_failed = ir.value(IfOp(is_leader, leader, others, [i1]))
    with ir.when(ir.compare("ne", _add_part(ir, CountOp(has_failed)).results[0], 0)):
        ir.add(AbandonOp())


def _arrive_and_spin(ir: Builder, scope: Scope) -> SSAValue:
    """Waits until the barrier opens or the launch fails, and returns whether it has failed."""

    def times_opened(counts: SSAValue) -> SSAValue:
        return ir.apply(arith.ShRUIOp, counts, ir.constant(2 * _COUNTER_BITS))

    word = ir.value(GridStateOp())
    before = times_opened(_count_block(ir, word, _ARRIVED, scope))
    with ir.inside(Block()) as body:
        now = times_opened(ir.value(AtomicLoadOp(word, [], Ordering.RELAXED, scope)))
        with ir.when(ir.compare("ne", now, before)):
            ir.add(BreakOp([ir.constant(0, i1)]))
        with ir.when(ir.value(LaunchFailedOp())):
            ir.add(BreakOp([ir.constant(1, i1)]))
        _add_part(ir, SpinOp()).attributes[POLLED] = UnitAttr()
        ir.add(ContinueOp())
    has_failed = ir.value(LoopOp([], body, [i1]))
    ir.add(FenceOp(Ordering.ACQ_REL, scope))
    return has_failed


def _count_block(ir: Builder, word: SSAValue, event: int, scope: Scope) -> SSAValue:
    """Counts this block as `_ARRIVED` or `_EXITED`, and opens the barrier if it was the last.

    Returns the value that the grid's word had before.
    """
    ir.add(FenceOp(Ordering.ACQ_REL, scope))
    amount, mask = ir.constant(event), ir.constant(_EXITED - 1)
    before = ir.value(AtomicRmwOp(Update.ADD, word, [], amount, Ordering.RELAXED, scope))
    after = ir.apply(arith.AddiOp, before, amount)
    arrived = ir.apply(arith.AndIOp, after, mask)
    exited = ir.apply(arith.ShRUIOp, after, ir.constant(_COUNTER_BITS))
    counted = ir.apply(arith.AddiOp, arrived, ir.apply(arith.AndIOp, exited, mask))
    with ir.when(ir.compare("eq", counted, _over_axes(ir, Coordinate.GRID_DIM, arith.MuliOp))):
        ir.add(FenceOp(Ordering.ACQ_REL, scope))
        change = ir.apply(arith.SubiOp, ir.constant(_OPENED), arrived)
        ir.add(AtomicRmwOp(Update.ADD, word, [], change, Ordering.RELAXED, scope))
    return before


def _over_axes(ir: Builder, coordinate: Coordinate, combine: type[Operation]) -> SSAValue:
    x, y, z = (ir.value(CoordinateOp(coordinate, axis)) for axis in Axis)
    return ir.apply(combine, ir.apply(combine, x, y), z)


def _add_part(ir: Builder, op: Operation) -> Operation:
    op.attributes[GRID_BARRIER_PART] = UnitAttr()
    return ir.add(op)
