"""Rewrites active collectives and vector accesses as plain accesses, which have derivatives.

A sum over a group stays an op, since its derivative is the same sum. Other collectives pass their
values through shared memory.
"""

from collections.abc import Sequence

from xdsl.dialects import arith, math
from xdsl.dialects.builtin import i1
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from ...core.targets.geometry import MAX_THREADS, Axis, Coordinate
from ...core.types.value_types import ArrayType, Space
from ...dialects import module as header
from ...dialects.attributes import array_type, number_type_for
from ...dialects.builder import Builder
from ...dialects.call_graph import ops_in
from ...dialects.ops.arrays import AllocOp, LoadOp, StoreOp, ViewOp
from ...dialects.ops.collectives import (
    CollectiveOp,
    CollectiveReduceOp,
    CollectiveScanOp,
    CollectiveShuffleOp,
    CombiningOp,
    ThreadGroup,
)
from ...dialects.ops.threads import BarrierOp, CoordinateOp
from ...dialects.ops.vectors import (
    CommitCopiesOp,
    CopyAsyncOp,
    LoadVectorOp,
    StoreVectorOp,
    WaitCopiesOp,
)
from ...dialects.ops.warps import BallotOp, LaneOp, WarpSyncOp
from .variables import Variables, terminator


def new_array(ir: Builder, type: Attribute, shape: tuple[int, ...], space: Space) -> SSAValue:
    """Inserts the allocation of a dense array of numbers of an IR type."""
    element = number_type_for(type)
    assert element is not None
    unit_axis = len(shape) - 1 if shape else None
    return ir.value(AllocOp(ArrayType(element, shape, unit_axis, element.alignment, False, space)))


def flat_position(ir: Builder, index: Coordinate, size: Coordinate) -> tuple[SSAValue, SSAValue]:
    """Inserts code for a position with x, y and z flattened, and for the number of positions."""
    position, count = ir.constant(0), ir.constant(1)
    for axis in Axis:
        own = ir.apply(arith.MuliOp, ir.value(CoordinateOp(index, axis)), count)
        position = ir.apply(arith.AddiOp, position, own)
        count = ir.apply(arith.MuliOp, count, ir.value(CoordinateOp(size, axis)))
    return position, count


def inline_copy(
    ir: Builder, body: Block, arguments: Sequence[SSAValue], outer: dict[SSAValue, SSAValue]
) -> list[SSAValue]:
    """Inserts a copy of a region that is a function, and returns the values that it yields."""
    outer.update(zip(body.args, arguments, strict=True))
    location = ir.location
    for op in list(body.ops)[:-1]:
        ir.location = op.location
        ir.add(op.clone(outer))
    ir.location = location
    return [outer.get(value, value) for value in terminator(body).operands]


def combined(
    ir: Builder, op: CombiningOp, earlier: Sequence[SSAValue], later: Sequence[SSAValue]
) -> list[SSAValue]:
    return inline_copy(ir, op.body.block, [*earlier, *later], {})


def is_sum(op: CombiningOp) -> bool:
    """Returns whether the body of `op` only adds its two sides, number by number."""
    body, count = op.body.block, len(op.values)
    return len(body.ops) == count + 1 and all(
        isinstance(add := value.owner, arith.AddfOp | arith.AddiOp)
        and set(add.operands) == {body.args[at], body.args[count + at]}
        for at, value in enumerate(terminator(body).operands)
    )


def split_vectors(block: Block) -> None:
    """Replaces each vector access and asynchronous copy by plain accesses."""
    for op in ops_in(block):
        ir = Builder.before(op)
        if isinstance(op, LoadVectorOp):
            places = _elements(ir, op.first, len(op.results))
            Rewriter.replace_op(op, [], [ir.value(LoadOp(place, [])) for place in places])
            continue
        if isinstance(op, StoreVectorOp):
            for place, value in zip(
                _elements(ir, op.first, len(op.values)), op.values, strict=True
            ):
                ir.add(StoreOp(place, [], value))
        elif isinstance(op, CopyAsyncOp):
            count = op.size.value.data // array_type(op.source).element.size
            for to, source in zip(*(_elements(ir, x, count) for x in op.operands), strict=True):
                ir.add(StoreOp(to, [], ir.value(LoadOp(source, []))))
        elif not isinstance(op, CommitCopiesOp | WaitCopiesOp):
            continue
        Rewriter.erase_op(op)


def _elements(ir: Builder, first: SSAValue, count: int) -> list[SSAValue]:
    type = array_type(first)
    offsets = (ir.constant(at * type.element.size) for at in range(count))
    return [ir.value(ViewOp(first, offset, [], type)) for offset in offsets]


def stays_an_op(op: Operation) -> bool:
    return isinstance(op, CollectiveReduceOp) and is_sum(op)


