"""Rewrites one loop so that its loads go to a ring of buffers, several iterations ahead."""

from collections.abc import Iterable, Sequence

from xdsl.dialects import arith
from xdsl.dialects.builtin import UnitAttr, i32
from xdsl.ir import Operation, OpResult, SSAValue, SSAValues
from xdsl.rewriter import Rewriter

from ...core.targets.target import Target
from ...core.types.value_types import UINT64, ArrayType, Space
from ...dialects.builder import Builder
from ...dialects.effects import is_speculable
from ...dialects.ops.arrays import AllocOp, ViewOp
from ...dialects.ops.control import ForOp, LoopOp, ancestors
from ...dialects.ops.threads import BarrierOp
from ...dialects.ops.vectors import CommitCopiesOp, WaitCopiesOp
from ...dialects.ops.warps import LaneOp, WarpSyncOp
from ...dialects.tiles.copy_engine import PhaseAction, PhaseBarrierOp
from ...dialects.tiles.ops import (
    CompleteOp,
    DotOp,
    FetchOp,
    ScratchOp,
    StoredOp,
    TileLoadOp,
    bytes_type,
)
from ...dialects.tiles.tensor_cores import AsyncFenceOp
from ...dialects.tiles.types import tile_type
from ..gradients.variables import terminator, trips
from .box_copies import BoxCopy
from .expand.threads import counting, has_async_readers, thread_number, view_at


class Ring:
    """The buffers of a loop's loads, and the counters that say whose turn it is.

    Iteration `number` uses buffer `slot`, and `parity` changes each time the ring wraps.
    """

    def __init__(self, loop: ForOp, loads: Sequence[TileLoadOp], stages: int) -> None:
        self.loop, self.loads, self.stages = loop, loads, stages
        self.before, self._end = Builder.before(loop), terminator(loop.body.block)
        self.count = trips(self.before, loop.start, loop.stop, loop.step)
        self._memory = [self.before.value(ScratchOp(stages * x.accessed.nbytes)) for x in loads]
        self.number, self.slot, self.parity = (self._carry() for _ in range(3))
        self.top, self.bottom = _at_start(loop), Builder.before(self._end)
        self.top.location = self.bottom.location = loop.location

    def _carry(self) -> SSAValue:
        loop, body, zero = self.loop, self.loop.body.block, self.before.constant(0)
        loop.operands = [*loop.operands, zero]
        loop.results = SSAValues((*loop.results, OpResult(zero.type, loop, len(loop.results))))
        return body.insert_arg(zero.type, len(body.args))

    def finish(self) -> None:
        """Advances the counters, and has each iteration read its tiles from the ring."""
        ir = self.bottom
        following, wraps = _plus(ir, self.slot, 1), ir.compare("eq", self.slot, self.stages - 1)
        flipped = ir.apply(arith.XOrIOp, self.parity, ir.resize(wraps, self.parity.type))
        counters = _plus(ir, self.number, 1), ir.select(wraps, ir.constant(0), following), flipped
        self._end.operands = [*self._end.operands, *counters]
        for at, load in enumerate(self.loads):
            ir = Builder.before(load)
            stored = ir.value(StoredOp(self.buffer(ir, at, self.slot), load.accessed))
            Rewriter.replace_op(load, [], [stored])

    def buffer(self, ir: Builder, at: int, slot: SSAValue) -> SSAValue:
        size = self.loads[at].accessed.nbytes
        offset = ir.apply(arith.MuliOp, slot, length := ir.constant(size))
        return ir.value(
            ViewOp(self._memory[at], offset, [length, ir.constant(1)], bytes_type(size))
        )

    def previous(self, ir: Builder) -> tuple[SSAValue, SSAValue]:
        """Inserts code for the slot and the parity of the iteration before this one."""
        is_first = ir.compare("eq", self.slot, 0)
        slot = ir.select(is_first, ir.constant(self.stages - 1), _plus(ir, self.slot, -1))
        return slot, ir.apply(arith.XOrIOp, self.parity, ir.resize(is_first, self.parity.type))

    def values_in(
        self, ir: Builder, number: SSAValue, wanted: Iterable[SSAValue]
    ) -> dict[SSAValue, SSAValue]:
        """Inserts code for the values that these have in another iteration."""
        loop = self.loop
        index = ir.apply(arith.AddiOp, loop.start, ir.apply(arith.MuliOp, number, loop.step))
        values: dict[SSAValue, SSAValue] = {loop.body.block.args[0]: index}
        needed = computed_by(loop, wanted := list(wanted))
        assert needed is not None
        for op in [op for op in loop.body.block.ops if op in needed]:
            ir.add(op.clone(values))
        return {value: values.get(value, value) for value in wanted}


def computed_by(loop: ForOp, values: Iterable[SSAValue]) -> set[Operation] | None:
    """Returns the loop's ops that compute values from its index, or None if they need more."""
    found, pending, body = set[Operation](), list(values), loop.body.block
    while pending:
        op = (value := pending.pop()).owner
        if op is body and value is not body.args[0]:
            return None
        if isinstance(op, Operation) and op.parent is body and op not in found:
            if not is_speculable(op):
                return None
            found.add(op)
            pending += op.operands
    return found


def _at_start(loop: ForOp) -> Builder:
    first = loop.body.block.first_op
    assert first is not None
    return Builder.before(first)


def _plus(ir: Builder, value: SSAValue, number: int) -> SSAValue:
    return ir.apply(arith.AddiOp, value, ir.constant(number))


