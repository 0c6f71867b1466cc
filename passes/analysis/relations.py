"""Derives inequalities between integers from the branches, loops and checks that lead to an op."""

from collections.abc import Generator, Hashable
from contextlib import contextmanager
from typing import Any, NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.builtin import i64
from xdsl.ir import Operation, OpResult, SSAValue

from ...dialects.builder import constant_value
from ...dialects.ops.arrays import ExtentOp
from ...dialects.ops.control import IfOp, YieldOp
from .intervals import Interval, Intervals

_MOST_CONDITIONS = 32
"""The most parts of one condition that are examined, so that a long `and` takes linear time."""
_ORDERS = {"slt": (0, 1), "sle": (0, 0), "sgt": (1, 1), "sge": (1, 0)}
"""For each predicate, the index of the smaller operand and the minimum difference."""


class Sum(NamedTuple):
    """A value that equals `base + term` without overflow.

    All `kernel.extent` ops for one axis of one array have the same base.
    """

    base: Hashable
    term: int


class Relations(Intervals):
    """Adds path-sensitive facts to `Intervals`. Visit the ops of each region inside a `scope`."""

    def __init__(self) -> None:
        super().__init__()
        self._sums: dict[SSAValue, Sum] = {}
        self._gaps: dict[tuple[Hashable, Hashable], int] = {}
        """For a pair of bases `(a, b)`, a lower bound on `b - a`."""
        self._undo: list[tuple[dict[Any, Any], Hashable, Any]] = []

    @contextmanager
    def scope(self) -> Generator[None]:
        """Discards the facts that are learned inside the `with` block when it ends."""
        mark = len(self._undo)
        yield
        while len(self._undo) > mark:
            table, key, before = self._undo.pop()
            table.pop(key) if before is None else table.update({key: before})

    def remember(self, table: dict[Any, Any], key: Hashable, value: Any) -> None:
        """Sets `table[key]` until the current scope ends."""
        self._undo.append((table, key, table.get(key)))
        table[key] = value

    def sum_of(self, value: SSAValue) -> Sum:
        return self._sums.get(value) or Sum(value, 0)

    def visit(self, op: Operation) -> None:
        super().visit(op)
        if isinstance(op, ExtentOp):
            self._sums[op.result] = Sum((op.array, op.axis.value.data), 0)
        elif isinstance(op, arith.AddiOp | arith.SubiOp) and op.result in self._known:  # no wrap
            sign = 1 if isinstance(op, arith.AddiOp) else -1
            for x, y in ((op.lhs, op.rhs), (op.rhs, op.lhs))[: 1 + (sign > 0)]:
                if (term := constant_value(y)) is not None:
                    self._sums[op.result] = Sum(
                        self.sum_of(x).base, self.sum_of(x).term + sign * term
                    )

    def is_below(self, a: SSAValue, b: SSAValue) -> bool:
        """Returns whether `a < b` is proved."""
        x, y = self.sum_of(a), self.sum_of(b)
        gap = 0 if x.base == y.base else self._gaps.get((x.base, y.base))
        return self[a].high < self[b].low or (gap is not None and gap + y.term - x.term > 0)

    def order(self, a: SSAValue, b: SSAValue, gap: int) -> None:
        """Records that `a + gap <= b`."""
        x, y = self.sum_of(a), self.sum_of(b)
        key, between = (x.base, y.base), gap + x.term - y.term
        self.remember(self._gaps, key, max(between, self._gaps.get(key, between)))
        self.narrow(a, self[a].low, self[b].high - gap)
        self.narrow(b, self[a].low + gap, self[b].high)

    def narrow(self, value: SSAValue, low: int, high: int) -> None:
        """Records that `low <= value <= high`, and what that implies for the value's base."""
        base, term = self.sum_of(value)
        for each, shift in ((value, 0), *([(base, term)] if term else [])):
            if isinstance(each, SSAValue):
                narrower = Interval(
                    max(self[each].low, low - shift), min(self[each].high, high - shift)
                )  # pyright: ignore[reportUnknownArgumentType]
                if narrower.low <= narrower.high:  # otherwise this code is unreachable
                    self.remember(self._known, each, narrower)  # pyright: ignore[reportUnknownArgumentType]

    def assume(self, condition: SSAValue, holds: bool) -> None:
        """Records what follows from `condition` being equal to `holds`."""
        pending = [(condition, holds)]
        for _ in range(_MOST_CONDITIONS):
            if pending:
                pending += self._parts(*pending.pop())

    def _parts(self, condition: SSAValue, holds: bool) -> list[tuple[SSAValue, bool]]:
        """Records `condition` if it is a comparison, or else returns the conditions it implies."""
        op = condition.owner
        if isinstance(op, arith.CmpiOp) and op.lhs.type == i64:
            if found := _ORDERS.get(arith.CMPI_COMPARISON_OPERATIONS[op.predicate.value.data]):
                lesser, gap = found if holds else (1 - found[0], 1 - found[1])
                self.order(op.operands[lesser], op.operands[1 - lesser], gap)
        elif isinstance(op, arith.AndIOp if holds else arith.OrIOp):
            return [(operand, holds) for operand in op.operands]
        elif isinstance(op, arith.XOrIOp) and constant_value(op.rhs):
            return [(op.lhs, not holds)]
        elif isinstance(op, IfOp) and isinstance(condition, OpResult):  # `and`, `or`, `a < b < c`
            ends = [region.block.last_op for region in op.regions]
            values = [end.operands[condition.index] for end in ends if isinstance(end, YieldOp)]
            for side in (0, 1) if len(values) == 2 else ():
                other = values[1 - side]
                known = side if other is op.condition else constant_value(other)
                if known is not None and bool(known) != holds:
                    return [(values[side], holds), (op.condition, not side)]
        return []
