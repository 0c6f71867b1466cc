"""Tells how many adjacent elements of a tile one access can take."""

import math

from xdsl.dialects import arith
from xdsl.ir import Block, SSAValue

from ...core.targets.target import Target
from ...core.types.value_types import Space
from ...dialects.attributes import array_type
from ...dialects.builder import constant_value
from ...dialects.ops.arrays import AllocOp, AxisOp, ExtentOp, FieldOp, IndexOp, StrideOp, ViewOp
from ...dialects.ops.control import ForOp
from ...dialects.tiles.ops import TileAccessOp, TileAtomicAddOp
from ..analysis.aliasing import start_condition
from ..analysis.launch import LaunchFacts

_DEPTH = 8
"""How many ops behind a number are examined."""


def through_views(value: SSAValue) -> SSAValue:
    """Returns the value that a view's extent or stride was made from, or else `value` itself."""
    while isinstance(op := value.owner, AxisOp) and isinstance(view := op.array.owner, ViewOp):
        value = view.layout[op.axis.value.data + isinstance(op, StrideOp) * len(view.layout) // 2]
    return value


def adjacent_axis(op: TileAccessOp) -> int | None:
    """Returns the axis of the tile along which the array's elements are adjacent, if it has one."""
    array, rank = array_type(op.array), len(op.accessed.shape)
    axis = -1 if array.unit_axis is None else array.unit_axis - (array.ndim - rank)
    return axis if axis >= 0 else None


class Alignment:
    """Proves that numbers are multiples of powers of two, and assumes so of the launch's values."""

    def __init__(self, launch: LaunchFacts, target: Target) -> None:
        self._launch, self._target = launch, target

    def vector_length(self, op: TileAccessOp) -> int:
        """Returns a power of two of elements that are aligned, and all inside or all outside."""
        array, axis, element = array_type(op.array), adjacent_axis(op), op.accessed.element
        if isinstance(op, TileAtomicAddOp):
            is_native = element.name == "float32" and array.space is Space.GLOBAL
            axis = axis if is_native and self._target.has_vector_atomics else None
        if axis is None or array.unit_axis is None or element.kind == "b":
            return 1
        count = math.gcd(max(1, self._target.vector_bytes // element.size), op.accessed.shape[axis])
        while count > 1 and not (
            self.is_multiple(op.start[array.unit_axis], count)
            and self._divides_extent(op.array, array.unit_axis, count)
            and self.has_aligned_rows(op.array, count * element.size)
        ):
            count //= 2
        return count

    def has_aligned_rows(self, array: SSAValue, size: int) -> bool:
        """Returns whether each run of adjacent elements starts at a multiple of `size` bytes."""
        type = array_type(array)
        axes = (axis for axis in range(type.ndim) if axis != type.unit_axis)
        return self._starts_aligned(array, size) and all(
            self._divides_stride(array, axis, size) for axis in axes
        )

    def _starts_aligned(self, array: SSAValue, size: int) -> bool:
        op = array.owner
        if isinstance(op, ViewOp):
            return self.is_multiple(op.offset, size) and self._starts_aligned(op.array, size)
        if isinstance(op, FieldOp):
            return not op.offset.value.data % size and self._starts_aligned(op.array, size)
        name = self._launch.name_of(array)
        return isinstance(op, AllocOp) or bool(
            name and self._launch.assume(start_condition(name, size))
        )

    def _divides_extent(self, array: SSAValue, axis: int, factor: int) -> bool:
        if (known := array_type(array).shape[axis]) is not None:
            return not known % factor
        if isinstance(op := array.owner, ViewOp):
            return self.is_multiple(op.layout[axis], factor)
        if isinstance(op, FieldOp):
            return self._divides_extent(op.array, axis, factor)
        return self._assume_divides(factor, array, f".shape[{axis}]")

    def _divides_stride(self, array: SSAValue, axis: int, factor: int) -> bool:
        type, op = array_type(array), array.owner
        if axis == type.unit_axis:
            return not type.element.size % factor
        if isinstance(op, ViewOp):
            return self.is_multiple(op.layout[type.ndim + axis], factor)
        if isinstance(op, FieldOp):
            return self._divides_stride(op.array, axis, factor)
        if isinstance(op, AllocOp):
            return (
                not math.prod(n or 0 for n in type.shape[axis + 1 :]) * type.element.size % factor
            )
        return self._assume_divides(factor, array, f".strides[{axis}]")

    def _assume_divides(self, factor: int, value: SSAValue, part: str = "") -> bool:
        name = self._launch.name_of(value)
        return bool(name and self._launch.assume(f"divides({factor}, {name}{part})"))

    def is_multiple(self, value: SSAValue, factor: int, depth: int = _DEPTH) -> bool:
        """Returns whether an integer is known to be a multiple of a power of two."""
        op = value.owner
        if factor == 1 or (known := constant_value(value)) is not None:
            return factor == 1 or not (constant_value(value) or 0) % factor
        if isinstance(op, AxisOp):
            divides = self._divides_extent if isinstance(op, ExtentOp) else self._divides_stride
            return divides(op.array, op.axis.value.data, factor)
        if not depth:
            return False
        if isinstance(op, arith.MuliOp):
            known = math.prod(constant_value(x) or 1 for x in op.operands)
            rest = factor // math.gcd(factor, known)
            others = [x for x in op.operands[::-1] if constant_value(x) is None]
            return rest == 1 or any(self.is_multiple(x, rest, depth - 1) for x in others)
        parts = _parts_of(value)
        if parts:
            return all(self.is_multiple(x, factor, depth - 1) for x in parts)
        return self._assume_divides(factor, value)


def _parts_of(value: SSAValue) -> tuple[SSAValue, ...]:
    """Returns numbers such that whatever divides them all divides `value`, or else nothing."""
    op = value.owner
    if isinstance(op, Block) and isinstance(loop := op.parent_op(), ForOp) and value is op.args[0]:
        return loop.start, loop.step
    if isinstance(op, arith.AddiOp | arith.SubiOp | arith.MinSIOp | arith.MaxSIOp):
        return tuple(op.operands)
    if isinstance(op, IndexOp):
        return (op.index, op.extent) if op.wrap else (op.index,)
    return (op.lhs, op.rhs) if isinstance(op, arith.SelectOp) else ()
