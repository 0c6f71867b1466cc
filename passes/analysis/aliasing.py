"""Finds the array behind a view, and builds run-time tests of whether two arrays overlap."""

from xdsl.dialects import arith
from xdsl.dialects.builtin import i1
from xdsl.ir import Operation, SSAValue

from ...dialects.attributes import array_type
from ...dialects.builder import Builder
from ...dialects.ops.arrays import ExtentOp, FieldOp, StrideOp, ViewOp
from ...dialects.ops.vectors import AddressOp


def base_array(array: SSAValue, inside: set[Operation]) -> SSAValue | None:
    """Returns the array that `array` is a view of, or None if a loop's own ops produce it.

    `inside` holds the ops of that loop.
    """
    while isinstance(op := array.owner, ViewOp | FieldOp) and op in inside:
        array = op.array
    owner = array.owner
    return None if (owner if isinstance(owner, Operation) else owner.first_op) in inside else array


def build_disjoint_test(ir: Builder, pairs: list[tuple[SSAValue, SSAValue]]) -> SSAValue:
    """Builds a condition that is true if the two arrays of each pair share no byte."""
    ranges = {array: _byte_range(ir, array) for array in dict.fromkeys(x for p in pairs for x in p)}
    holds = ir.constant(1, i1)
    for a, b in pairs:
        either = (
            ir.compare("sle", ranges[a][1], ranges[b][0]),
            ir.compare("sle", ranges[b][1], ranges[a][0]),
        )
        holds = ir.apply(arith.AndIOp, holds, ir.apply(arith.OrIOp, *either))
    return holds


def _byte_range(ir: Builder, array: SSAValue) -> tuple[SSAValue, SSAValue]:
    """Builds the lowest address of an array, and the address just past its highest byte."""
    type, zero = array_type(array), ir.constant(0)
    low = ir.value(AddressOp(array))
    high = ir.apply(arith.AddiOp, low, ir.constant(type.element.size))
    for axis in range(type.ndim):
        last = ir.apply(arith.SubiOp, ir.value(ExtentOp(array, axis)), ir.constant(1))
        reach = ir.apply(arith.MuliOp, last, ir.value(StrideOp(array, axis)))
        if axis != type.unit_axis:
            low = ir.apply(arith.AddiOp, low, ir.apply(arith.MinSIOp, reach, zero))
            reach = ir.apply(arith.MaxSIOp, reach, zero)
        high = ir.apply(arith.AddiOp, high, reach)
    return low, high
