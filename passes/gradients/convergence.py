"""Keeps cooperating threads together, so that none starts its reverse sweep before the others.

A thread that returned early would otherwise meet, at its reversed barriers, threads that are still
going forward. So every thread passes every barrier, whatever its state, and a loop that has one
repeats until no thread is left in it. The threads that are not running contribute nothing.
"""

from collections.abc import Sequence

from xdsl.dialects import arith, math
from xdsl.dialects.builtin import i1
from xdsl.ir import Block, Operation, SSAValue

from ...dialects.builder import Builder
from ...dialects.call_graph import ops_in
from ...dialects.ops.collectives import (
    CollectiveOp,
    CollectiveReduceOp,
    CollectiveScanOp,
    CollectiveShuffleOp,
    CombiningOp,
    ThreadGroup,
)
from ...dialects.ops.control import BlockOp, ForOp, IfOp, YieldOp, ancestors
from ...dialects.ops.messages import CheckOp
from ...dialects.ops.threads import BarrierOp, CountOp
from ...dialects.ops.warps import BallotOp, LaneOp, WarpOp
from ...dialects.traits import Cooperates
from .exchanges import combined, is_sum
from .memory import Memory
from .single_exits import STATE, SingleExits, Target
from .variables import Loop, constant_trips, trips, zero_of

_MISSED = "missed"
"""The variable that is true once a lane has skipped an op at which other lanes awaited it."""
_APART = "the lanes of a warp meet at different operations, or in different iterations of a loop"
_APART_HELP = "for a gradient, the lanes of a mask must run the same call in the same iteration"


def is_for_a_block(op: Operation) -> bool:
    is_collective = isinstance(op, CombiningOp) and op.group is ThreadGroup.BLOCK
    return is_collective or isinstance(op, BarrierOp | CountOp)


