"""What the lanes of a warp do together. A mask has a bit for each lane that is to take part."""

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
"""The lanes that hold the tile of an `MmaOp`."""


@irdl_op_definition
class LaneOp(KernelOp):
    """The thread's position in its warp."""

    name = "kernel.warp.lane"

    result = result_def(i64)

    traits = traits_def(Pure())

    def __init__(self) -> None:
        self._fill(results=[i64])


class WarpOp(KernelOp):
    """An op that lanes meet at. It waits for each lane of its mask that has not returned."""

    traits = traits_def(Synchronizes(), Cooperates())


@irdl_op_definition
class ActiveOp(WarpOp):
    """The mask of the lanes that happen to be here with this one. It waits for none."""

    name = "kernel.warp.active"

    result = result_def(i64)

    def __init__(self) -> None:
        self._fill(results=[i64])


@irdl_op_definition
class WarpSyncOp(WarpOp):
    """Waits for the lanes, and makes their earlier writes visible."""

    name = "kernel.warp.sync"
    SYNTAX: ClassVar[str] = "%mask"

    mask = operand_def(i64)

    traits = traits_def(OrdersMemory())

    def __init__(self, mask: SSAValue) -> None:
        self._fill([mask])


@irdl_op_definition
class BallotOp(WarpOp):
    """The mask of the lanes that take part and whose value is true."""

    name = "kernel.warp.ballot"
    SYNTAX: ClassVar[str] = "%value among %mask"

    mask = operand_def(i64)
    value = operand_def(i1)
    result = result_def(i64)

    def __init__(self, mask: SSAValue, value: SSAValue) -> None:
        self._fill([mask, value], [i64])


@irdl_op_definition
class MatchOp(WarpOp):
    """The mask of the lanes that take part and whose value is this lane's."""

    name = "kernel.warp.match"
    SYNTAX: ClassVar[str] = "%value among %mask"

    mask = operand_def(i64)
    value = operand_def(i32)
    result = result_def(i64)

    def __init__(self, mask: SSAValue, value: SSAValue) -> None:
        self._fill([mask, value], [i64])


@irdl_op_definition
class ShuffleOp(WarpOp):
    """Another lane's value. If that lane takes no part, the result means nothing."""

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
    """Adds the product of a 16 by 16 and a 16 by 8 array to a tile that a whole warp holds.

    Lane `l` has rows `l // 4` and `l // 4 + 8` of the tile, and of each the columns `2 * (l % 4)`
    and the next.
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
