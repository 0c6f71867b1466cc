"""`unroll-loops`: removes short loops of constant length."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...core import limits
from ...dialects import module as header
from ...dialects.builder import Builder, constant_value
from ...dialects.call_graph import CallGraph, ops_in
from ...dialects.effects import effects_of
from ...dialects.ops.arrays import IndexOp
from ...dialects.ops.control import BlockOp, ContinueOp, ExitOp, ForOp, LeaveOp, LoopOp
from ...dialects.ops.functions import CallOp
from ...dialects.ops.messages import is_check
from ...dialects.ops.numbers import FloorDivOp, FloorModOp
from ...dialects.ops.threads import BarrierOp
from ...dialects.traits import Allocates, Cooperates
from ..checks.remove_checks import remove_checks
from ..scalars.folding import BINARY
from ..scalars.simplify import simplify

LONGEST_LOOP = 32
"""The most iterations of a loop that is unrolled."""
MOST_UNROLLED_OPS = 2400
"""The most ops that one nest of loops may become."""
_LONGEST_COPIED = 16
_MOST_COPIED_OPS = 800
"""Limits on what this pass copies itself, which is much slower than when LLVM does."""
_MOST_GROWTH = 12_000
"""The most ops that unrolling may add to a module, so that compiling takes linear time."""


@dataclass(frozen=True)
class UnrollLoops(ModulePass):
    """Unrolls short loops of constant length, from the inside out, and triangular nests too.

    Then tuples that the index selects from become constants, and local arrays become registers. The
    pass copies a body itself if later passes gain from seeing each iteration, as with checks and
    divisions. It marks the other loops `unrolled`, which leaves the copying to LLVM.
    """

    name = "unroll-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        graph = CallGraph(op)
        if not any(type(each) is ForOp for each in graph.all_ops()):
            return
        # `coarsen` runs several indices in lockstep only through code without loops.
        is_gpu = bool(header.target_of(op).vector_bytes)
        is_lockstep = is_gpu and header.rank_of(op) is not None and header.walk_of(op) is None
        unroller = _Unroller(copies_all=is_lockstep, copies_barriers=is_gpu)
        for function in graph.ops:
            unroller.block(function.body.block, [{}])
        if unroller.has_copied:
            simplify(op)
            remove_checks(op)


def trip_count(loop: ForOp) -> int | None:
    """Returns the number of iterations of a loop whose bounds are constants."""
    start, stop, step = (constant_value(bound) for bound in (loop.start, loop.stop, loop.step))
    if start is None or stop is None or not step:
        return None
    return max(-((start - stop) // step), 0)


_Indices: TypeAlias = dict[SSAValue, int]
"""The values of the indices of the enclosing loops, in one iteration."""


def _evaluate(value: SSAValue, indices: _Indices, depth: int = 6) -> int | None:
    """Returns what simple arithmetic on constants and `indices` gives, or None."""
    if (known := indices.get(value, constant_value(value))) is not None:
        return known
    op = value.owner
    if not (depth and isinstance(op, Operation) and (combine := BINARY.get(type(op)))):
        return None
    a, b = (_evaluate(operand, indices, depth - 1) for operand in op.operands)
    return None if a is None or b is None else combine(a, b)


def _iterations(loop: ForOp, outer: list[_Indices]) -> list[_Indices] | None:
    """Returns the indices of each iteration of a short loop, given those of the loops around it."""
    found: list[_Indices] = []
    for indices in outer:
        start, stop, step = (_evaluate(bound, indices) for bound in loop.operands[:3])
        if start is None or stop is None or not step or (start - stop) // step < -LONGEST_LOOP:
            return None
        found += [indices | {loop.body.block.args[0]: at} for at in range(start, stop, step)]
        if len(found) > MOST_UNROLLED_OPS:
            return None
    return found


class _Size(NamedTuple):
    """How many ops some code has now, and how many it will have after LLVM's unrolling."""

    now: int
    unrolled: float
    waiting: tuple[ForOp, ...] = ()
    """The loops in it that can be unrolled only together with a loop around them."""