def fill_by_threads(ring: Ring, target: Target) -> None:
    """Has all threads copy. After each barrier they refill the buffer that they have just used."""

    def fetch(ir: Builder, number: SSAValue, slot: SSAValue) -> None:
        with ir.when(ir.compare("ult", number, ring.count)):
            values = ring.values_in(
                ir, number, (x for load in ring.loads for x in load.operands[:-1])
            )
            for at, load in enumerate(ring.loads):
                array, *start = (values[x] for x in load.operands[:-1])
                fetching = ir.add(FetchOp(array, start, ring.buffer(ir, at, slot), load.accessed))
                fetching.location = load.location
        ir.add(CommitCopiesOp())

    with counting(ring.before, ring.before.constant(ring.stages - 1)) as number:
        fetch(ring.before, number, number)
    ir = ring.top
    ir.add(WaitCopiesOp(ring.stages - 2))
    if has_async_readers(target):
        ir.add(AsyncFenceOp())
    ir.add(BarrierOp())
    fetch(ir, _plus(ir, ring.number, ring.stages - 1), ring.previous(ir)[0])
    ring.finish()


class EngineRing:
    """Has the block's first thread start the copy engine, with no barrier of the whole block.

    Each buffer has two phase barriers. Threads wait on the first until it is full, and the first
    thread waits on the second until every warp has finished with it. With three buffers or more,
    that thread refills the buffer of the iteration before, so that warps need not keep in step.
    """

    def __init__(self, ring: Ring, copies: Sequence[tuple[BoxCopy, int]], warps: int) -> None:
        self._ring, self._copies, ir = ring, copies, ring.before
        type = ArrayType.dense(UINT64, (2 * ring.stages,), Space.SHARED)
        self._barriers = ir.value(AllocOp(type))
        self._is_first = ir.compare("eq", thread_number(ir), 0)
        with ir.when(self._is_first):
            with counting(ir, ir.constant(ring.stages)) as slot:
                self._act(ir, PhaseAction.START, slot, ir.constant(1))
                self._act(ir, PhaseAction.START, self._second(ir, slot), ir.constant(warps))
            ir.add(AsyncFenceOp())
        ir.add(BarrierOp())

    def _second(self, ir: Builder, slot: SSAValue) -> SSAValue:
        return _plus(ir, slot, self._ring.stages)

    def _barrier(self, ir: Builder, at: SSAValue) -> SSAValue:
        return view_at(ir, self._barriers, ir.apply(arith.MuliOp, at, ir.constant(8)), UINT64)

    def _act(self, ir: Builder, action: PhaseAction, at: SSAValue, number: SSAValue) -> None:
        ir.add(PhaseBarrierOp(action, self._barrier(ir, at), ir.resize(number, i32)))

    def _fetch(self, ir: Builder, number: SSAValue, slot: SSAValue) -> None:
        ring = self._ring
        size = sum(load.accessed.nbytes for load in ring.loads)
        self._act(ir, PhaseAction.EXPECT, slot, ir.constant(size))
        values = ring.values_in(ir, number, (x for copy, _ in self._copies for x in copy.inputs))
        for at, (copy, map) in enumerate(self._copies):
            copy.start(ir, values, map, ring.buffer(ir, at, slot), self._barrier(ir, slot))

    def fill(self, running: DotOp | None) -> None:
        """`running` is a product that may go on while the next iteration starts."""
        ring, ir = self._ring, self._ring.before
        with ir.when(self._is_first):
            first = ir.apply(arith.MinUIOp, ring.count, ir.constant(ring.stages))
            with counting(ir, first) as number:
                self._fetch(ir, number, number)
        self._act(ring.top, PhaseAction.WAIT, ring.slot, ring.parity)

        ir, lag = ring.bottom, int(ring.stages > 2)
        slot, parity = ring.previous(ir) if lag else (ring.slot, ring.parity)
        has_one = ir.compare("uge", ring.number, lag)
        ir.add(WarpSyncOp(ir.constant(2**32 - 1)))
        arrives = ir.compare("eq", ir.value(LaneOp()), 0)
        with ir.when(ir.apply(arith.AndIOp, arrives, has_one) if running else arrives):
            finished = self._second(ir, slot if running else ring.slot)
            self._act(ir, PhaseAction.ARRIVE, finished, ir.constant(0))
        number = _plus(ir, ring.number, ring.stages - lag)
        refills = ir.apply(arith.AndIOp, has_one, ir.compare("ult", number, ring.count))
        with ir.when(ir.apply(arith.AndIOp, self._is_first, refills)):
            self._act(ir, PhaseAction.WAIT, self._second(ir, slot), parity)
            self._fetch(ir, number, slot)
        ring.finish()
        self._end(Builder.after(ring.loop), running)

    def _end(self, ir: Builder, running: DotOp | None) -> None:
        loop = self._ring.loop
        if running:
            running.asynchronous = UnitAttr()
            result = loop.results[next(iter(running.result.uses)).index]
            complete = ir.add(CompleteOp(result, tile_type(result)))
            result.replace_uses_with_if(complete.result, lambda use: use.operation is not complete)
        if any(isinstance(op, ForOp | LoopOp) for op in ancestors(loop)):
            ir.add(BarrierOp())
            with ir.when(self._is_first), counting(ir, ir.constant(2 * self._ring.stages)) as at:
                self._act(ir, PhaseAction.END, at, ir.constant(0))
