"""`merge-accesses`: joins adjacent loads or stores into vector accesses."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects import complex as complex_dialect
from xdsl.dialects.builtin import ModuleOp, i8
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ..core.types.value_types import UINT8, VECTOR_BYTES, ScalarType
from ..dialects.attributes import array_type, ir_type
from ..dialects.builder import Builder
from ..dialects.call_graph import ops_in
from ..dialects.cleanup import remove_unused
from ..dialects.effects import is_pure
from ..dialects.module import target_of
from ..dialects.ops.arrays import FieldOp, LoadOp, StoreOp, field_type
from ..dialects.ops.vectors import LoadVectorOp, StoreVectorOp


@dataclass(frozen=True)
class MergeAccesses(ModulePass):
    """Merges accesses to adjacent fields of a record into vector accesses of up to 16 bytes.

    The record's type has to guarantee the alignment. Only loads and pure ops may stand between
    merged loads, and only pure ops between merged stores, so the pass needs no alias analysis.
    """

    name = "merge-accesses"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        most = target_of(op).vector_bytes
        ops = ops_in(op.body.block) if most else []
        blocks = {each.parent: None for each in ops if isinstance(each, FieldOp)}
        merges = [
            (record, accesses)
            for block in filter(None, blocks)
            for record, run in list(_runs(block))
            for accesses in _vectors(run, min(most, array_type(record).alignment))
        ]
        for record, accesses in merges:
            (_load if isinstance(accesses[0].op, LoadOp) else _store)(record, accesses)
        if merges:
            remove_unused(op.body.block)


class _FieldAccess(NamedTuple):
    """An access to a field, with its byte offset in the record and its position in the block."""

    offset: int
    op: LoadOp | StoreOp
    order: int

    @property
    def number(self) -> ScalarType:
        """The element type of a vector of such fields."""
        element = self.op.element
        return UINT8 if element.kind == "b" else element.part if element.kind == "c" else element


def _runs(block: Block) -> Iterator[tuple[SSAValue, list[_FieldAccess]]]:
    """Yields each record with a run of its loads, or of its stores, that nothing else separates."""
    runs: dict[SSAValue, list[_FieldAccess]] = {}
    stored: SSAValue | None = None
    for order, op in enumerate(block.ops):
        if is_pure(type(op)) and not op.regions and op is not block.last_op:
            continue
        record, offset = None, 0
        if isinstance(op, LoadOp | StoreOp) and not op.indices:
            record = op.array
            while isinstance(field := record.owner, FieldOp):
                record, offset = field.array, offset + field.offset.value.data
        continues_loads = isinstance(op, LoadOp) and stored is None
        continues_stores = isinstance(op, StoreOp) and stored is not None and record is stored
        if not (continues_loads or continues_stores):
            yield from runs.items()
            runs = {}
        stored = record if isinstance(op, StoreOp) else None
        if record is not None and isinstance(op, LoadOp | StoreOp):
            runs.setdefault(record, []).append(_FieldAccess(offset, op, order))


def _vectors(run: list[_FieldAccess], alignment: int) -> Iterator[list[_FieldAccess]]:
    """Yields groups of accesses that fill an aligned vector with equal sizes, widest first."""
    accesses = sorted(run, key=lambda access: access.offset)
    ends = [access.offset + access.op.element.size for access in accesses]
    if any(end > access.offset for end, access in zip(ends, accesses[1:], strict=False)):
        return  # overlapping accesses must keep their order
    for size in (size for size in reversed(VECTOR_BYTES) if size <= alignment):
        windows: dict[int, list[_FieldAccess]] = {}
        for access in accesses:
            windows.setdefault(access.offset - access.offset % size, []).append(access)
        accesses = list[_FieldAccess]()
        for start, group in windows.items():
            is_full = sum(access.op.element.size for access in group) == size
            is_full &= group[-1].offset + group[-1].op.element.size == start + size
            if is_full and len(group) > 1 and len({access.number.size for access in group}) == 1:
                yield group
            else:
                accesses += group


def _first(ir: Builder, record: SSAValue, access: _FieldAccess) -> SSAValue:
    """Builds the 0-d view at which a vector access starts."""
    type = field_type(array_type(record), access.number, access.offset)
    return ir.value(FieldOp(record, access.offset, type))


def _load(record: SSAValue, accesses: list[_FieldAccess]) -> None:
    """Replaces the loads by one vector load, at the position of the first."""
    ir = Builder.before(min(accesses, key=lambda access: access.order).op)
    count = sum(access.op.element.size for access in accesses) // accesses[0].number.size
    numbers = iter(ir.add(LoadVectorOp(_first(ir, record, accesses[0]), count)).results)
    values: list[SSAValue] = []
    for access in accesses:
        element = access.op.element
        value = ir.bitcast(next(numbers), ir_type(access.number))
        if element.kind == "c":
            imag = ir.bitcast(next(numbers), value.type)
            value = ir.apply(complex_dialect.CreateOp, value, imag, to=ir_type(element))
        values.append(ir.compare("ne", value, 0) if element.kind == "b" else value)
    for access, value in zip(accesses, values, strict=True):
        Rewriter.replace_op(access.op, [], [value])


def _store(record: SSAValue, accesses: list[_FieldAccess]) -> None:
    """Replaces the stores by one vector store, at the position of the last."""
    ir = Builder.before(max(accesses, key=lambda access: access.order).op)
    numbers: list[SSAValue] = []
    for access in accesses:
        value, kind = access.op.operands[-1], access.op.element.kind
        if kind == "c":
            parts = complex_dialect.ReOp, complex_dialect.ImOp
            numbers += [ir.apply(part, value, to=ir_type(access.number)) for part in parts]
        else:
            numbers.append(ir.apply(arith.ExtUIOp, value, to=i8) if kind == "b" else value)
    numbers = [ir.bitcast(number, ir_type(accesses[0].number)) for number in numbers]
    ir.add(StoreVectorOp(_first(ir, record, accesses[0]), numbers))
    for access in accesses:
        Rewriter.erase_op(access.op)
