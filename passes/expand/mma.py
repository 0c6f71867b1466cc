"""`expand-mma`: multiplies tiles in a loop where there are no tensor cores."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp, UnitAttr, f32, i64
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects import module as header
from ...dialects.builder import Builder
from ...dialects.call_graph import CallGraph
from ...dialects.ops.arrays import LoadOp
from ...dialects.ops.control import ContinueOp, ForOp
from ...dialects.ops.warps import TILE_LANES, LaneOp, MmaOp

_DEPTH = 16
"""The columns of `a`, and the rows of `b`."""


@dataclass(frozen=True)
class ExpandMma(ModulePass):
    """On a target with no tensor cores, replaces each `kernel.warp.mma` with a loop.

    Each lane computes its own four numbers of the tile, so the lanes need not wait for each other.
    """

    name = "expand-mma"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        expand_mma(CallGraph(op))


def expand_mma(graph: CallGraph) -> bool:
    """Expands the `mma` ops that the module's target lacks, and returns whether there were any."""
    target = header.target_of(graph.module)
    if target.has_tensor_cores or target.warp_size != TILE_LANES:  # other sizes are refused
        return False
    found = [op for op in graph.all_ops() if isinstance(op, MmaOp)]
    for op in found:
        Rewriter.replace_op(op, [], _multiply(Builder.before(op), op).results)
    if found:
        header.set_warp_size(graph.module, TILE_LANES)
    return bool(found)


def _multiply(ir: Builder, op: MmaOp) -> ForOp:
    lane = ir.value(LaneOp())
    row = ir.apply(arith.ShRUIOp, lane, ir.constant(2))
    column = ir.apply(arith.MuliOp, ir.apply(arith.AndIOp, lane, ir.constant(3)), ir.constant(2))
    rows = row, ir.apply(arith.AddiOp, row, ir.constant(8))
    columns = column, ir.apply(arith.AddiOp, column, ir.constant(1))

    def widened(array: SSAValue, *indices: SSAValue) -> SSAValue:
        return ir.apply(arith.ExtFOp, ir.value(LoadOp(array, indices)), to=f32)

    with ir.inside(Block(arg_types=[i64, *op.tile.types])) as body:
        k, *sums = body.args
        lefts, rights = [widened(op.a, i, k) for i in rows], [widened(op.b, k, j) for j in columns]
        products = [ir.apply(arith.MulfOp, left, right) for left in lefts for right in rights]
        pairs = zip(sums, products, strict=True)
        ir.add(ContinueOp([ir.apply(arith.AddfOp, *pair) for pair in pairs]))
    loop = ForOp(ir.constant(0), ir.constant(_DEPTH), ir.constant(1), op.tile, body)
    loop.ascending = loop.no_overflow = UnitAttr()
    return ir.add(loop)
