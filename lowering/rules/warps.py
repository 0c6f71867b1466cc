"""Rules for warp operations, and for the barrier that counts."""

from collections.abc import Sequence

from xdsl.dialects import llvm
from xdsl.dialects.builtin import IntegerType, i32, i64
from xdsl.ir import Operation, SSAValue

from ...dialects.attributes import array_type, ir_type, scalar_element
from ...dialects.ops import threads, warps
from ..backend import WarpOpKind
from ..function import FunctionLowering, rule
from .threads import report_deadlock, require_inlined

_KINDS = {
    warps.WarpSyncOp: WarpOpKind.SYNC,
    warps.BallotOp: WarpOpKind.BALLOT,
    warps.MatchOp: WarpOpKind.MATCH,
    warps.ShuffleOp: WarpOpKind.SHUFFLE,
    warps.ActiveOp: WarpOpKind.ACTIVE,
}
_STUCK = "this waits for lanes of its warp that are waiting somewhere else"
_STUCK_HELP = "every live lane has to reach the call; if only some do, name them in `mask=`"


@rule(warps.LaneOp)
def _lane(f: FunctionLowering, op: Operation) -> SSAValue:
    return f.backend.lane(f.e, f.context)


@rule(*_KINDS)
def _warp_operation(f: FunctionLowering, op: Operation) -> SSAValue | None:
    require_inlined(f, op)
    e, kind = f.e, _KINDS[type(op)]  # pyright: ignore[reportArgumentType]
    operands = f.flat(op.operands)
    mask = [e.resize(value, IntegerType(f.backend.target.warp_size)) for value in operands[:1]]
    lane = [e.resize(value, i32) for value in operands[2:]]
    result = f.backend.warp_operation(e, f.context, kind, *mask, *operands[1:2], *lane)
    report_deadlock(f, op, _STUCK, _STUCK_HELP)
    return result and e.resize(result, op.results[0].type)


@rule(threads.CountOp)
def _count(f: FunctionLowering, op: threads.CountOp) -> SSAValue:
    require_inlined(f, op)
    if op.result.first_use is None:
        f.backend.barrier(f.e)
        return f.e.constant(0)
    return f.e.resize(f.backend.barrier_count(f.e, f.context, f[op.value]), i64)


@rule(warps.MmaOp)
def _mma(f: FunctionLowering, op: warps.MmaOp) -> Sequence[SSAValue]:
    """Loads the lane's fragments for the tensor cores. `expand-mma` serves other targets."""
    require_inlined(f, op)
    if f.backend.target.warp_size != warps.TILE_LANES:
        f.unit.refuse(op, "this target's warps are too wide for `mma`", "multiply in a loop")
    e, element, lane = f.e, scalar_element(op.a), f.backend.lane(f.e, f.context)
    row, column = e.binary(llvm.LShrOp, lane, 2), e.times(e.binary(llvm.AndOp, lane, 3), 2)

    def at(array: SSAValue, i: SSAValue, j: SSAValue) -> SSAValue:
        type, (address, _, _, *strides) = array_type(array), f.parts(array)
        for axis, (index, stride) in enumerate(zip((i, j), strides, strict=True)):
            address = e.offset(address, e.times(index, 2 if axis == type.unit_axis else stride))
        return e.load(address, ir_type(element), type.alignment)

    a = [
        at(op.a, e.plus(row, r), e.plus(column, k + i))
        for k in (0, 8)
        for r in (0, 8)
        for i in (0, 1)
    ]
    b = [at(op.b, e.plus(column, k + i), row) for k in (0, 8) for i in (0, 1)]
    return f.backend.multiply_tiles(e, element, a, b, f.flat(op.tile))
