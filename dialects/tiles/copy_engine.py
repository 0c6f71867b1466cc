"""Copies by a GPU's copy engine, and the barriers in shared memory on which they are awaited.

Such a *phase barrier* is a `uint64`. A phase ends once the expected threads have arrived and the
expected bytes have been copied, and the next one then starts.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum
from typing import ClassVar

from xdsl.dialects.builtin import I64, IntegerAttr, StringAttr, i32
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, traits_def, var_operand_def

from ...core.types.value_types import UINT64, Space
from ..attributes import KernelArrayType, array_type
from ..io.syntax import KernelOp, Keyword, require
from ..traits import Atomic, OrdersMemory, Reads, Synchronizes, Writes


class PhaseAction(StrEnum):
    """What a `kernel.phase_barrier` does, given its number."""

    START = "start"
    """Makes the barrier, for that many arrivals in each phase."""
    ARRIVE = "arrive"
    EXPECT = "expect"
    """Arrives, and makes the phase also wait for that many bytes."""
    WAIT = "wait"
    """Waits for the end of the latest phase that is even, for 0, or odd, for 1."""
    END = "end"
    """Lets the memory be used for something else."""


def _verify_barrier(barrier: SSAValue) -> None:
    type = array_type(barrier)
    is_word = (type.element, type.ndim, type.space) == (UINT64, 0, Space.SHARED)
    require(is_word, "the barrier must be a `shared uint64[]`")


@irdl_op_definition
class PhaseBarrierOp(KernelOp):
    """Acts on a phase barrier. `number` is ignored where the action takes none."""

    name = "kernel.phase_barrier"
    SYNTAX: ClassVar[str] = "@action %barrier, %number"

    action_name = prop_def(StringAttr, prop_name="action")
    barrier = operand_def(KernelArrayType)
    number = operand_def(i32)

    action = Keyword("action", PhaseAction)

    traits = traits_def(
        Reads("barrier"), Writes("barrier"), Atomic(), Synchronizes(), OrdersMemory()
    )

    def __init__(self, action: PhaseAction, barrier: SSAValue, number: SSAValue) -> None:
        self._fill([barrier, number], action=action)

    def verify_(self) -> None:
        self._verify_keywords()
        _verify_barrier(self.barrier)


@irdl_op_definition
class CopyBoxOp(KernelOp):
    """Starts to copy one box of an array into shared memory, and counts its bytes on `barrier`.

    `map` is a position in the module's `kernel.tensor_maps`, and that tensor map describes `array`.
    `start` follows the map's order of axes. What lies outside the array is copied as zeros.
    """

    name = "kernel.copy_box"
    SYNTAX: ClassVar[str] = "%array[%start] by map #map into %target on %barrier"

    array = operand_def(KernelArrayType)
    target = operand_def(KernelArrayType)
    barrier = operand_def(KernelArrayType)
    start = var_operand_def(i32)
    map = prop_def(IntegerAttr[I64])

    traits = traits_def(Reads("array"), Writes("target"), Writes("barrier"), Synchronizes())

    def __init__(
        self,
        array: SSAValue,
        start: Sequence[SSAValue],
        map: int,
        target: SSAValue,
        barrier: SSAValue,
    ) -> None:
        self._fill([array, target, barrier, *start], map=map)

    def verify_(self) -> None:
        _verify_barrier(self.barrier)
        require(array_type(self.target).space is Space.SHARED, "it copies to shared memory")
        require(len(self.start) == array_type(self.array).ndim, "each axis needs one position")
