"""The index of a kernel that is launched with `k.over(shape)`."""

from typing import ClassVar

from xdsl.dialects.builtin import I64, IntegerAttr, i64
from xdsl.irdl import irdl_op_definition, prop_def, result_def, traits_def
from xdsl.traits import Pure

from ..io.syntax import KernelOp


class OverOp(KernelOp):
    """The base of the ops that query one axis of the shape that a kernel is launched over."""

    SYNTAX: ClassVar[str] = "axis #axis"
    axis = prop_def(IntegerAttr[I64])
    result = result_def(i64)
    traits = traits_def(Pure())

    def __init__(self, axis: int) -> None:
        self._fill(results=[i64], axis=axis)


@irdl_op_definition
class OverIndexOp(OverOp):
    """Gives one axis of `fp.index()`. `coarsen` replaces it, using the thread's coordinates."""

    name = "kernel.over.index"


@irdl_op_definition
class OverExtentOp(OverOp):
    """Gives the launch shape's extent along an axis. Only the entry function may use it."""

    name = "kernel.over.extent"
