"""The memory that an expanded grid barrier synchronises on."""

from xdsl.irdl import irdl_op_definition, result_def, traits_def
from xdsl.traits import Pure

from ...core.types.value_types import UINT64, ArrayType, Space
from ..attributes import ir_type
from ..io.syntax import KernelOp

GRID_BARRIER_PART = "grid_barrier"
"""An attribute of the allocations and the waits that `expand-grid-barrier` adds to a kernel."""

_WORD = ir_type(ArrayType.dense(UINT64, (), Space.GLOBAL))


@irdl_op_definition
class GridStateOp(KernelOp):
    """A 64-bit word that all threads of the launch share, and that is zero when the launch starts.

    A kernel that has this op is launched with all of its blocks resident at once.
    """

    name = "kernel.grid_state"

    result = result_def(_WORD)

    traits = traits_def(Pure())

    def __init__(self) -> None:
        self._fill(results=[_WORD])
