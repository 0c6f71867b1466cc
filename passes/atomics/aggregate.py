"""`aggregate-atomics`: lets a warp whose lanes all add to one element do so with one atomic."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp, f32, f64, i32, i64
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...core.targets.memory_model import Ordering, Update
from ...core.types.value_types import Space
from ...dialects import module as header
from ...dialects.attributes import array_type
from ...dialects.builder import Builder
from ...dialects.call_graph import CallGraph
from ...dialects.ops.arrays import StrideOp
from ...dialects.ops.atomics import AtomicRmwOp
from ...dialects.ops.control import IfOp, YieldOp
from ...dialects.ops.vectors import AddressOp
from ...dialects.ops.warps import ActiveOp, BallotOp, LaneOp, ShuffleOp

CONTENDED = "contended"
"""An attribute of an atomic add whose element is likely to be the same in all lanes of a warp."""


@dataclass(frozen=True)
class AggregateAtomics(ModulePass):
    """Sums the values of each `contended` relaxed add of floats over the warp, by shuffles.

    The code tests that all lanes are there and have the same address, so the attribute is only a
    hint. `differentiate` sets it where all lanes read one element. The CPU's code is left alone.
    """

    name = "aggregate-atomics"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        graph, target = CallGraph(op), header.target_of(op)
        for each in graph.ops[graph.entry]:
            if not (isinstance(each, AtomicRmwOp) and each.attributes.pop(CONTENDED, None)):
                continue
            is_plain = (each.kind, each.order) == (Update.ADD, Ordering.RELAXED)
            is_plain &= each.value.type in (f32, f64) and not each.result.first_use
            if is_plain and target.vector_bytes:
                header.set_warp_size(op, target.warp_size)
                _aggregate(each, target.warp_size)


def _shuffled(ir: Builder, mask: SSAValue, value: SSAValue, lane: SSAValue) -> SSAValue:
    if value.type in (i32, f32):
        return ir.bitcast(ir.value(ShuffleOp(mask, ir.bitcast(value, i32), lane)), value.type)
    bits, half = ir.bitcast(value, i64), ir.constant(32)
    halves = bits, ir.apply(arith.ShRUIOp, bits, half)
    low, high = (ir.resize(_shuffled(ir, mask, ir.resize(x, i32), lane), i64) for x in halves)
    return ir.bitcast(ir.apply(arith.OrIOp, low, ir.apply(arith.ShLIOp, high, half)), value.type)


def _aggregate(op: AtomicRmwOp, lanes: int) -> None:
    ir = Builder.before(op)
    address = ir.value(AddressOp(op.array))
    for axis, index in enumerate(op.indices):
        offset = ir.apply(arith.MuliOp, ir.resize(index, i64), ir.value(StrideOp(op.array, axis)))
        address = ir.apply(arith.AddiOp, address, offset)
    if array_type(op.array).space is Space.SHARED:
        address = ir.resize(address, i32)
    everyone, present = ir.constant(2**lanes - 1), ir.value(ActiveOp())
    with ir.inside(test := Block()):
        is_same = ir.compare("eq", address, _shuffled(ir, everyone, address, ir.constant(0)))
        ir.add(YieldOp([ir.value(BallotOp(everyone, is_same))]))
    with ir.inside(no_test := Block()):
        ir.add(YieldOp([present]))
    agreeing = ir.value(IfOp(ir.compare("eq", present, everyone), test, no_test, [i64]))
    with ir.inside(together := Block()):
        lane, total = ir.value(LaneOp()), op.value
        for bit in range(lanes.bit_length() - 1):
            other = ir.apply(arith.XOrIOp, lane, ir.constant(1 << bit))
            total = ir.apply(arith.AddfOp, total, _shuffled(ir, everyone, total, other))
        with ir.when(ir.compare("eq", lane, 0)):
            ir.add(op.clone()).set_operand("value", total)
        ir.add(YieldOp())
    with ir.inside(apart := Block()):
        ir.add(op.clone())
        ir.add(YieldOp())
    ir.add(IfOp(ir.compare("eq", agreeing, everyone), together, apart))
    Rewriter.erase_op(op)
