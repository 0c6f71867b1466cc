"""Builds copies of a body: for one index, or for several adjacent indices in lockstep."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.dialects.builtin import i1
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from ...core.types.value_types import VECTOR_BYTES, ArrayType, RecordType
from ...dialects.attributes import array_type
from ...dialects.builder import Builder
from ...dialects.call_graph import ops_in
from ...dialects.ops.arrays import FieldOp, LoadOp, StoreOp, ViewOp, field_type
from ...dialects.ops.control import BlockOp, ExitOp, IfOp, LeaveOp, YieldOp
from ...dialects.ops.functions import ReturnOp
from ...dialects.ops.vectors import AddressOp
from ..analysis.affine import AffineAnalysis, ContiguousAccess

Values = dict[SSAValue, SSAValue]
_LABEL = "over.body"
_MOST_BRANCHES = 3


def _returns(op: Operation) -> bool:
    return any(isinstance(each, ReturnOp) for each in op.walk())


def _returns_early(op: Operation) -> bool:
    """Whether `op` is an `if` that ends in `return`, and has nothing in its `else`."""
    if not isinstance(op, IfOp) or op.results:
        return False
    ends = op.then_region.block.last_op, op.else_region.block.first_op
    return isinstance(ends[0], ReturnOp) and isinstance(ends[1], YieldOp)


class LockstepPlan:
    """Says which ops of a body several adjacent indices can run together.

    They stay together through the `if`s in `branches`, whenever they all take the same side.
    """

    def __init__(self, body: Block, accesses: Sequence[ContiguousAccess], branches: int) -> None:
        self._stores = [access.op for access in accesses if access.is_written]
        self._most = branches
        self.ops: set[Operation] = set()
        self.branches: set[Operation] = set()
        self._add(body, is_body=True)

    def has_store(self, inside: Operation | Block) -> bool:
        return any(map(inside.is_ancestor, self._stores))

    def _add(self, block: Block, *, is_body: bool) -> None:
        for op in list(block.ops)[:-1]:
            may_branch = len(self.branches) < self._most
            if _returns(op):
                if not (is_body and may_branch and _returns_early(op)):
                    return
                self.branches.add(op)
            elif may_branch and isinstance(op, IfOp) and self.has_store(op) and _rejoins(op):
                self.branches.add(op)
                for region in op.regions:
                    self._add(region.block, is_body=False)
            self.ops.add(op)


def _rejoins(op: IfOp) -> bool:
    """Whether control leaves `op` only at its end, or by raising, and `op` gives no value."""
    exits = (each for each in op.walk() if isinstance(each, ExitOp))
    is_closed = all((target := each.target()) and op.is_ancestor(target) for each in exits)
    ends = (region.block.last_op for region in op.regions)
    return not op.results and is_closed and all(isinstance(end, YieldOp) for end in ends)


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


def _alignment_for(access: ContiguousAccess, width: int, vector_bytes: int) -> int | None:
    """Returns the alignment needed to access `width` elements at once, or None if impossible."""
    alignment = math.gcd(vector_bytes, width * access.size)
    return alignment if alignment in VECTOR_BYTES and not access.shift % alignment else None


@dataclass(frozen=True)
class Vectors:
    """How many adjacent indices a thread takes, and which accesses then become vectors."""

    width: int
    plan: LockstepPlan
    wide: Mapping[ContiguousAccess, int]
    """Those accesses, each with the alignment that it needs."""

    def build_alignment_test(
        self, ir: Builder, at_zero: Callable[[SSAValue], SSAValue]
    ) -> SSAValue:
        """Builds a test that the vectors are aligned. `at_zero` gives a value at position 0."""
        is_aligned = ir.constant(1, i1)
        for access, alignment in self.wide.items():
            address = ir.value(AddressOp(access.op.array))
            address = ir.apply(arith.AddiOp, address, access.offset(ir, at_zero))
            excess = ir.apply(arith.AndIOp, address, ir.constant(alignment - 1))
            is_aligned = ir.apply(arith.AndIOp, is_aligned, ir.compare("eq", excess, 0))
        return is_aligned

    def add_lockstep(self, ir: Builder, body: Block, lanes: Sequence[Values]) -> None:
        _Lockstep(ir, self.plan, self.wide).add(body, lanes)


def choose_vectors(
    body: Block, affine: AffineAnalysis, vector_bytes: int, most: int
) -> Vectors | None:
    """Chooses enough indices to fill a vector, but at most `most`. Returns None if none help."""
    accesses = affine.contiguous
    width = min((vector_bytes // math.gcd(vector_bytes, s.size) for s in accesses), default=1)
    while width > max(most, 1):
        width //= 2
    # Each branch that the lanes may take together adds about one more copy for each.
    plan = LockstepPlan(body, accesses, min(most // width - 1, _MOST_BRANCHES))
    wide = {
        access: alignment
        for access in accesses
        if access.op in plan.ops and (alignment := _alignment_for(access, width, vector_bytes))
    }
    # A store that cannot be a vector would write only part of each memory sector at a time.
    exits = [op for op in plan.branches if _returns_early(op)]
    usual = (s for s in accesses if not any(op.is_ancestor(s.op) for op in exits))
    scatters = any(s.is_written and s not in wide and s.size * width >= 4 for s in usual)
    scatters |= any(_stores_through_a_moving_view(op, affine) for op in ops_in(body))
    # An access that skips elements would touch a sector of its own in each thread.
    if width == 1 or scatters or not wide or len(affine.strided) > len(wide):
        return None
    return Vectors(width, plan, wide)


def _stores_through_a_moving_view(op: Operation, affine: AffineAnalysis) -> bool:
    """Whether `op` stores to a row or a column whose start moves with the position."""
    view = op.array.owner if isinstance(op, StoreOp) else None
    form = affine.forms.get(view.offset) if isinstance(view, ViewOp) and view.layout else None
    return bool(form and form.slope)


class _Lockstep:
    """Inserts a copy of a body for each lane, and runs each op for all lanes before the next.

    Separate threads could run in that order too, so no test for overlap is needed. The adjacent
    elements of each access in `wide` become the fields of one record, with the alignment that
    `wide` gives, which `merge-accesses` turns into a vector access.
    """

    def __init__(
        self, ir: Builder, plan: LockstepPlan, wide: Mapping[ContiguousAccess, int]
    ) -> None:
        self._ir, self._plan, self._wide = ir, plan, wide
        self._accesses: dict[Operation, ContiguousAccess] = {access.op: access for access in wide}

    def add(self, block: Block, lanes: Sequence[Values]) -> None:
        """Inserts the ops of a body, or those of one side of an `if` in it."""
        ir, ops = self._ir, list(block.ops)
        for at, op in enumerate(ops):
            if isinstance(op, YieldOp):
                return None
            if op not in self._plan.ops:
                return self._add_apart(ops[at:], lanes)
            if access := self._accesses.get(op):
                _add_as_fields(Builder(ir.block, op.location), access, lanes, self._wide[access])
            elif not (isinstance(op, IfOp) and op in self._plan.branches):
                ir.block.add_ops([op.clone(values) for values in lanes])
            elif _returns_early(op):
                with ir.when(self._combine(arith.OrIOp, op, lanes)):
                    self._add_apart(ops[at:], lanes)
                    ir.add(ReturnOp())
            else:
                self._add_branch(op, lanes)
        return None

    def _add_apart(self, ops: Sequence[Operation], lanes: Sequence[Values]) -> None:
        for values in lanes:
            add_copy(self._ir, ops, dict(values))

    def _combine(self, cls: type[Operation], op: IfOp, lanes: Sequence[Values]) -> SSAValue:
        conditions = [values.get(op.condition, op.condition) for values in lanes]
        return functools.reduce(functools.partial(self._ir.apply, cls), conditions)

    def _add_branch(self, op: IfOp, lanes: Sequence[Values]) -> None:
        """Inserts an `if`, with a lockstep copy of each side that has a contiguous store."""
        ir, is_together = self._ir, list[SSAValue]()
        for region in op.regions:
            if self._plan.has_store(region.block):
                if region is op.then_region:
                    is_together.append(self._combine(arith.AndIOp, op, lanes))
                else:
                    is_together.append(ir.invert(self._combine(arith.OrIOp, op, lanes)))
                with ir.when(is_together[-1]):
                    self.add(region.block, [dict(values) for values in lanes])
        either = functools.reduce(functools.partial(ir.apply, arith.OrIOp), is_together)
        with ir.when(ir.invert(either)):
            ir.block.add_ops([op.clone(dict(values)) for values in lanes])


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
