"""Accesses to several adjacent elements at once.

Each op takes a 0-d view of the first element. Its address has to be a multiple of the size of the
whole access, which is 4, 8 or 16 bytes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import I64, IntegerAttr, IntegerType, f32, i64
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import Pure

from ...core.types.value_types import VECTOR_BYTES, ScalarType, Space
from ..attributes import (
    KernelArrayType,
    array_type,
    bits_of,
    ir_type,
    number_type_for,
    scalar_element,
)
from ..io.syntax import KernelOp, require
from ..traits import Atomic, OrdersMemory, Reads, Writes, WritesState


def _verify_vector(first: SSAValue, types: Sequence[Attribute]) -> None:
    element = array_type(first).element
    is_real = isinstance(element, ScalarType) and element.kind in "iuf"
    require(is_real and not array_type(first).ndim, "it takes a 0-d view of an integer or a float")
    require(len(types) * element.size in VECTOR_BYTES, "a vector has 4, 8 or 16 bytes")
    require(
        {*types} == {ir_type(scalar_element(first))}, "the values must be of the element's type"
    )


@irdl_op_definition
class AddressOp(KernelOp):
    """Gives the address of an array in its own address space, for example to test alignment."""

    name = "kernel.address"
    SYNTAX: ClassVar[str] = "%array"

    array = operand_def(KernelArrayType)
    result = result_def(i64)

    traits = traits_def(Pure())

    def __init__(self, array: SSAValue) -> None:
        self._fill([array], [i64])


@irdl_op_definition
class LoadVectorOp(KernelOp):
    """Reads 4, 8 or 16 aligned bytes in one access, starting at the 0-d view `first`."""

    name = "kernel.load_vector"
    SYNTAX: ClassVar[str] = "%first"

    first = operand_def(KernelArrayType)
    outputs = var_result_def()

    traits = traits_def(Reads("first"))

    def __init__(self, first: SSAValue, count: int) -> None:
        self._fill([first], [ir_type(scalar_element(first))] * count)

    def verify_(self) -> None:
        _verify_vector(self.first, self.result_types)


@irdl_op_definition
class StoreVectorOp(KernelOp):
    """Writes 4, 8 or 16 aligned bytes in one access, starting at the 0-d view `first`."""

    name = "kernel.store_vector"
    SYNTAX: ClassVar[str] = "%first(%values)"

    first = operand_def(KernelArrayType)
    values = var_operand_def()

    traits = traits_def(Writes("first"))

    def __init__(self, first: SSAValue, values: Sequence[SSAValue]) -> None:
        self._fill([first, *values])

    def verify_(self) -> None:
        _verify_vector(self.first, self.values.types)
        require(not array_type(self.first).readonly, "the array is read-only")


@irdl_op_definition
class PackOp(KernelOp):
    """Gives the integer whose bytes are those of 2 or 4 narrow numbers, the first one lowest.

    A GPU rounds two floats and packs them with one instruction, which shifts would hide from it.
    """

    name = "kernel.pack"
    SYNTAX: ClassVar[str] = "(%values)"

    values = var_operand_def()
    result = result_def(IntegerType)

    traits = traits_def(Pure())

    def __init__(self, values: Sequence[SSAValue]) -> None:
        self._fill(values, [IntegerType(len(values) * bits_of(values[0].type))])

    def verify_(self) -> None:
        types, size = [*map(number_type_for, {*self.values.types})], bits_of(self.result.type) // 8
        is_narrow = len(types) == 1 and types[0] and types[0].kind != "b" and len(self.values) > 1
        fits = is_narrow and types[0] and types[0].size * len(self.values) == size
        require(fits and size in (2, 4), "it packs numbers of one type in 16 or 32 bits")


@irdl_op_definition
class AddVectorOp(KernelOp):
    """Adds to 2 or 4 aligned float32 in global memory, starting at the 0-d view `first`.

    Each element is updated by a relaxed atomic of device scope, and no old value is read.
    """

    name = "kernel.atomic.add_vector"
    SYNTAX: ClassVar[str] = "%first(%values)"

    first = operand_def(KernelArrayType)
    values = var_operand_def(f32)

    traits = traits_def(Reads("first"), Writes("first"), Atomic())

    def __init__(self, first: SSAValue, values: Sequence[SSAValue]) -> None:
        self._fill([first, *values])

    def verify_(self) -> None:
        type = array_type(self.first)
        _verify_vector(self.first, self.values.types)
        require(len(self.values) > 1, "it adds 2 or 4 values")
        require(type.space is Space.GLOBAL and not type.readonly, "it writes to global memory")


@irdl_op_definition
class CopyAsyncOp(KernelOp):
    """Starts an asynchronous copy of 4, 8 or 16 aligned bytes from global to shared memory.

    `target` and `source` are 0-d views of the first elements.
    """

    name = "kernel.copy_async"
    SYNTAX: ClassVar[str] = "%target from %source bytes #size"

    target = operand_def(KernelArrayType)
    source = operand_def(KernelArrayType)
    size = prop_def(IntegerAttr[I64])

    traits = traits_def(
        Reads("source"), Writes("target"), WritesState("the thread's groups of copies")
    )

    def __init__(self, target: SSAValue, source: SSAValue, size: int) -> None:
        self._fill([target, source], size=size)

    def verify_(self) -> None:
        target, source = array_type(self.target), array_type(self.source)
        require(not (target.ndim or source.ndim), "it takes 0-d views")
        spaces = (target.space, source.space)
        require(spaces == (Space.SHARED, Space.GLOBAL), "it copies from global to shared memory")
        require(self.size.value.data in VECTOR_BYTES, "it copies 4, 8 or 16 bytes")


@irdl_op_definition
class CommitCopiesOp(KernelOp):
    """Groups the asynchronous copies that this thread has started since its last group."""

    name = "kernel.commit_copies"

    traits = traits_def(WritesState("the thread's groups of copies"))

    def __init__(self) -> None:
        self._fill()


@irdl_op_definition
class WaitCopiesOp(KernelOp):
    """Waits for all of this thread's groups of copies, except the newest `pending` groups."""

    name = "kernel.wait_copies"
    SYNTAX: ClassVar[str] = "pending #pending"

    pending = prop_def(IntegerAttr[I64])

    traits = traits_def(WritesState("the thread's groups of copies"), OrdersMemory())

    def __init__(self, pending: int) -> None:
        self._fill(pending=pending)

    def verify_(self) -> None:
        require(0 <= self.pending.value.data < 64, "`pending` is from 0 to 63")
