"""Copies of a body: for one index, or for several neighbours in lockstep."""

import math
from collections.abc import Mapping, Sequence
from itertools import takewhile

from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from ...core.types.value_types import VECTOR_BYTES, ArrayType, RecordType
from ...dialects.attributes import array_type
from ...dialects.builder import Builder
from ...dialects.call_graph import ops_in
from ...dialects.ops.arrays import FieldOp, LoadOp, StoreOp, ViewOp, field_type
from ...dialects.ops.control import BlockOp, LeaveOp
from ...dialects.ops.functions import ReturnOp
from ..analysis.affine import Stream

Values = dict[SSAValue, SSAValue]
_LABEL = "over.body"


def _returns(op: Operation) -> bool:
    return any(isinstance(each, ReturnOp) for each in op.walk())


def straight_part(body: Block) -> list[Operation]:
    """The ops that every index runs, unless it raises."""
    return list(takewhile(lambda op: op is not body.last_op and not _returns(op), body.ops))


def add_copy(ir: Builder, ops: Sequence[Operation], values: Values) -> None:
    """Runs the last ops of a body. A `return` among them ends only the copy."""
    copy = Block([op.clone(values) for op in ops])
    returns = [op for op in ops_in(copy) if isinstance(op, ReturnOp)]
    if returns == [copy.last_op]:
        for op in list(copy.ops)[:-1]:
            op.detach()
            ir.block.add_op(op)
        return
    for op in returns:
        Builder.before(op).add(LeaveOp(_LABEL))
        Rewriter.erase_op(op)
    ir.add(BlockOp(_LABEL, copy))


def alignment_for(stream: Stream, width: int, vector_bytes: int) -> int | None:
    """What `width` of its elements need in order to be accessed together, if they can be."""
    alignment = math.gcd(vector_bytes, width * stream.size)
    return alignment if alignment in VECTOR_BYTES and not stream.shift % alignment else None


def add_lockstep(
    ir: Builder, body: Block, lanes: Sequence[Values], wide: Mapping[Stream, int]
) -> None:
    """Runs each op for all lanes before the next, which is one of the orders that threads take.

    The neighbours of a `wide` stream become fields of one record, which has the given alignment.
    """
    streams, straight = {stream.op: stream for stream in wide}, straight_part(body)
    for op in straight:
        if op in streams:
            here = Builder(ir.block, op.location)
            _add_neighbours(here, streams[op], lanes, wide[streams[op]])  # pyright: ignore[reportArgumentType]
        else:
            ir.block.add_ops([op.clone(values) for values in lanes])
    for values in lanes:
        add_copy(ir, list(body.ops)[len(straight) :], values)


def _add_neighbours(ir: Builder, stream: Stream, lanes: Sequence[Values], alignment: int) -> None:
    op, whole = stream.op, array_type(stream.op.array)
    record = RecordType(len(lanes) * stream.size, 1)
    type = ArrayType(record, (), None, alignment, whole.readonly, whole.space)
    offset = stream.offset(ir, lambda value: lanes[0].get(value, value))
    together = ir.value(ViewOp(op.array, offset, [], type))
    for lane, values in enumerate(lanes):
        at = lane * stream.size
        if isinstance(op, ViewOp):
            values[op.result] = ir.value(FieldOp(together, at, array_type(op.result)))
            continue
        own = field_type(type, whole.element, at)
        cell = ir.value(FieldOp(together, at, own))
        if isinstance(op, LoadOp):
            values[op.result] = ir.value(LoadOp(cell, []))
        else:
            ir.add(StoreOp(cell, [], values.get(op.value, op.value)))
