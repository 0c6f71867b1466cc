"""Ops that the lanes of a warp run together. A mask has one bit for each participating lane."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import f32, i1, i32, i64
from xdsl.ir import SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import Pure

from ...core.types.value_types import BFLOAT16, FLOAT16
from ..attributes import KernelArrayType, array_type
from ..io.syntax import KernelOp, require
from ..traits import Cooperates, OrdersMemory, Reads, Synchronizes

TILE_LANES = 32
"""The number of lanes that hold the tile of an `MmaOp`."""


@irdl_op_definition
class LaneOp(KernelOp):
    """Gives the thread's lane number within its warp."""

    name = "kernel.warp.lane"

    result = result_def(i64)

    traits = traits_def(Pure())

    def __init__(self) -> None:
        self._fill(results=[i64])


class WarpOp(KernelOp):
    """The base of the ops that wait for each lane of their mask that has not returned."""

    traits = traits_def(Synchronizes(), Cooperates())


@irdl_op_definition
class ActiveOp(WarpOp):
    """Gives the mask of the lanes that happen to run this op together. It waits for no lane."""

    name = "kernel.warp.active"

    result = result_def(i64)

    def __init__(self) -> None:
        self._fill(results=[i64])


@irdl_op_definition
class WarpSyncOp(WarpOp):
    """Waits for the lanes of `mask`, and makes their earlier writes visible to each other."""

    name = "kernel.warp.sync"
    SYNTAX: ClassVar[str] = "%mask"

    mask = operand_def(i64)

    traits = traits_def(OrdersMemory())

    def __init__(self, mask: SSAValue) -> None:
        self._fill([mask])


@irdl_op_definition
class BallotOp(WarpOp):
    """Gives the mask of the participating lanes whose `value` is true."""

    name = "kernel.warp.ballot"
    SYNTAX: ClassVar[str] = "%value among %mask"

    mask = operand_def(i64)
    value = operand_def(i1)
    result = result_def(i64)

    def __init__(self, mask: SSAValue, value: SSAValue) -> None:
        self._fill([mask, value], [i64])


@irdl_op_definition
class MatchOp(WarpOp):
    """Gives the mask of the participating lanes whose `value` equals this lane's."""

    name = "kernel.warp.match"
    SYNTAX: ClassVar[str] = "%value among %mask"

    mask = operand_def(i64)
    value = operand_def(i32)
    result = result_def(i64)

    def __init__(self, mask: SSAValue, value: SSAValue) -> None:
        self._fill([mask, value], [i64])


@irdl_op_definition
class ShuffleOp(WarpOp):
    """Gives the `value` of another lane, which is undefined if that lane does not participate."""

    name = "kernel.warp.shuffle"
    SYNTAX: ClassVar[str] = "%value from %lane among %mask"

    mask = operand_def(i64)
    value = operand_def(i32)
    lane = operand_def(i64)
    result = result_def(i32)

    def __init__(self, mask: SSAValue, value: SSAValue, lane: SSAValue) -> None:
        self._fill([mask, value, lane], [i32])


@irdl_op_definition
class MmaOp(WarpOp):
    """Adds the product of a 16 by 16 and a 16 by 8 array to a tile that is spread over a warp.

    Lane `l` holds four numbers of the tile: those in rows `l // 4` and `l // 4 + 8`, and in columns
    `2 * (l % 4)` and `2 * (l % 4) + 1`.
    """

    name = "kernel.warp.mma"
    SYNTAX: ClassVar[str] = "%a, %b onto(%tile)"

    a = operand_def(KernelArrayType)
    b = operand_def(KernelArrayType)
    tile = var_operand_def(f32)
    outputs = var_result_def(f32)

    traits = traits_def(Reads("a"), Reads("b"))

    def __init__(self, a: SSAValue, b: SSAValue, tile: Sequence[SSAValue]) -> None:
        self._fill([a, b, *tile], [f32] * 4)

    def verify_(self) -> None:
        a, b = array_type(self.a), array_type(self.b)
        require(a.ndim == b.ndim == 2, "the arrays need two axes")
        require(
            a.element is b.element and a.element in (FLOAT16, BFLOAT16),
            "both arrays hold float16, or both bfloat16",
        )
        require(len(self.tile) == len(self.outputs) == 4, "a lane has four numbers of the tile")