class _Unroller:
    def __init__(self, *, copies_all: bool, copies_barriers: bool) -> None:
        self._copies_all, self._copies_barriers = copies_all, copies_barriers
        self._growth = 0.0
        self.has_copied = False

    def block(self, block: Block, outer: list[_Indices]) -> _Size:
        sizes: list[_Size] = []
        for op in list(block.ops):
            if isinstance(op, ForOp):
                sizes.append(self._loop(op, outer))
                continue
            sizes += [self.block(inner, outer) for region in op.regions for inner in region.blocks]
            sizes.append(_Size(1, math.inf if self._stays_single(op) else 1))
        waiting = tuple(loop for size in sizes for loop in size.waiting)
        return _Size(sum(x.now for x in sizes), sum(x.unrolled for x in sizes), waiting)

    def _loop(self, loop: ForOp, outer: list[_Indices]) -> _Size:
        """Unrolls a loop if it is short, and has no loop that stays. Returns its size then."""
        trips = trip_count(loop)
        inner = None if loop.settled else _iterations(loop, outer)
        if inner is None and trips is not None and not loop.settled:
            outer = [_Indices()]  # the nest is too large, but this loop may not be
            inner = _iterations(loop, outer)
        body = self.block(loop.body.block, inner or [{}])
        stays = _Size(1 + body.now, math.inf)
        if inner is None:
            return stays
        total = max(len(inner) / len(outer), 1) * (1 + body.unrolled)
        if total > MOST_UNROLLED_OPS or self._growth + total - body.unrolled > _MOST_GROWTH:
            return stays
        ops = ops_in(loop.body.block)
        if (
            trips is not None
            and not (body.waiting or loop.unrolled)
            and self._copies(loop, trips, ops)
        ):
            _copy_iterations(loop, trips)
            self.has_copied, size = True, _Size(trips * body.now, total)
        elif any(map(is_check, ops)):
            return stays  # `batch-loads` hoists the checks instead
        elif trips is None:
            return _Size(1 + body.now, total, (loop, *body.waiting))
        else:
            size = _Size(1 + body.now, total, self._mark(loop, body.waiting))
        self._growth += total - body.unrolled
        return size

    def _mark(self, loop: ForOp, waiting: tuple[ForOp, ...]) -> tuple[ForOp, ...]:
        """Marks a loop for LLVM, with those inside it. Returns them if they need a further loop."""
        loop.unrolled = UnitAttr()
        loops = (op for op in loop.walk() if isinstance(op, ForOp))
        indices: _Indices = {each.body.block.args[0]: 1 for each in loops}
        if any(_evaluate(x, indices) is None for each in waiting for x in each.operands[:3]):
            return waiting
        for each in waiting:
            each.unrolled = UnitAttr()
        return ()

    def _copies(self, loop: ForOp, trips: int, ops: list[Operation]) -> bool:
        gains = self._copies_all or any(map(_gains_from_copies, ops))
        is_small = trips <= _LONGEST_COPIED and trips * len(ops) <= _MOST_COPIED_OPS
        return gains and is_small and runs_every_iteration(loop, ops)

    def _stays_single(self, op: Operation) -> bool:
        """Whether `op` is too costly to copy, or would take more memory if it were."""
        if isinstance(op, BarrierOp):
            return not self._copies_barriers
        return not effects_of(op).isdisjoint((Allocates, Cooperates)) or type(op) in (
            CallOp,
            LoopOp,
        )


def _gains_from_copies(op: Operation) -> bool:
    return isinstance(op, IndexOp | FloorDivOp | FloorModOp) or is_check(op)


def runs_every_iteration(loop: ForOp, ops: list[Operation]) -> bool:
    """Whether `ops`, those inside `loop`, have no `break`, and a `continue` only at their end."""
    exits = [op for op in ops if isinstance(op, ExitOp) and op.target() is loop]
    return exits == [loop.body.block.last_op] and isinstance(exits[0], ContinueOp)


def unroll_loop(loop: ForOp) -> None:
    """Replaces a loop whose bounds are constants with a copy of its body for each iteration.

    A `break` or a `continue` becomes a `kernel.leave`. Any other loop raises `ValueError`.
    """
    trips, ops, body = trip_count(loop), ops_in(loop.body.block), loop.body.block
    if trips is None or trips * len(ops) > limits.INLINED_OPS:
        most = f"{limits.INLINED_OPS:,} ops"
        raise ValueError(f"to be unrolled, a loop needs constant bounds, and must fit in {most}")
    if runs_every_iteration(loop, ops):
        return _copy_iterations(loop, trips)
    labels = {op.label.data for op in ops if isinstance(op, BlockOp | LeaveOp)}
    ended, step = (
        x + "'" * (1 + max(map(len, labels), default=0)) * (x in labels)
        for x in ("unrolled", "iteration")
    )
    for op in [op for op in ops if isinstance(op, ExitOp) and op.target() is loop]:
        Builder.before(op).add(LeaveOp(step if isinstance(op, ContinueOp) else ended, op.operands))
        Rewriter.erase_op(op)
    inner = [op.detach() or op for op in [*body.ops]]
    ir = Builder(body, loop.location)
    ir.add(ContinueOp(ir.add(BlockOp(step, Block(inner), loop.result_types)).results))
    ir, results = Builder.before(loop), loop.results
    whole = ir.add(BlockOp(ended, Block(), loop.result_types))
    for old, new in zip(results, whole.results, strict=True):
        old.replace_all_uses_with(new)
    with ir.inside(whole.body.block):
        ir.add(LeaveOp(ended, ir.add(loop).results))
    return _copy_iterations(loop, trips)


def _copy_iterations(loop: ForOp, trips: int) -> None:
    ir, body, (*ops, last) = Builder.before(loop), loop.body.block, loop.body.ops
    start, step = constant_value(loop.start) or 0, constant_value(loop.step) or 0
    state: list[SSAValue] = list(loop.initial)
    for trip in range(trips):
        index = ir.constant(start + trip * step, body.args[0].type)
        state = copy_iteration(body, ops, last.operands, [index, *state], loop)
    Rewriter.replace_op(loop, [], state)


def copy_iteration(
    body: Block,
    ops: Sequence[Operation],
    passed: Sequence[SSAValue],
    arguments: Sequence[SSAValue],
    before: Operation,
) -> list[SSAValue]:
    """Inserts copies of a body's `ops` for these `arguments`, and returns those of `passed`."""
    values = dict[SSAValue, SSAValue](zip(body.args, arguments, strict=True))
    Rewriter.insert_op([op.clone(values) for op in ops], InsertPoint.before(before))
    return [values.get(value, value) for value in passed]