class Convergence(SingleExits):
    """Copies a kernel in which only some threads may reach a barrier or a warp operation."""

    def __init__(self, block: Block, memory: Memory, ir: Builder, lanes: int) -> None:
        super().__init__(block, memory, ir, prints=False)
        self._every_lane = ir.constant(2**lanes - 1)
        self.variables[_MISSED] = ir.constant(0, i1)
        self._whole_block: dict[Operation, bool] = {}
        """For each op that is or holds a cooperating one, whether any of those is for a block."""
        for op in ops_in(block):
            for each in (op, *ancestors(op)) if op.has_trait(Cooperates) else ():
                self._whole_block[each] = self._whole_block.get(each, False) or is_for_a_block(op)

    def is_for_all_threads(self, op: Operation) -> bool:
        return op in self._whole_block

    def for_all_threads(self, op: Operation) -> None:
        if isinstance(op, IfOp):
            self._branches(op)
        elif isinstance(op, Loop):
            self._repeat(op)
        elif isinstance(op, BlockOp):
            self.run(list(op.body.block.ops), frozenset([Target(op)]))
            self.resume(Target(op))
        elif isinstance(op, CountOp):
            counted = self.ir.apply(arith.AndIOp, self.is_running(), self.value(op.value))
            self.variables[op.result] = self.ir.value(CountOp(counted))
        elif isinstance(op, CombiningOp) and is_for_a_block(op):
            self._combine(op)
        elif isinstance(op, WarpOp | CollectiveOp) and op.operands:
            self._in_a_warp(op)
        elif isinstance(op, BarrierOp):
            self.plain(op)
        else:
            self.guarded(lambda: self.plain(op))

    def _skip_unless(self, condition: SSAValue, target: Target) -> None:
        """Sends the running threads for which `condition` is false to `target`."""
        ir, state = self.ir, self.variables[STATE]
        skips = ir.apply(arith.AndIOp, self.is_running(), ir.invert(condition))
        self.variables[STATE] = ir.select(skips, self.code(target), state)
        self.pending.add(target)

    def _branches(self, op: IfOp) -> None:
        otherwise, end = Target(op, is_inside=True), Target(op)
        self._skip_unless(self.value(op.condition), otherwise)
        self.run(list(op.then_region.block.ops), frozenset())
        self.resume(otherwise)
        self.run(list(op.else_region.block.ops), frozenset([end]))
        self.resume(end)

    def _repeat(self, loop: Loop) -> None:
        ir, variables, end = self.ir, self.variables, Target(loop)
        bounds = [self.value(x) for x in loop.operands[:3]] if isinstance(loop, ForOp) else []
        is_counted = bool(bounds) and constant_trips(*bounds) is not None
        carried, left, index = [*self.carried_by(loop), _MISSED], (loop, "left"), (loop, "index")
        if bounds and not is_counted:
            variables[index], variables[left] = bounds[0], ir.constant(0)
            self.guarded(lambda: variables.values.update({left: trips(ir, *bounds)}))
            self._skip_unless(ir.compare("ne", variables[left], 0), end)
            carried += index, left
        self.pending.update(self.escapes.get(loop, ()))

        def body(*counter: SSAValue) -> SSAValue | None:
            self.iteration(loop, [variables[index]] if index in carried else counter)
            if index in carried:
                variables[index] = ir.apply(arith.AddiOp, variables[index], bounds[2])
                variables[left] = ir.apply(arith.SubiOp, variables[left], ir.constant(1))
                self._skip_unless(ir.compare("ne", variables[left], 0), end)
            if is_counted:
                return None
            running, is_wide = self.is_running(), self._whole_block[loop]
            others = CountOp(running) if is_wide else BallotOp(self._every_lane, running)
            return ir.compare("eq", ir.value(others), 0)

        variables.loop(carried, bounds if is_counted else (), body)
        variables.forget([index, left])
        self.finish(loop)

    def _in_a_warp(self, op: Operation) -> None:
        """Runs a warp's op in the running lanes, with the others taken out of its mask."""
        ir, variables, running = self.ir, self.variables, self.is_running()
        present = ir.value(BallotOp(self._every_lane, running))
        own_mask: SSAValue | None = getattr(op, "mask", None)
        mask = self.value(own_mask) if own_mask else self._every_lane
        # A lane that the op waits for may skip it only on its way to return.
        missed = variables[_MISSED]
        leader = ir.apply(math.CountTrailingZerosOp, present)
        awaited = ir.value(CollectiveShuffleOp([mask], leader)) if own_mask else mask
        is_awaited = ir.resize(ir.apply(arith.ShRUIOp, awaited, ir.value(LaneOp())), i1)
        skips = ir.apply(arith.AndIOp, ir.invert(running), ir.compare("ne", present, 0))
        variables[_MISSED] = ir.apply(
            arith.OrIOp, missed, ir.apply(arith.AndIOp, skips, is_awaited)
        )

        def build() -> None:
            ir.add(CheckOp(ir.invert(missed), RuntimeError, [_APART], help=_APART_HELP))
            copy = self.copy_of(op)
            copy.set_operand("mask", ir.apply(arith.AndIOp, mask, present))  # pyright: ignore
            variables.values.update(zip(op.results, ir.add(copy).results, strict=True))

        self.guarded(build)

    def _combine(self, op: CombiningOp) -> None:
        """Runs a block's reduction or scan in all threads, with a flag on the values in use."""
        ir, running = self.ir, self.is_running()
        copy = self.copy_of(op)
        assert isinstance(copy, CombiningOp)
        if is_sum(copy):
            given = [ir.select(running, x, zero_of(ir, x.type)) for x in copy.values]
            copy.set_operand("values", given)
            results: Sequence[SSAValue] = ir.add(copy).results
        else:
            values, body = [running, *copy.values], self._flagged(copy)
            if isinstance(copy, CollectiveScanOp):
                initial = [ir.constant(1, i1), *copy.initial] if copy.initial else []
                flagged = CollectiveScanOp(
                    op.group, values, body, initial=initial, exclusive=bool(copy.exclusive)
                )
            else:
                flagged = CollectiveReduceOp(op.group, values, body)
            results = ir.add(flagged).results[1:]
            copy.drop_all_references()
        self.variables.values.update(zip(op.results, results, strict=True))

    def _flagged(self, op: CombiningOp) -> Block:
        """Returns a body that combines as that of `op` does, and ignores a side with no flag."""
        ir, variables, count = self.ir, self.variables, 1 + len(op.values)
        body = Block(arg_types=[i1, *op.values.types] * 2)
        (has_a, *a), (has_b, *b) = body.args[:count], body.args[count:]

        def build() -> None:
            variables.values.update(enumerate(ir.select(has_a, *x) for x in zip(a, b, strict=True)))
            variables.branch(
                ir.apply(arith.AndIOp, has_a, has_b),
                lambda: variables.values.update(enumerate(combined(ir, op, a, b))),
            )
            results = [variables[at] for at in range(len(a))]
            ir.add(YieldOp([ir.apply(arith.OrIOp, has_a, has_b), *results]))

        variables.within(body, build)
        return body
