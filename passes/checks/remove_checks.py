"""`remove-checks`: drops the checks that range analysis proves needless."""

from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerType, ModuleOp, UnitAttr
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...core.types.value_types import INT
from ...dialects.cleanup import remove_unused
from ...dialects.ops.arrays import IndexOp
from ...dialects.ops.control import ForOp, IfOp, YieldOp
from ...dialects.ops.messages import CheckOp
from ..analysis.intervals import Intervals
from ..analysis.relations import Relations


@dataclass(frozen=True)
class RemoveChecks(ModulePass):
    """Removes the index wrapping, checks and loop overflow guards that it can prove unnecessary.

    It uses the ranges of values, and the branches, loops and checks that lead to each op.
    """

    name = "remove-checks"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        _CheckRemover().block(op.body.block)
        remove_unused(op.body.block)


class _CheckRemover:
    """Visits ops in program order, and simplifies each with the facts that hold there."""

    def __init__(self) -> None:
        self.known = Relations()
        self.positions: dict[Hashable, SSAValue] = {}
        """The result of each bounds check that dominates the current op, for reuse."""

    def block(self, block: Block) -> None:
        known = self.known
        for op in list(block.ops):
            known.visit(op)
            if isinstance(op, IndexOp):
                self._index(op)
            elif isinstance(op, IfOp):
                self._if(op)
            elif isinstance(op, ForOp):
                _simplify_loop(op, known)
                with known.scope():
                    if op.ascending:
                        known.order(op.body.block.args[0], op.stop, 1)
                    self.block(op.body.block)
            elif isinstance(op, CheckOp):
                if _holds(op.condition, known):
                    Rewriter.erase_op(op)
                else:
                    known.assume(op.condition, True)
            else:
                for inner in (inner for region in op.regions for inner in region.blocks):
                    with known.scope():
                        self.block(inner)

    def _if(self, op: IfOp) -> None:
        sides = (op.then_region.block, True), (op.else_region.block, False)
        for block, holds in sides:
            with self.known.scope():
                self.known.assume(op.condition, holds)
                self.block(block)
        for block, holds in sides:
            if not isinstance(block.last_op, YieldOp):  # only the other branch reaches what follows
                self.known.assume(op.condition, not holds)

    def _index(self, op: IndexOp) -> None:
        known = self.known
        if known[op.index].low >= 0:
            op.wrap = None
            if known.is_below(op.index, op.extent):
                op.check = None
        key = known.sum_of(op.index), known.sum_of(op.extent), bool(op.wrap)
        if not (op.wrap or op.check):
            Rewriter.replace_op(op, [], [op.index])
        elif key in self.positions:
            Rewriter.replace_op(op, [], [self.positions[key]])
        elif op.check:
            known.remember(self.positions, key, op.result)
            if not op.wrap:
                known.narrow(op.index, 0, INT.bounds[1])
                known.order(op.index, op.extent, 1)


def _simplify_loop(op: ForOp, intervals: Intervals) -> None:
    """Sets the flags `ascending` and `no_overflow` where the intervals prove them."""
    index, step = intervals[op.body.block.args[0]], intervals[op.step]
    if step.low > 0:
        op.ascending = UnitAttr()
    if INT.bounds[0] <= index.low + step.low and index.high + step.high <= INT.bounds[1]:
        op.no_overflow = UnitAttr()


def _holds(condition: SSAValue, intervals: Intervals) -> bool:
    """Returns whether the intervals prove that a comparison is true."""
    test = condition.owner
    if not (isinstance(test, arith.CmpiOp) and isinstance(test.lhs.type, IntegerType)):
        return False
    a, b = intervals[test.lhs], intervals[test.rhs]
    match arith.CMPI_COMPARISON_OPERATIONS[test.predicate.value.data]:
        case "ne":
            return a.high < b.low or b.high < a.low
        case "sge":
            return a.low >= b.high
        case "ule":
            return a.low >= 0 and a.high <= b.low
        case _:
            return False
