"""The instructions of tensor cores, on the fragments of matrices that each thread holds.

`core/targets/tensor_cores.py` says which a target has. Narrow elements are packed in 32-bit words.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from xdsl.dialects.builtin import I64, DenseArrayBase, IntegerAttr, StringAttr, UnitAttr, i32, i64
from xdsl.ir import SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    traits_def,
    var_operand_def,
    var_result_def,
)

from ...core.types.value_types import SCALAR_TYPES, ScalarType, Space
from ..attributes import KernelArrayType, array_type, ir_type
from ..io.syntax import KernelOp, require
from ..ops.warps import WarpOp
from ..traits import OrdersMemory, Reads, Writes
from .ops import type_of_sums


@irdl_op_definition
class LoadFragmentsOp(WarpOp):
    """Gives each lane its word of four matrices, each of which has eight rows of 16 bytes.

    Each lane names one row in shared memory. With `transposed`, the elements have 16 bits.
    """

    name = "kernel.matrix.load"
    SYNTAX: ClassVar[str] = "?transposed %row"

    row = operand_def(KernelArrayType)
    transposed = opt_prop_def(UnitAttr)
    words = var_result_def(i32)

    traits = traits_def(Reads("row"))

    def __init__(self, row: SSAValue, *, transposed: bool) -> None:
        self._fill([row], [i32] * 4, transposed=transposed)

    def verify_(self) -> None:
        require(array_type(self.row).space is Space.SHARED, "the row must be in shared memory")
        require(len(self.words) == 4, "it gives four words")


class ProductOp(WarpOp):
    """The base of the ops that multiply matrices whose elements have the type `element`."""

    element_name = prop_def(StringAttr, prop_name="element")

    @property
    def element(self) -> ScalarType:
        """The type of the two matrices' elements."""
        return SCALAR_TYPES[self.element_name.data]


@irdl_op_definition
class WarpProductOp(ProductOp):
    """Adds the product of a matrix of 16 rows and one of 8 columns to the warp's sums.

    `values` has four words of the first matrix, two of the second, and then the four sums.
    """

    name = "kernel.matrix.multiply"
    SYNTAX: ClassVar[str] = "$element(%values)"

    values = var_operand_def()
    outputs = var_result_def()

    def __init__(self, element: ScalarType, values: Sequence[SSAValue]) -> None:
        self._fill(values, [value.type for value in values[6:]], element=element.name)

    def verify_(self) -> None:
        sums = [ir_type(type_of_sums(self.element))] * 4
        is_alike = [*self.operand_types] == [*[i32] * 6, *sums] and [*self.result_types] == sums
        require(is_alike, "it takes six words and four sums, and gives four sums")


class Panels(NamedTuple):
    """How a matrix lies in shared memory; see `InShared`."""

    width: int
    pitch: int
    """The bytes from one panel to the next."""
    is_transposed: bool
    """Whether its adjacent elements do not run along the depth of the product."""


@irdl_op_definition
class GroupProductOp(ProductOp):
    """Starts a product of four warps, of 64 rows, whose result goes to the local array `sums`.

    For each step along the depth, `values` has the first matrix and then the second. Each is a view
    of its first element in shared memory, whose layout is `a` or `b`: the width and the pitch of
    its panels, and 1 if it is transposed. If `a` is empty, the first matrix is four words instead.
    With `adds`, the product is added to `sums`. With `waits`, the op waits for all products.
    """

    name = "kernel.matrix.multiply_in_group"
    SYNTAX: ClassVar[str] = "$element(%values) as $a, $b into %sums ?adds ?waits"

    sums = operand_def(KernelArrayType)
    values = var_operand_def()
    a = prop_def(DenseArrayBase[I64])
    b = prop_def(DenseArrayBase[I64])
    adds = opt_prop_def(UnitAttr)
    waits = opt_prop_def(UnitAttr)

    traits = traits_def(Reads("sums"), Writes("sums"), OrdersMemory())

    def __init__(
        self,
        element: ScalarType,
        sums: SSAValue,
        values: Sequence[SSAValue],
        a: Panels | None,
        b: Panels | None,
        *,
        adds: bool,
        waits: bool,
    ) -> None:
        left, right = (DenseArrayBase.from_list(i64, [*map(int, x or ())]) for x in (a, b))
        self._fill([sums, *values], element=element.name, a=left, b=right, adds=adds, waits=waits)

    @property
    def panels(self) -> list[Panels | None]:
        """The layouts of the two matrices."""
        numbers = (each.get_values() for each in (self.a, self.b))
        return [Panels(x[0], x[1], bool(x[2])) if x else None for x in numbers]

    @property
    def steps(self) -> list[Sequence[SSAValue]]:
        """The values of each step."""
        count = 2 if self.panels[0] else 5
        return [self.values[at : at + count] for at in range(0, len(self.values), count)]

    def verify_(self) -> None:
        _verify_sums(self.sums)
        require(array_type(self.sums).element is type_of_sums(self.element), "wrong type of sums")
        a, b = self.panels
        require(b and all(x.width in (32, 64, 128) for x in (a, b) if x), "wrong width of a panel")
        wanted = [Space.SHARED] * 2 if a else [i32] * 4 + [Space.SHARED]
        for step in self.steps or [()]:
            kinds = [i32 if x.type == i32 else array_type(x).space for x in step]
            require(kinds == wanted, "each step takes two matrices")


def _verify_sums(sums: SSAValue) -> None:
    type = array_type(sums)
    is_plain = type.space is Space.LOCAL and type.ndim == 1 and type.element.size == 4
    require(is_plain and type.shape[0], "the sums are a local array of a known number of words")


@irdl_op_definition
class WaitProductsOp(WarpOp):
    """Waits for all of the warp's products but the newest `pending`.

    `sums` are the local arrays that may be read afterwards.
    """

    name = "kernel.matrix.wait"
    SYNTAX: ClassVar[str] = "(%sums) pending #pending"

    sums = var_operand_def(KernelArrayType)
    pending = prop_def(IntegerAttr[I64])

    traits = traits_def(OrdersMemory())

    def __init__(self, pending: int, sums: Sequence[SSAValue] = ()) -> None:
        self._fill(sums, pending=pending)

    def verify_(self) -> None:
        require(0 <= self.pending.value.data < 64, "`pending` is from 0 to 63")
        require(len(self.sums) < 2, "it takes at most one array")
        for sums in self.sums:
            _verify_sums(sums)


@irdl_op_definition
class AsyncFenceOp(KernelOp):
    """Orders the thread's accesses to shared memory before those of tensor cores and copy engine.

    A barrier has to follow, since those act for other threads too.
    """

    name = "kernel.async_fence"

    traits = traits_def(OrdersMemory())

    def __init__(self) -> None:
        self._fill()
