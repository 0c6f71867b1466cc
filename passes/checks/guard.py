"""Hoists the bounds checks of a body into one guard, which is a range of safe positions."""

from collections.abc import Mapping

from xdsl.dialects import arith
from xdsl.dialects.builtin import i1
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from ...dialects.builder import Builder
from ...dialects.ops.arrays import IndexOp
from ..analysis.affine import AffineAnalysis


class BoundsGuard:
    """Removes the affine checks from a body, and builds the range in which they all pass.

    That range is `low <= position < high`, and lies within `start` and `stop`. `row` has the values
    of the body's other arguments. The body's invariant ops are hoisted too.
    """

    def __init__(
        self,
        ir: Builder,
        affine: AffineAnalysis,
        row: Mapping[SSAValue, SSAValue],
        start: SSAValue,
        stop: SSAValue,
    ) -> None:
        self._ir, self.low, self.high = ir, start, stop
        self._holds = ir.constant(1, i1)
        self._at_zero = {**row, affine.position: ir.constant(0)}
        for op in affine.ops:
            slope = affine.forms[op.results[0]].slope
            if isinstance(op, IndexOp):
                position = self._affine_index(op, slope) if slope else self._invariant_index(op)
                Rewriter.replace_op(op, [], [position])
            else:
                self._hoist(op, slope)
        self.high = ir.select(self._holds, self.high, self.low)

    def at_zero(self, value: SSAValue) -> SSAValue:
        """Returns what an affine value of the body would be at position 0."""
        return self._at_zero.get(value, value)

    def _hoist(self, op: Operation, slope: int) -> None:
        """Evaluates `op` at position 0 before the body. If it is invariant, that replaces it."""
        copy = op.clone({operand: self.at_zero(operand) for operand in op.operands})
        value = self._ir.value(copy)
        copy.location = op.location
        if slope:
            self._at_zero[op.results[0]] = value
        else:
            Rewriter.replace_op(op, [], [value])

    def _invariant_index(self, op: IndexOp) -> SSAValue:
        """Adds the check of an invariant index to the guard, and returns its position."""
        ir, position, extent = self._ir, self.at_zero(op.index), self.at_zero(op.extent)
        if op.wrap:
            wrapped = ir.apply(arith.AddiOp, position, extent)
            position = ir.select(ir.compare("slt", position, 0), wrapped, position)
        self._holds = ir.apply(arith.AndIOp, self._holds, ir.compare("ult", position, extent))
        return position

    def _affine_index(self, op: IndexOp, slope: int) -> SSAValue:
        """Narrows the range to where an index of slope 1 or -1 is valid, and returns the index."""
        # If any of this overflows, `high` is negative or below `low`, so the range is empty.
        ir, first, extent = self._ir, self.at_zero(op.index), self.at_zero(op.extent)
        if slope > 0:
            low = ir.apply(arith.SubiOp, ir.constant(0), first)
            high = ir.apply(arith.AddiOp, low, extent)
        else:
            high = ir.apply(arith.AddiOp, first, ir.constant(1))
            low = ir.apply(arith.SubiOp, high, extent)
        self.low = ir.apply(arith.MaxSIOp, self.low, low)
        self.high = ir.apply(arith.MinSIOp, self.high, high)
        return op.index
