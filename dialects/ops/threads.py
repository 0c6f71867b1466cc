"""A thread's coordinates in the launch, and the ops with which it waits for other threads."""

from __future__ import annotations

from typing import ClassVar

from xdsl.dialects.builtin import StringAttr, i1, i64
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, result_def, traits_def
from xdsl.traits import Pure

from ...core.targets.geometry import Axis, Coordinate
from ...core.types.value_types import UINT64, ArrayType, Space
from ..attributes import INDEX_TYPES, ir_type
from ..io.syntax import KernelOp, Keyword
from ..traits import Cooperates, OrdersMemory, ReadsState, Synchronizes

GRID_BARRIER_PART = "grid_barrier"
"""An attribute of the allocations and the waits that `expand-grid-barrier` adds to a kernel."""

ANY_VALUE = "any_value"
"""An attribute of a coordinate on which no result depends, so that it is valid in `k.over` too."""

_GRID_WORD = ir_type(ArrayType.dense(UINT64, (), Space.GLOBAL))


@irdl_op_definition
class CoordinateOp(KernelOp):
    """Gives one axis of `fp.thread_idx`, `fp.block_dim` or another launch coordinate."""

    name = "kernel.coordinate"
    SYNTAX: ClassVar[str] = "@coordinate @axis"

    coordinate_name = prop_def(StringAttr, prop_name="coordinate")
    axis_name = prop_def(StringAttr, prop_name="axis")
    result = result_def(INDEX_TYPES)

    coordinate = Keyword("coordinate", Coordinate)
    axis = Keyword("axis", Axis)

    traits = traits_def(Pure())

    def __init__(self, coordinate: Coordinate, axis: Axis) -> None:
        self._fill(results=[i64], coordinate=coordinate, axis=axis)

    def verify_(self) -> None:
        self._verify_keywords()


@irdl_op_definition
class BarrierOp(KernelOp):
    """Waits for every thread of the block that has not returned."""

    name = "kernel.barrier"

    traits = traits_def(Synchronizes(), OrdersMemory(), Cooperates())

    def __init__(self) -> None:
        self._fill()


@irdl_op_definition
class CountOp(KernelOp):
    """Waits as `kernel.barrier` does, and gives the number of threads whose `value` is true."""

    name = "kernel.barrier.count"
    SYNTAX: ClassVar[str] = "%value"

    value = operand_def(i1)
    result = result_def(i64)

    traits = traits_def(Synchronizes(), OrdersMemory(), Cooperates())

    def __init__(self, value: SSAValue) -> None:
        self._fill([value], [i64])


@irdl_op_definition
class GridBarrierOp(KernelOp):
    """Waits for every thread of the launch that has not returned."""

    name = "kernel.barrier.grid"

    traits = traits_def(Synchronizes(), OrdersMemory(), Cooperates())

    def __init__(self) -> None:
        self._fill()


@irdl_op_definition
class GridStateOp(KernelOp):
    """A 64-bit word that all threads of the launch share, and that is zero when the launch starts.

    A kernel that has this op is launched with all of its blocks resident at once.
    """

    name = "kernel.grid_state"

    result = result_def(_GRID_WORD)

    traits = traits_def(Pure())

    def __init__(self) -> None:
        self._fill(results=[_GRID_WORD])


@irdl_op_definition
class SpinOp(KernelOp):
    """Marks a point at which the thread may be waiting for another.

    It lets other threads run, and ends this thread if the launch has failed.
    """

    name = "kernel.spin"

    traits = traits_def(OrdersMemory(), Cooperates())

    def __init__(self) -> None:
        self._fill()


@irdl_op_definition
class StackRoomOp(KernelOp):
    """Gives whether the thread's stack has room for another call."""

    name = "kernel.stack_room"

    result = result_def(i1)

    traits = traits_def(ReadsState("the stack pointer"))

    def __init__(self) -> None:
        self._fill(results=[i1])
