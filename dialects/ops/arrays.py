"""Arrays, their views, and plain accesses to their elements."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from xdsl.dialects.builtin import I64, IntegerAttr, StringAttr, UnitAttr, i1, i32, i64
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import Pure

from ...core.types.value_types import (
    UINT32,
    ArrayType,
    ElementType,
    ScalarType,
    Space,
    alignment_of,
)
from ..attributes import (
    INDEX_TYPES,
    KernelArrayType,
    array_type,
    ir_type,
    scalar_element,
    text_attribute,
)
from ..io.syntax import KernelOp, require
from ..traits import Allocates, MayRaise, Reads, Writes

OF_TILES = "tiles"
"""An attribute of a `kernel.dynamic_shared` that gives the tiles' part, which comes first."""
SHORT_MARGIN = 1024
"""A 32-bit offset may point this many bytes outside its array without overflowing."""


@irdl_op_definition
class AllocOp(KernelOp):
    """Allocates an uninitialised shared or local array.

    Each execution gives a new array. In a loop, that reuses the memory of an earlier array which is
    no longer in use.
    """

    name = "kernel.alloc"

    result = result_def(KernelArrayType)

    traits = traits_def(Allocates("result"))

    def __init__(self, type: ArrayType) -> None:
        self._fill(results=[ir_type(type)])

    def verify_(self) -> None:
        type = array_type(self.result)
        require(type.space in (Space.SHARED, Space.LOCAL), "the array must be shared or local")
        require(None not in type.shape, "the shape must be known")


@irdl_op_definition
class TableOp(KernelOp):
    """Gives a constant array in global memory. `data` has its bytes in C order, in hexadecimal."""

    name = "kernel.table"
    SYNTAX: ClassVar[str] = "$data"

    data = prop_def(StringAttr)
    result = result_def(KernelArrayType)

    traits = traits_def(Pure())

    def __init__(self, type: ArrayType, data: bytes) -> None:
        self._fill(results=[ir_type(type)], data=StringAttr(data.hex()))

    def verify_(self) -> None:
        type, text = array_type(self.result), self.data.data
        require(
            type.readonly and type.space is Space.GLOBAL, "the array must be `const` and global"
        )
        require(None not in type.shape, "the shape must be known")
        is_hexadecimal = re.fullmatch(r"[0-9a-f]*", text) is not None
        require(is_hexadecimal and len(text) == 2 * type.nbytes, "each byte needs two digits")


@irdl_op_definition
class DisjointOp(KernelOp):
    """Gives true only if two arrays share no memory. It may give false even then.

    `specialise` makes it true for arrays that a launch keeps apart, and it is false otherwise.
    """

    name = "kernel.disjoint"
    SYNTAX: ClassVar[str] = "%first, %second"

    first = operand_def(KernelArrayType)
    second = operand_def(KernelArrayType)
    result = result_def(i1)

    traits = traits_def(Pure())

    def __init__(self, first: SSAValue, second: SSAValue) -> None:
        self._fill([first, second], [i1])


def padded_bytes(type: ArrayType) -> int:
    """Returns the bytes that an allocation occupies, since each starts at a multiple of 16."""
    return type.nbytes + -type.nbytes % 16


@irdl_op_definition
class DynamicSharedOp(KernelOp):
    """Gives the launch's dynamic shared memory, as an array of as many whole elements as fit."""

    name = "kernel.dynamic_shared"

    result = result_def(KernelArrayType)

    traits = traits_def(Pure())

    def __init__(self, element: ElementType) -> None:
        self._fill(results=[ir_type(dynamic_shared_type(element))])

    def verify_(self) -> None:
        type = array_type(self.result)
        is_plain = (type.space, type.shape, type.unit_axis) == (Space.SHARED, (None,), 0)
        require(is_plain and type.element.size, "the array must be `shared T[::1]`")


def dynamic_shared_type(element: ElementType) -> ArrayType:
    return ArrayType(element, (None,), 0, element.alignment, False, Space.SHARED)


