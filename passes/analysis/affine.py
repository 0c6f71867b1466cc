"""Finds the values that are affine in a loop's or a launch's index, and the contiguous accesses."""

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


class AffineForm(NamedTuple):
    """A value of the form `slope * position + term`, plus an unknown that is invariant."""

    slope: int
    term: int = 0


class ContiguousAccess(NamedTuple):
    """An access, or the view of a record, that moves to the next element at each position."""

    op: LoadOp | StoreOp | ViewOp
    size: int
    shift: int
    """The constant part of the byte offset, which limits the alignment."""

    @property
    def is_written(self) -> bool:
        """Whether the access is a store, or the view of a record whose field is stored to."""
        pending: list[Operation] = [self.op]
        for op in pending:
            if isinstance(op, ViewOp | FieldOp):
                pending += [use.operation for use in op.result.uses]
        return any(isinstance(op, StoreOp) for op in pending)

    def offset(self, ir: Builder, value_of: Callable[[SSAValue], SSAValue]) -> SSAValue:
        """Builds the element's byte offset in its array. `value_of` maps the op's operands."""
        if isinstance(self.op, ViewOp):
            return value_of(self.op.offset)
        total = ir.constant(0)
        for axis, index in enumerate(self.op.indices):
            stride = ir.value(StrideOp(self.op.array, axis))
            total = ir.apply(arith.AddiOp, total, ir.apply(arith.MuliOp, value_of(index), stride))
        return total


class AffineAnalysis:
    """Analyses a body as a function of `position`, which is one of its arguments.

    The other arguments are invariant, except those in `varying`. The results assume that every
    index is in range, so that `kernel.index` gives its operand unchanged.
    """

    def __init__(self, body: Block, position: SSAValue, varying: Sequence[SSAValue] = ()) -> None:
        ops = ops_in(body)
        own = {*varying, *(x for op in ops for x in op.results)}
        own.update(x for op in ops for r in op.regions for b in r.blocks for x in b.args)
        self.position = position
        self.forms = {
            x: AffineForm(0, _known(x) or 0) for op in ops for x in op.operands if x not in own
        }
        """The form of each value that can be computed from the position before the body runs."""
        self.forms[position] = AffineForm(1)
        self.ops: list[Operation] = []
        """The body's ops whose results are in `forms`, in program order."""
        self.contiguous: list[ContiguousAccess] = []
        self.strided: list[LoadOp | StoreOp] = []
        """The accesses that move along a row by more than one element at each position."""
        for op in ops:
            if form := self._form(op):
                self.forms[op.results[0]] = form
                self.ops.append(op)
            elif access := self._contiguous_access(op):
                self.contiguous.append(access)
            elif isinstance(op, LoadOp | StoreOp) and self._skips_elements(op):
                self.strided.append(op)

    @property
    def has_checks(self) -> bool:
        """Whether any `kernel.index` is affine, so that a guard could replace it."""
        return any(isinstance(op, IndexOp) for op in self.ops)

    def _form(self, op: Operation) -> AffineForm | None:
        """Returns the affine form of the result of `op`, if it has one."""
        if len(op.results) != 1 or op.regions or not all(x in self.forms for x in op.operands):
            return None
        forms = [self.forms[operand] for operand in op.operands]
        if isinstance(op, IndexOp):
            return forms[0] if abs(forms[0].slope) <= 1 and not forms[1].slope else None
        if (known := _known(op.results[0])) is not None:
            return AffineForm(0, known)
        if op.results[0].type == i64 and (form := _arithmetic(op, forms)):
            return form
        return (
            AffineForm(0) if is_speculable(op) and not any(form.slope for form in forms) else None
        )

    def _skips_elements(self, op: LoadOp | StoreOp) -> bool:
        if (axis := array_type(op.array).unit_axis) is None:
            return False
        index = op.indices[axis]
        form = self.forms.get(index.owner.index if isinstance(index.owner, IndexOp) else index)
        return form is not None and abs(form.slope) > 1

    def _contiguous_access(self, op: Operation) -> ContiguousAccess | None:
        if not (isinstance(op, LoadOp | StoreOp | ViewOp) and op.array in self.forms):
            return None
        if isinstance(op, ViewOp):
            size, form = array_type(op.result).element.size, self.forms.get(op.offset)
            is_contiguous = form and size and form.slope == size and not op.layout
            return ContiguousAccess(op, size, form.term) if form and is_contiguous else None
        type, forms = array_type(op.array), [self.forms.get(index) for index in op.indices]
        slopes = [int(axis == type.unit_axis) for axis in range(type.ndim)]
        if type.unit_axis is None or [form and form.slope for form in forms] != slopes:
            return None
        size = type.element.size
        return ContiguousAccess(op, size, size * self.forms[op.indices[type.unit_axis]].term)


def _known(value: SSAValue) -> int | None:
    """Returns the value of a constant, or of a stride that the array's type determines."""
    op = value.owner
    if isinstance(op, StrideOp) and (type := array_type(op.array)).unit_axis == op.axis.value.data:
        return type.element.size
    return constant_value(value)


def _arithmetic(op: Operation, forms: Sequence[AffineForm]) -> AffineForm | None:
    """Returns the affine form of a sum, a difference, or a product with a constant."""
    if isinstance(op, arith.AddiOp | arith.SubiOp):
        (a, b), sign = forms, 1 if isinstance(op, arith.AddiOp) else -1
        return AffineForm(a.slope + sign * b.slope, a.term + sign * b.term)
    if isinstance(op, arith.MuliOp):
        for form, other in zip(forms, (op.rhs, op.lhs), strict=True):
            if (factor := _known(other)) is not None:
                return AffineForm(form.slope * factor, form.term * factor)
    return None
