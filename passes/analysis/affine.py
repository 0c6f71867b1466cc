"""Finds the values that go up in step with a loop or a launch, and what they address."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.builtin import i64
from xdsl.ir import Block, Operation, SSAValue

from ...dialects.attributes import array_type
from ...dialects.builder import Builder, constant_value
from ...dialects.call_graph import ops_in
from ...dialects.effects import is_speculable
from ...dialects.ops.arrays import FieldOp, IndexOp, LoadOp, StoreOp, StrideOp, ViewOp


class Line(NamedTuple):
    """`slope * position + term`, plus something that does not depend on the position."""

    slope: int
    term: int = 0


class Stream(NamedTuple):
    """An access, or the view of a record, for which the next position has the next element."""

    op: LoadOp | StoreOp | ViewOp
    size: int
    shift: int
    """Bytes that are known to be added to the address."""

    @property
    def is_written(self) -> bool:
        """Whether it is a store, or a record of which a field is stored to."""
        pending: list[Operation] = [self.op]
        for op in pending:
            if isinstance(op, ViewOp | FieldOp):
                pending += [use.operation for use in op.result.uses]
        return any(isinstance(op, StoreOp) for op in pending)

    def offset(self, ir: Builder, value_of: Callable[[SSAValue], SSAValue]) -> SSAValue:
        """Builds the element's distance from the start of its array."""
        if isinstance(self.op, ViewOp):
            return value_of(self.op.offset)
        total = ir.constant(0)
        for axis, index in enumerate(self.op.indices):
            stride = ir.value(StrideOp(self.op.array, axis))
            total = ir.apply(arith.AddiOp, total, ir.apply(arith.MuliOp, value_of(index), stride))
        return total


class Lines:
    """What holds of a body as one of its arguments counts up, while its indices are in range.

    Its other arguments stand still, except those that are `varying`.
    """

    def __init__(self, body: Block, position: SSAValue, varying: Sequence[SSAValue] = ()) -> None:
        ops = ops_in(body)
        own = {*varying, *(x for op in ops for x in op.results)}
        own.update(x for op in ops for r in op.regions for b in r.blocks for x in b.args)
        self.position = position
        self.of = {x: Line(0, _known(x) or 0) for op in ops for x in op.operands if x not in own}
        """Only values that can be computed before the body runs."""
        self.of[position] = Line(1)
        self.ops: list[Operation] = []
        """Those that give such values, in order."""
        self.streams: list[Stream] = []
        for op in ops:
            if line := self._line(op):
                self.of[op.results[0]] = line
                self.ops.append(op)
            elif stream := self._stream(op):
                self.streams.append(stream)

    @property
    def has_checks(self) -> bool:
        return any(isinstance(op, IndexOp) for op in self.ops)

    def _line(self, op: Operation) -> Line | None:
        if len(op.results) != 1 or op.regions or not all(x in self.of for x in op.operands):
            return None
        lines = [self.of[operand] for operand in op.operands]
        if isinstance(op, IndexOp):
            return lines[0] if abs(lines[0].slope) <= 1 and not lines[1].slope else None
        if (known := _known(op.results[0])) is not None:
            return Line(0, known)
        if op.results[0].type == i64 and (line := _arithmetic(op, lines)):
            return line
        return Line(0) if is_speculable(op) and not any(line.slope for line in lines) else None

    def _stream(self, op: Operation) -> Stream | None:
        if not (isinstance(op, LoadOp | StoreOp | ViewOp) and op.array in self.of):
            return None
        if isinstance(op, ViewOp):
            size, line = array_type(op.result).element.size, self.of.get(op.offset)
            is_stream = line and size and line.slope == size and not op.layout
            return Stream(op, size, line.term) if line and is_stream else None
        type, lines = array_type(op.array), [self.of.get(index) for index in op.indices]
        slopes = [int(axis == type.unit_axis) for axis in range(type.ndim)]
        if type.unit_axis is None or [line and line.slope for line in lines] != slopes:
            return None
        size = type.element.size
        return Stream(op, size, size * self.of[op.indices[type.unit_axis]].term)


def _known(value: SSAValue) -> int | None:
    op = value.owner
    if isinstance(op, StrideOp) and (type := array_type(op.array)).unit_axis == op.axis.value.data:
        return type.element.size
    return constant_value(value)


def _arithmetic(op: Operation, lines: Sequence[Line]) -> Line | None:
    if isinstance(op, arith.AddiOp | arith.SubiOp):
        (a, b), sign = lines, 1 if isinstance(op, arith.AddiOp) else -1
        return Line(a.slope + sign * b.slope, a.term + sign * b.term)
    if isinstance(op, arith.MuliOp):
        for line, other in zip(lines, (op.rhs, op.lhs), strict=True):
            if (factor := _known(other)) is not None:
                return Line(line.slope * factor, line.term * factor)
    return None
