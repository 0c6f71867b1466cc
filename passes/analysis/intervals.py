"""Range analysis: the least and the greatest value that each integer can have."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerType
from xdsl.ir import Operation, SSAValue

from ...core import limits
from ...core.targets.geometry import coordinate_bounds
from ...dialects.attributes import bits_of
from ...dialects.builder import constant_value
from ...dialects.module import target_of
from ...dialects.ops.arrays import ExtentOp, IndexOp
from ...dialects.ops.control import ForOp
from ...dialects.ops.over import OverOp
from ...dialects.ops.threads import CoordinateOp
from ...dialects.ops.warps import LaneOp


class Interval(NamedTuple):
    """Inclusive bounds on a value, which is read as signed."""

    low: int
    high: int


def _full_range(value: SSAValue) -> Interval:
    half = 1 << bits_of(value.type) - 1
    return Interval(-half, half - 1)


def _hull(values: Iterable[int]) -> Interval:
    ordered = sorted(values)
    return Interval(ordered[0], ordered[-1])


def _corners(combine: Callable[[int, int], int]) -> Callable[[Interval, Interval], Interval]:
    """Returns the interval version of a function whose extremes lie at its operands' bounds."""
    return lambda a, b: _hull(combine(x, y) for x in a for y in b)


def _mask(a: Interval, b: Interval) -> Interval | None:
    highs = [side.high for side in (a, b) if side.low >= 0]
    return Interval(0, min(highs)) if highs else None


def _shift_right(a: Interval, b: Interval) -> Interval | None:
    return _corners(int.__rshift__)(a, b) if 0 <= b.low <= b.high < 64 else None


_BINARY: dict[type[Operation], Callable[[Interval, Interval], Interval | None]] = {
    arith.AddiOp: _corners(int.__add__),
    arith.SubiOp: _corners(int.__sub__),
    arith.MuliOp: _corners(int.__mul__),
    arith.MinSIOp: _corners(min),
    arith.MaxSIOp: _corners(max),
    arith.AndIOp: _mask,
    arith.ShRSIOp: _shift_right,
}


class Intervals:
    """Maps each integer value to its interval. Call `visit` on each op in program order.

    The subclass `Relations` adds the facts that follow from branches and checks.
    """

    def __init__(self) -> None:
        self._known: dict[SSAValue, Interval] = {}

    def __getitem__(self, value: SSAValue) -> Interval:
        return self._known.get(value) or _full_range(value)

    def visit(self, op: Operation) -> None:
        if isinstance(op, ForOp):
            start, stop, step = self[op.start], self[op.stop], self[op.step]
            low = start.low if step.low > 0 else min(start.low, stop.low + 1)
            high = start.high if step.high < 0 else stop.high - 1
            high = high if step.low > 0 else max(high, start.high)
            self._known[op.body.block.args[0]] = Interval(low, max(low, high))
        elif len(op.results) == 1 and isinstance(op.results[0].type, IntegerType):
            found, whole = self._of(op), _full_range(op.results[0])
            if (
                found and whole.low <= found.low <= found.high <= whole.high
            ):  # otherwise it may wrap
                self._known[op.results[0]] = found

    def _of(self, op: Operation) -> Interval | None:
        if rule := _BINARY.get(type(op)):
            return rule(self[op.operands[0]], self[op.operands[1]])
        if (constant := constant_value(op.results[0])) is not None:
            return Interval(constant, constant)
        match op:
            case CoordinateOp():
                return Interval(*coordinate_bounds(op.coordinate, op.axis))
            case LaneOp():
                return Interval(0, target_of(op).warp_size - 1)
            case ExtentOp() | OverOp():
                return Interval(0, limits.EXTENT)
            case IndexOp() if op.check:
                return Interval(0, self[op.extent].high - 1)
            case arith.ExtSIOp() | arith.TruncIOp():
                return self[op.input]
            case arith.ExtUIOp():
                inner = self[op.input]
                return inner if inner.low >= 0 else Interval(0, 2 * _full_range(op.input).high + 1)
            case arith.SelectOp():
                return _hull((*self[op.lhs], *self[op.rhs]))
            case _:
                return None