class Exchanges:
    """Expands the collectives of one kernel. They share one array for each type of number."""

    def __init__(self, body: Block) -> None:
        assert body.first_op is not None
        self._start = Builder.before(body.first_op)
        self._lanes = header.target_of(body.first_op).warp_size
        self._most = header.options_of(body.first_op).max_threads or MAX_THREADS
        self._rank, self._threads = flat_position(
            self._start, Coordinate.THREAD_IDX, Coordinate.BLOCK_DIM
        )
        self._arrays: dict[Attribute, SSAValue] = {}

    def expand(self, op: CollectiveOp) -> None:
        ir, members = Builder.before(op), None
        if not (isinstance(op, CombiningOp) and op.group is ThreadGroup.BLOCK):
            mask = op.mask or ir.constant(2**self._lanes - 1)
            members = ir.value(BallotOp(mask, ir.constant(1, i1)))
        own = self._rank if members is None else ir.value(LaneOp())
        if isinstance(op, CollectiveShuffleOp):
            assert members is not None
            within = ir.apply(arith.AndIOp, op.lane, ir.constant(self._lanes - 1))
            is_member = ir.resize(ir.apply(arith.ShRUIOp, members, within), i1)
            exists = ir.apply(arith.AndIOp, is_member, ir.compare("eq", within, op.lane))
            results = self._fetch(ir, op.values, ir.select(exists, op.lane, own), members)
        else:
            assert isinstance(op, CombiningOp)
            results = self._combine(ir, op, own, members)
        Rewriter.replace_op(op, [], results)

    def _fetch(
        self, ir: Builder, values: Sequence[SSAValue], source: SSAValue, members: SSAValue | None
    ) -> list[SSAValue]:
        """Returns the values of another lane among `members`, or with None of another thread."""
        if members is not None:
            first = ir.apply(arith.SubiOp, self._rank, ir.value(LaneOp()))
            source = ir.apply(arith.AddiOp, first, source)
        found: list[SSAValue] = []
        for value in values:
            if (array := self._arrays.get(value.type)) is None:
                array = new_array(self._start, value.type, (self._most,), Space.SHARED)
                self._arrays[value.type] = array
            ir.add(StoreOp(array, [self._rank], value))
            ir.add(WarpSyncOp(members) if members else BarrierOp())
            found.append(ir.value(LoadOp(array, [source])))
            ir.add(WarpSyncOp(members) if members else BarrierOp())
        return found

    def _combine(
        self, ir: Builder, op: CombiningOp, own: SSAValue, members: SSAValue | None
    ) -> list[SSAValue]:
        """Scans by doubling. Each thread points at the last one that its total does not cover."""
        one = ir.constant(1)
        if members is None:
            before, last = (ir.apply(arith.SubiOp, x, one) for x in (own, self._threads))
        else:
            lower = ir.apply(arith.SubiOp, ir.apply(arith.ShLIOp, one, own), one)
            before, last = (
                _highest(ir, ir.apply(arith.AndIOp, members, lower)),
                _highest(ir, members),
            )
        totals, link = list(op.values), before
        for step in range(((self._lanes if members else self._most) - 1).bit_length()):
            has_more = ir.compare("sge", link, 0)
            source = ir.select(has_more, link, own)
            totals = _joined(
                ir, op, has_more, self._fetch(ir, totals, source, members), totals, totals
            )
            if members is None:
                link = ir.apply(arith.SubiOp, link, ir.constant(1 << step))
            else:
                link = ir.value(CollectiveShuffleOp([link], source, members))
        if not isinstance(op, CollectiveScanOp):
            return self._fetch(ir, totals, last, members)
        if not op.exclusive:
            return combined(ir, op, op.initial, totals) if op.initial else totals
        has_earlier = ir.compare("sge", before, 0)
        earlier = self._fetch(ir, totals, ir.select(has_earlier, before, own), members)
        return _joined(ir, op, has_earlier, op.initial, earlier, op.initial)


def _highest(ir: Builder, bits: SSAValue) -> SSAValue:
    """Returns the position of the highest bit that is set, or -1."""
    return ir.apply(arith.SubiOp, ir.constant(63), ir.apply(math.CountLeadingZerosOp, bits))


def _joined(
    ir: Builder,
    op: CombiningOp,
    condition: SSAValue,
    earlier: Sequence[SSAValue],
    later: Sequence[SSAValue],
    otherwise: Sequence[SSAValue],
) -> list[SSAValue]:
    variables = Variables(ir)
    variables.values.update(enumerate(otherwise))
    assign = lambda: variables.values.update(enumerate(combined(ir, op, earlier, later)))  # noqa: E731
    variables.branch(condition, assign)
    return [variables[at] for at in range(len(otherwise))]
