"""`merge-accesses`."""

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
    """Makes one access of up to 16 bytes out of those to neighbouring fields of a record.

    The record's type has to promise the alignment. Only loads and pure ops may stand between
    loads, and only pure ops between stores, so it does not matter what else the memory is part of.
    """

    name = "merge-accesses"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        most = target_of(op).vector_bytes
        ops = ops_in(op.body.block) if most else []
        blocks = {each.parent: None for each in ops if isinstance(each, FieldOp)}
        merges = [
            (record, cells)
            for block in filter(None, blocks)
            for record, run in list(_runs(block))
            for cells in _vectors(run, min(most, array_type(record).alignment))
        ]
        for record, cells in merges:
            (_load if isinstance(cells[0].op, LoadOp) else _store)(record, cells)
        if merges:
            remove_unused(op.body.block)


class _Cell(NamedTuple):
    """An access, where it lies in its record, and its place in the program."""

    offset: int
    op: LoadOp | StoreOp
    order: int

    @property
    def number(self) -> ScalarType:
        """What a vector of such cells holds."""
        element = self.op.element
        return UINT8 if element.kind == "b" else element.part if element.kind == "c" else element


def _runs(block: Block) -> Iterator[tuple[SSAValue, list[_Cell]]]:
    """The loads of each record that nothing could tell apart in time, and likewise the stores."""
    runs: dict[SSAValue, list[_Cell]] = {}
    stored: SSAValue | None = None
    for order, op in enumerate(block.ops):
        if is_pure(type(op)) and not op.regions and op is not block.last_op:
            continue
        record, offset = None, 0
        if isinstance(op, LoadOp | StoreOp) and not op.indices:
            record = op.array
            while isinstance(field := record.owner, FieldOp):
                record, offset = field.array, offset + field.offset.value.data
        goes_on_loading = isinstance(op, LoadOp) and stored is None
        goes_on_storing = isinstance(op, StoreOp) and stored is not None and record is stored
        if not (goes_on_loading or goes_on_storing):
            yield from runs.items()
            runs = {}
        stored = record if isinstance(op, StoreOp) else None
        if record is not None and isinstance(op, LoadOp | StoreOp):
            runs.setdefault(record, []).append(_Cell(offset, op, order))


def _vectors(run: list[_Cell], alignment: int) -> Iterator[list[_Cell]]:
    """Groups of cells that fill an aligned vector with numbers of one size, widest first."""
    cells = sorted(run, key=lambda cell: cell.offset)
    ends = [cell.offset + cell.op.element.size for cell in cells]
    if any(end > cell.offset for end, cell in zip(ends, cells[1:], strict=False)):
        return  # the order of overlapping cells matters
    for size in (size for size in reversed(VECTOR_BYTES) if size <= alignment):
        windows: dict[int, list[_Cell]] = {}
        for cell in cells:
            windows.setdefault(cell.offset - cell.offset % size, []).append(cell)
        cells = list[_Cell]()
        for start, group in windows.items():
            is_full = sum(cell.op.element.size for cell in group) == size
            is_full &= group[-1].offset + group[-1].op.element.size == start + size
            if is_full and len(group) > 1 and len({cell.number.size for cell in group}) == 1:
                yield group
            else:
                cells += group


def _first(ir: Builder, record: SSAValue, cell: _Cell) -> SSAValue:
    type = field_type(array_type(record), cell.number, cell.offset)
    return ir.value(FieldOp(record, cell.offset, type))


def _load(record: SSAValue, cells: list[_Cell]) -> None:
    ir = Builder.before(min(cells, key=lambda cell: cell.order).op)
    count = sum(cell.op.element.size for cell in cells) // cells[0].number.size
    numbers = iter(ir.add(LoadVectorOp(_first(ir, record, cells[0]), count)).results)
    values: list[SSAValue] = []
    for cell in cells:
        element = cell.op.element
        value = ir.bitcast(next(numbers), ir_type(cell.number))
        if element.kind == "c":
            imag = ir.bitcast(next(numbers), value.type)
            value = ir.apply(complex_dialect.CreateOp, value, imag, to=ir_type(element))
        values.append(ir.compare("ne", value, 0) if element.kind == "b" else value)
    for cell, value in zip(cells, values, strict=True):
        Rewriter.replace_op(cell.op, [], [value])


def _store(record: SSAValue, cells: list[_Cell]) -> None:
    ir = Builder.before(max(cells, key=lambda cell: cell.order).op)
    numbers: list[SSAValue] = []
    for cell in cells:
        value, kind = cell.op.operands[-1], cell.op.element.kind
        if kind == "c":
            parts = complex_dialect.ReOp, complex_dialect.ImOp
            numbers += [ir.apply(part, value, to=ir_type(cell.number)) for part in parts]
        else:
            numbers.append(ir.apply(arith.ExtUIOp, value, to=i8) if kind == "b" else value)
    numbers = [ir.bitcast(number, ir_type(cells[0].number)) for number in numbers]
    ir.add(StoreVectorOp(_first(ir, record, cells[0]), numbers))
    for cell in cells:
        Rewriter.erase_op(cell.op)
