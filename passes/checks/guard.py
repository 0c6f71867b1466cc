"""Moves a body's bounds checks out in front of it, where they become one range of positions."""

from collections.abc import Mapping

from xdsl.dialects import arith
from xdsl.dialects.builtin import i1
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from ...dialects.builder import Builder
from ...dialects.ops.arrays import IndexOp
from ..analysis.affine import Lines


class Guard:
    """Takes the checks out of the body. They pass at the positions from `low` up to `high`."""

    def __init__(
        self,
        ir: Builder,
        lines: Lines,
        row: Mapping[SSAValue, SSAValue],
        start: SSAValue,
        stop: SSAValue,
    ) -> None:
        self._ir, self.low, self.high = ir, start, stop
        self._holds = ir.constant(1, i1)
        self._at_zero = {**row, lines.position: ir.constant(0)}
        for op in lines.ops:
            slope = lines.of[op.results[0]].slope
            if isinstance(op, IndexOp):
                position = self._bound(op, slope) if slope else self._fixed(op)
                Rewriter.replace_op(op, [], [position])
            else:
                self._hoist(op, slope)
        self.high = ir.select(self._holds, self.high, self.low)

    def at_zero(self, value: SSAValue) -> SSAValue:
        """What one of the lines' values would be at position 0."""
        return self._at_zero.get(value, value)

    def _hoist(self, op: Operation, slope: int) -> None:
        copy = op.clone({operand: self.at_zero(operand) for operand in op.operands})
        value = self._ir.value(copy)
        copy.location = op.location
        if slope:
            self._at_zero[op.results[0]] = value
        else:
            Rewriter.replace_op(op, [], [value])

    def _fixed(self, op: IndexOp) -> SSAValue:
        ir, position, extent = self._ir, self.at_zero(op.index), self.at_zero(op.extent)
        if op.wrap:
            wrapped = ir.apply(arith.AddiOp, position, extent)
            position = ir.select(ir.compare("slt", position, 0), wrapped, position)
        self._holds = ir.apply(arith.AndIOp, self._holds, ir.compare("ult", position, extent))
        return position

    def _bound(self, op: IndexOp, slope: int) -> SSAValue:
        # Whenever one of these wraps, `high` is negative or `low` past it, so the range is empty.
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