class AxisOp(KernelOp):
    """The base of the ops that query one axis of an array."""

    SYNTAX: ClassVar[str] = "%array axis #axis"

    array = operand_def(KernelArrayType)
    axis = prop_def(IntegerAttr[I64])
    result = result_def(i64)

    traits = traits_def(Pure())

    def __init__(self, array: SSAValue, axis: int) -> None:
        self._fill([array], [i64], axis=axis)

    def verify_(self) -> None:
        require(0 <= self.axis.value.data < array_type(self.array).ndim, "there is no such axis")


@irdl_op_definition
class ExtentOp(AxisOp):
    """Gives the number of elements along an axis."""

    name = "kernel.extent"


@irdl_op_definition
class StrideOp(AxisOp):
    """Gives the distance in bytes between adjacent elements along an axis."""

    name = "kernel.stride"


@irdl_op_definition
class ViewOp(KernelOp):
    """Gives a view of the same memory that starts `offset` bytes after the start of `array`.

    `layout` has the view's extents, followed by its strides in bytes.
    """

    name = "kernel.view"
    SYNTAX: ClassVar[str] = "%array offset %offset layout(%layout)"

    array = operand_def(KernelArrayType)
    offset = operand_def(i64)
    layout = var_operand_def(i64)
    result = result_def(KernelArrayType)

    traits = traits_def(Pure())

    def __init__(
        self, array: SSAValue, offset: SSAValue, layout: Sequence[SSAValue], type: ArrayType
    ) -> None:
        self._fill([array, offset, *layout], [ir_type(type)])

    def verify_(self) -> None:
        require(
            len(self.layout) == 2 * array_type(self.result).ndim,
            "each axis needs an extent and a stride",
        )
        _verify_same_memory(self.array, self.result)


@irdl_op_definition
class FieldOp(KernelOp):
    """Gives a view of the field that lies `offset` bytes into each element.

    The view has the shape and strides of `array`. With an offset of 0, the op can also reinterpret
    the elements, or convert the array to a less specific type.
    """

    name = "kernel.field"
    SYNTAX: ClassVar[str] = "%array offset #offset"

    array = operand_def(KernelArrayType)
    offset = prop_def(IntegerAttr[I64])
    result = result_def(KernelArrayType)

    traits = traits_def(Pure())

    def __init__(self, array: SSAValue, offset: int, type: ArrayType) -> None:
        self._fill([array], [ir_type(type)], offset=offset)

    def verify_(self) -> None:
        whole, part = array_type(self.array), array_type(self.result)
        require(whole.ndim == part.ndim, "the rank cannot change")
        require(
            0 <= self.offset.value.data <= whole.element.size - part.element.size,
            "the field lies outside the element",
        )
        _verify_same_memory(self.array, self.result)


def field_type(whole: ArrayType, element: ElementType, offset: int = 0) -> ArrayType:
    """Returns the type of the view of one field of each element."""
    return replace(
        whole,
        element=element,
        unit_axis=whole.unit_axis if element.size == whole.element.size else None,
        alignment=alignment_of(whole.alignment, offset, most=element.alignment),
    )


def _verify_same_memory(source: SSAValue, result: SSAValue) -> None:
    before, after = array_type(source), array_type(result)
    require(after.readonly or not before.readonly, "a view of a read-only array is read-only")
    require(
        after.space is before.space
        or (after.space is Space.GENERIC and before.space is not Space.LOCAL),
        f"a view of {before.space} memory cannot be {after.space}",
    )


