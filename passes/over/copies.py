"""Builds copies of a body: for one index, or for several adjacent indices in lockstep."""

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
from ..analysis.affine import ContiguousAccess

Values = dict[SSAValue, SSAValue]
_LABEL = "over.body"


def _returns(op: Operation) -> bool:
    return any(isinstance(each, ReturnOp) for each in op.walk())


def straight_part(body: Block) -> list[Operation]:
    """Returns the ops before the first that may return. Every index runs them, unless it raises."""
    return list(takewhile(lambda op: op is not body.last_op and not _returns(op), body.ops))


def add_copy(ir: Builder, ops: Sequence[Operation], values: Values) -> None:
    """Inserts a copy of `ops`, which end a body. A `return` among them ends only that copy."""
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


def alignment_for(access: ContiguousAccess, width: int, vector_bytes: int) -> int | None:
    """Returns the alignment needed to access `width` elements at once, or None if impossible."""
    alignment = math.gcd(vector_bytes, width * access.size)
    return alignment if alignment in VECTOR_BYTES and not access.shift % alignment else None


def add_lockstep(
    ir: Builder, body: Block, lanes: Sequence[Values], wide: Mapping[ContiguousAccess, int]
) -> None:
    """Inserts a copy of the body for each lane, and runs each op for all lanes before the next.

    Separate threads could run in that order too, so no test for overlap is needed. The adjacent
    elements of each access in `wide` become the fields of one record, with the alignment that
    `wide` gives, which `merge-accesses` turns into a vector access.
    """
    accesses, straight = {access.op: access for access in wide}, straight_part(body)
    for op in straight:
        if op in accesses:
            here = Builder(ir.block, op.location)
            _add_as_fields(here, accesses[op], lanes, wide[accesses[op]])  # pyright: ignore[reportArgumentType]
        else:
            ir.block.add_ops([op.clone(values) for values in lanes])
    for values in lanes:
        add_copy(ir, list(body.ops)[len(straight) :], values)


def _add_as_fields(
    ir: Builder, access: ContiguousAccess, lanes: Sequence[Values], alignment: int
) -> None:
    """Inserts the access for every lane, each to one field of a record that spans them all."""
    op, whole = access.op, array_type(access.op.array)
    record = RecordType(len(lanes) * access.size, 1)
    type = ArrayType(record, (), None, alignment, whole.readonly, whole.space)
    offset = access.offset(ir, lambda value: lanes[0].get(value, value))
    together = ir.value(ViewOp(op.array, offset, [], type))
    for lane, values in enumerate(lanes):
        at = lane * access.size
        if isinstance(op, ViewOp):
            values[op.result] = ir.value(FieldOp(together, at, array_type(op.result)))
            continue
        own = field_type(type, whole.element, at)
        cell = ir.value(FieldOp(together, at, own))
        if isinstance(op, LoadOp):
            values[op.result] = ir.value(LoadOp(cell, []))
        else:
            ir.add(StoreOp(cell, [], values.get(op.value, op.value)))
