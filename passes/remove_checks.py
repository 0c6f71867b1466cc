"""`remove-checks`."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerType, ModuleOp, UnitAttr
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ..core.types import INT
from ..dialects.arrays import ExtentOp, IndexOp
from ..dialects.call_graph import ops_in
from ..dialects.cleanup import remove_unused
from ..dialects.control import ForOp
from ..dialects.messages import CheckOp
from .intervals import Intervals


@dataclass(frozen=True)
class RemoveChecks(ModulePass):
    """Drops the index wrapping, bounds checks and loop guards that value ranges make needless."""

    name = "remove-checks"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        intervals = Intervals()
        for each in ops_in(op.body.block):
            intervals.visit(each)
            if isinstance(each, IndexOp):
                _simplify_index(each, intervals)
            elif isinstance(each, ForOp):
                _simplify_loop(each, intervals)
            elif isinstance(each, CheckOp) and _holds(each.condition, intervals):
                Rewriter.erase_op(each)
        remove_unused(op.body.block)


def _simplify_index(op: IndexOp, intervals: Intervals) -> None:
    index = intervals[op.index]
    if index.low >= 0:
        op.wrap = None
        if index.high < intervals[op.extent].low or _counts_up_to(op.index, op.extent):
            op.check = None
    if not (op.wrap or op.check):
        Rewriter.replace_op(op, [], [op.index])


def _counts_up_to(index: SSAValue, extent: SSAValue) -> bool:
    """Whether `index` is the variable of a loop like `for i in range(len(a))`."""
    loop = index.owner.parent_op()
    if not (isinstance(loop, ForOp) and loop.ascending and index is loop.body.block.args[0]):
        return False
    a, b = loop.stop.owner, extent.owner
    return loop.stop is extent or (
        isinstance(a, ExtentOp)
        and isinstance(b, ExtentOp)
        and (a.array, a.axis) == (b.array, b.axis)
    )


def _simplify_loop(op: ForOp, intervals: Intervals) -> None:
    index, step = intervals[op.body.block.args[0]], intervals[op.step]
    if step.low > 0:
        op.ascending = UnitAttr()
    if INT.bounds[0] <= index.low + step.low and index.high + step.high <= INT.bounds[1]:
        op.no_overflow = UnitAttr()


def _holds(condition: SSAValue, intervals: Intervals) -> bool:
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
