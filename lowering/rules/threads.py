"""Rules for a thread's place in the launch, and for the ops with which it waits for others."""

from collections.abc import Sequence

from xdsl.dialects.builtin import i32
from xdsl.ir import Block, Operation, SSAValue

from ...core import errors
from ...core.abi.status import GRID_BARRIER
from ...core.targets.geometry import Coordinate
from ...dialects.ops import threads
from ...dialects.ops.control import ContinueOp
from ...dialects.ops.over import OverExtentOp
from ...dialects.ops.threads import GRID_BARRIER_PART, GridStateOp
from .. import status
from ..function import FunctionLowering, rule


def require_inlined(f: FunctionLowering, op: Operation) -> None:
    """Refuses `op` unless it is in the kernel itself."""
    if not f.source.entry:
        message = f"`{op.name}` is still in a helper, and only the kernel itself can hold one"
        f.unit.refuse(op, message, "keep the `validate` and `inline` passes in the pipeline")


def report_deadlock(f: FunctionLowering, op: Operation, message: str, help: str) -> None:
    """Raises a `LaunchError` if the scheduler ended the wait at `op` because of a deadlock.

    Only the kernel itself waits, so there is no caller to return a status to.
    """
    e, backend = f.e, f.backend
    if (is_deadlocked := backend.is_deadlocked(e, f.context)) is None:
        return
    site = f.site(op, f"{errors.__name__}.LaunchError", (f"deadlock: {message}",), help)
    with e.when(f.unlikely(is_deadlocked)):
        handler = f.deadlock_handler or Block(arg_types=[i32])
        e.jump(handler, backend.site_number(e, site))
        if f.deadlock_handler is None:
            f.deadlock_handler = handler
            e.start(handler)
            status.record_exception(backend, e, f.context, handler.args[0], [])
            backend.end_thread(e)


@rule(threads.CoordinateOp)
def _coordinate(f: FunctionLowering, op: threads.CoordinateOp) -> SSAValue:
    def basic(name: Coordinate) -> SSAValue:
        return f.e.resize(f.backend.coordinate(f.e, f.context, name, op.axis), op.result.type)

    if op.coordinate is Coordinate.GLOBAL_DIM:
        return f.e.times(basic(Coordinate.GRID_DIM), basic(Coordinate.BLOCK_DIM), nsw=True)
    if op.coordinate is Coordinate.GLOBAL_IDX:
        first = f.e.times(basic(Coordinate.BLOCK_IDX), basic(Coordinate.BLOCK_DIM), nsw=True)
        return f.e.plus(first, basic(Coordinate.THREAD_IDX), nsw=True)
    return basic(op.coordinate)


@rule(OverExtentOp)
def _over_extent(f: FunctionLowering, op: OverExtentOp) -> SSAValue:
    require_inlined(f, op)
    return f.extents[op.axis.value.data]


@rule(threads.BarrierOp)
def _barrier(f: FunctionLowering, op: Operation) -> None:
    require_inlined(f, op)
    f.backend.barrier(f.e)


@rule(threads.GridBarrierOp)
def _grid_barrier(f: FunctionLowering, op: Operation) -> None:
    """Refuses the barriers that `expand-grid-barrier` could not expand."""
    require_inlined(f, op)
    message = f"{f.backend.target.name} has no grid barrier"
    f.unit.refuse(f.source, message, "compile for sm_60 or later")


@rule(GridStateOp)
def _grid_state(f: FunctionLowering, op: Operation) -> Sequence[SSAValue]:
    return [f.e.word(f.context.status, GRID_BARRIER)]


@rule(threads.SpinOp)
def _spin(f: FunctionLowering, op: Operation) -> None:
    require_inlined(f, op)
    if GRID_BARRIER_PART in op.attributes:
        # A deadlock is reported at the wait that keeps another block from reaching the barrier.
        f.backend.yield_thread(f.e, is_idle=True)
        return
    repeat = op.next_op
    loop = repeat.target() if isinstance(repeat, ContinueOp) else None
    only_waits = loop is not None and f.exits[loop].is_idle
    f.backend.yield_thread(f.e, is_idle=only_waits)
    if only_waits:
        help = "blocks start in no promised order, so one may wait only for another that has begun"
        report_deadlock(f, op, "every thread that is running waits, and none can go on", help)


@rule(threads.StackRoomOp)
def _stack_room(f: FunctionLowering, op: Operation) -> SSAValue:
    return f.backend.stack_room(f.e, f.context)
