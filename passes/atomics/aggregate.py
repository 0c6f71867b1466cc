"""`aggregate-atomics`: replaces several atomic adds, of a warp or of a thread, with one."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp, i32, i64
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...core.targets.memory_model import Scope, Update
from ...core.types.value_types import Space
from ...dialects import module as header
from ...dialects.attributes import array_type
from ...dialects.builder import Builder, constant_value
from ...dialects.call_graph import CallGraph
from ...dialects.ops.arrays import (
    AllocOp,
    ExtentOp,
    FieldOp,
    StrideOp,
    ViewOp,
)
from ...dialects.ops.atomics import AtomicRmwOp
from ...dialects.ops.control import ContinueOp, ForOp, IfOp, YieldOp
from ...dialects.ops.functions import ArgumentOp, FuncOp
from ...dialects.ops.vectors import AddressOp
from ...dialects.ops.warps import ActiveOp, BallotOp, LaneOp
from ..analysis.aliasing import ArrayOrigins
from ..analysis.launch import LaunchFacts
from ..loops.unroll import copy_iteration, trip_count
from ..scalars.simplify import simplify
from ..shuffles import shuffled
from .loop_adds import sink_adds
from .relaxed_adds import MOST_ADDS, groups_of_adds, is_plain_add, split_constant
from .vector_adds import join_adds

CONTENDED = "contended"
"""An attribute of an atomic add whose element is likely to be the same in all lanes of a warp."""

STRIPE = "stripe"
"""An attribute of a view that is the same in all threads of a block."""

_MOST_COPIES, _MOST_OPS = 8, 600
"""The most iterations that a loop runs at once to gather adds, and the most ops that they have."""


@dataclass(frozen=True)
class AggregateAtomics(ModulePass):
    """Sums the values of each `contended` relaxed add of floats over the warp, by shuffles.

    Several adds to one array share the shuffles, after which one lane has the sum of each. The
    code tests that all lanes are there and have the same addresses, so the attribute is only a
    hint. `differentiate` sets it where all lanes read one element.

    Before that, a loop's adds to one element become one add after the loop, which is all that
    happens on the CPU. Where the target can, a thread's adds to adjacent float32 become one too.
    """

    name = "aggregate-atomics"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if (target := header.target_of(op)).vector_bytes and header.walk_of(op):
            simplify(op)  # `coarsen` has left each of a thread's indices with views of its own
        origins, graph = ArrayOrigins(op, LaunchFacts(op)), CallGraph(op)
        for loop in (each for each in graph.ops[graph.entry] if isinstance(each, ForOp)):
            sink_adds(loop, origins)
        graph = CallGraph(op)
        marked = [each for each in graph.ops[graph.entry] if CONTENDED in each.attributes]
        for each in marked:
            if not (target.vector_bytes and is_plain_add(each)):
                del each.attributes[CONTENDED]
        blocks = {each.parent: None for each in graph.ops[graph.entry] if is_plain_add(each)}
        for block in filter(None, blocks) if target.has_vector_atomics else ():
            if join_adds(block, origins):
                header.fix_target(op)
        for block in {each.parent: None for each in marked if CONTENDED in each.attributes}:
            assert block is not None
            header.set_warp_size(op, target.warp_size)
            if isinstance(loop := block.parent_op(), ForOp):
                _unroll_partly(loop)
            for group in list(groups_of_adds(block, origins, _scope_if_contended)):
                _aggregate(group, target.warp_size)


def _unroll_partly(loop: ForOp) -> None:
    """Makes a loop of constant length run several iterations at once, so that their adds meet."""
    (index, *_), (*ops, last) = loop.body.block.args, loop.body.ops
    trips, step = trip_count(loop), constant_value(loop.step)
    if not (trips and step and isinstance(last, ContinueOp)) or any(op.regions for op in ops):
        return
    adds = Counter(op.operands[0] for op in ops if CONTENDED in op.attributes)
    most = min(MOST_ADDS // max(adds.values()), _MOST_COPIES, _MOST_OPS // len(ops))
    copies = next((count for count in range(most, 1, -1) if trips % count == 0), 1)
    ir, passed = Builder.before(last), list(last.operands)
    for copy in range(1, copies):
        later = ir.apply(arith.AddiOp, index, ir.constant(copy * step, index.type))
        last.operands = copy_iteration(loop.body.block, ops, passed, [later, *last.operands], last)
    loop.operands[2] = Builder.before(loop).constant(copies * step, index.type)


def _scope_if_contended(op: AtomicRmwOp) -> Scope | None:
    return op.scope if CONTENDED in op.attributes else None


def _is_whole(array: SSAValue) -> bool:
    """Returns whether `array` is an argument of the kernel or an allocation, and so no view."""
    owner = array.owner
    if isinstance(owner, Block):
        return isinstance(owner.parent_op(), FuncOp)
    return isinstance(owner, AllocOp | ArgumentOp)


def _placing(ir: Builder, array: SSAValue) -> Iterator[SSAValue]:
    """Yields integers that decide where the elements of `array` lie."""
    if isinstance(op := array.owner, ViewOp) and STRIPE not in op.attributes:
        yield from (op.offset, *op.layout[len(op.layout) // 2 :])
    if isinstance(op, ViewOp | FieldOp):
        yield from _placing(ir, op.array)
    elif not _is_whole(array):
        yield ir.value(AddressOp(array))
        yield from (ir.value(StrideOp(array, axis)) for axis in range(array_type(array).ndim))


def _varying_part(value: SSAValue) -> SSAValue | None:
    """Returns an integer without its constant terms, or None if it is the same in all threads."""
    part, _ = split_constant(value)
    op = part and part.owner
    return None if isinstance(op, StrideOp | ExtentOp) and _is_whole(op.array) else part


def _lanes_agree(ir: Builder, group: Sequence[AtomicRmwOp], everyone: SSAValue) -> SSAValue:
    """Inserts the test that all lanes are there, and that each add has one address in them all."""
    array, present = group[0].array, ir.value(ActiveOp())
    is_whole = ir.compare("eq", present, everyone)
    numbers = (*_placing(ir, array), *(index for op in group for index in op.indices))
    if not (varying := [x for x in dict.fromkeys(map(_varying_part, numbers)) if x]):
        return is_whole
    with ir.inside(test := Block()):
        is_same = is_whole
        for value in varying:
            is_short = array_type(array).space is Space.SHARED or value.type != i64
            own = ir.resize(value, i32) if is_short else value
            first = shuffled(ir, everyone, own, ir.constant(0))
            is_same = ir.apply(arith.AndIOp, is_same, ir.compare("eq", own, first))
        ir.add(YieldOp([ir.value(BallotOp(everyone, is_same))]))
    with ir.inside(no_test := Block()):
        ir.add(YieldOp([present]))
    return ir.compare("eq", ir.value(IfOp(is_whole, test, no_test, [i64])), everyone)


def _add_together(ir: Builder, group: Sequence[AtomicRmwOp], lanes: int) -> None:
    """Inserts code after which lane `k` has the sum of the `k`-th add, and carries that out.

    In each step two lanes trade halves of their values, so `n` values take about `n` shuffles.
    """
    lane, everyone = ir.value(LaneOp()), ir.constant(2**lanes - 1)
    rows = [[op.value, *(ir.resize(x, i64, signed=True) for x in op.indices)] for op in group]
    for bit in (1 << at for at in range(lanes.bit_length() - 1)):
        other = ir.apply(arith.XOrIOp, lane, ir.constant(bit))
        is_upper = ir.compare("ne", ir.apply(arith.AndIOp, lane, ir.constant(bit)), 0)

        def either(lower: SSAValue, upper: SSAValue, is_upper: SSAValue = is_upper) -> SSAValue:
            return lower if lower is upper else ir.select(is_upper, upper, lower)

        pairs, rows = zip(rows[::2], [*rows[1::2], rows[-1]], strict=False), list[list[SSAValue]]()
        for lower, upper in pairs:
            kept, *indices = map(either, lower, upper)
            taken = shuffled(ir, everyone, either(upper[0], lower[0]), other)
            rows.append([ir.apply(arith.AddfOp, kept, taken), *indices])
    with ir.when(ir.compare("slt", lane, len(group))):
        (total, *indices), first = rows[0], group[0]
        ir.add(AtomicRmwOp(Update.ADD, first.array, indices, total, first.order, first.scope))


def _aggregate(group: Sequence[AtomicRmwOp], lanes: int) -> None:
    for op in group:
        del op.attributes[CONTENDED]
    ir = Builder.before(group[-1])
    agree = _lanes_agree(ir, group, ir.constant(2**lanes - 1))
    with ir.inside(together := Block()):
        _add_together(ir, group, lanes)
        ir.add(YieldOp())
    with ir.inside(apart := Block()):
        apart.add_ops([op.clone() for op in group])
        ir.add(YieldOp())
    ir.add(IfOp(agree, together, apart))
    for op in group:
        Rewriter.erase_op(op)