@irdl_op_definition
class IndexOp(KernelOp):
    """Converts a Python index to a position along an axis of `extent` elements.

    With `wrap`, a negative index counts from the end. With `check`, the op is a bounds check: an
    index that is out of range raises an `IndexError` that names `subject`. With `unsigned`, the
    index is read as an unsigned number.
    """

    name = "kernel.index"
    SYNTAX: ClassVar[str] = "%index in %extent ?wrap ?check ?unsigned of $subject"

    index = operand_def(INDEX_TYPES)
    extent = operand_def(INDEX_TYPES)
    wrap = opt_prop_def(UnitAttr)
    check = opt_prop_def(UnitAttr)
    unsigned = opt_prop_def(UnitAttr)
    subject = prop_def(StringAttr)
    result = result_def(INDEX_TYPES)

    traits = traits_def(MayRaise(flag="check"))

    def __init__(
        self,
        index: SSAValue,
        extent: SSAValue,
        subject: str,
        *,
        wrap: bool,
        check: bool,
        unsigned: bool = False,
    ) -> None:
        self._fill(
            [index, extent],
            [index.type],
            subject=text_attribute(subject),
            wrap=wrap,
            check=check,
            unsigned=unsigned,
        )

    def verify_(self) -> None:
        require(self.index.type == self.extent.type == self.result.type, "the types must be equal")


class AccessOp(KernelOp):
    """The base of plain and atomic accesses to one element.

    The indices must be in range, which `kernel.index` ensures. They are `i64`, or else all `i32`.
    That promises that the array spans fewer than 2**31 - 1024 multiples of its alignment.
    """

    # IRDL puts a subclass's operands first, so a subclass that adds operands repeats these two.
    array = operand_def(KernelArrayType)
    indices = var_operand_def(INDEX_TYPES)

    @property
    def element(self) -> ScalarType:
        """The type of the element."""
        return scalar_element(self.array)

    def _verify_access(self, *values: Attribute, writes: bool) -> None:
        type = array_type(self.array)
        require(isinstance(type.element, ScalarType), "records are accessed field by field")
        require(len(self.indices) == type.ndim, "each axis needs one index")
        require(len({*self.indices.types}) < 2, "the indices must have one type")
        require(not (writes and type.readonly), "the array is read-only")
        expected = ir_type(self.element)
        require(all(value == expected for value in values), f"the elements are {expected}")


@irdl_op_definition
class LoadOp(AccessOp):
    """Reads an element."""

    name = "kernel.load"
    SYNTAX: ClassVar[str] = "%array[%indices]"

    result = result_def()

    traits = traits_def(Reads("array"))

    def __init__(self, array: SSAValue, indices: Sequence[SSAValue]) -> None:
        self._fill([array, *indices], [ir_type(scalar_element(array))])

    def verify_(self) -> None:
        self._verify_access(self.result.type, writes=False)


@irdl_op_definition
class WordOp(AccessOp):
    """Gives the aligned 32-bit word that contains a narrow element, as a 0-d array.

    `shift` is the offset in bits of the element within that word.
    """

    name = "kernel.word"
    SYNTAX: ClassVar[str] = "%array[%indices]"

    word = result_def(KernelArrayType)
    shift = result_def(i32)

    traits = traits_def(Pure())

    def __init__(self, array: SSAValue, indices: Sequence[SSAValue]) -> None:
        word = replace(array_type(array), element=UINT32, shape=(), unit_axis=None, alignment=4)
        self._fill([array, *indices], [ir_type(word), i32])

    def verify_(self) -> None:
        self._verify_access(writes=False)
        word = array_type(self.word)
        require(word.element is UINT32 and not word.ndim, "the word must be a 0-d uint32 array")
        _verify_same_memory(self.array, self.word)


@irdl_op_definition
class StoreOp(AccessOp):
    """Writes an element."""

    name = "kernel.store"
    SYNTAX: ClassVar[str] = "%array[%indices], %value"

    array = operand_def(KernelArrayType)
    indices = var_operand_def(INDEX_TYPES)
    value = operand_def()

    traits = traits_def(Writes("array"))

    def __init__(self, array: SSAValue, indices: Sequence[SSAValue], value: SSAValue) -> None:
        self._fill([array, *indices, value])

    def verify_(self) -> None:
        self._verify_access(self.value.type, writes=True)
