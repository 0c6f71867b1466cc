"""`coarsen`: gives the indices of a launch over a shape to threads."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, i64
from xdsl.ir import Block
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...core.abi.assumptions import extent_of_shape
from ...core.abi.domain import Walk
from ...dialects import module as header
from ...dialects.builder import Builder
from ...dialects.call_graph import CallGraph, ops_in
from ...dialects.cleanup import remove_unused
from ...dialects.effects import possible_effects
from ...dialects.ops.atomics import AtomicOp
from ...dialects.ops.functions import FuncOp, ReturnOp
from ...dialects.ops.over import OverIndexOp
from ...dialects.traits import Allocates, Loops
from ..analysis.affine import AffineAnalysis
from ..analysis.launch import LaunchFacts
from .thread import FEW_INDICES, ThreadBuilder

_MOST_COPIED_OPS = 2000
"""The most ops in the unchecked copies of a body. A longer body is bound by computation."""
_FEW_COPIES = 4
"""A body counts as long if fewer copies of it than this fit in `_MOST_COPIED_OPS`."""


@dataclass(frozen=True)
class Coarsen(ModulePass):
    """Assigns the indices of a `k.over(shape)` launch to threads, several adjacent ones to each.

    One guard selects a copy of the body that has no bounds checks. The original body handles the
    remainder of a row, misaligned arrays, and indices whose checks fail.
    """

    name = "coarsen"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rank = header.rank_of(op)
        if rank is None or header.walk_of(op):
            return
        graph, vector_bytes = CallGraph(op), header.target_of(op).vector_bytes
        entry, ops = graph.entry, graph.all_ops()
        effects = {effect for cls in set(map(type, ops)) for effect in possible_effects(cls)}
        # Each copy of a body that allocates would take memory of its own.
        copies = 0 if Allocates in effects else _MOST_COPIED_OPS // len(ops)
        loops = graph.cycles() or Loops in effects
        body = _take_body(entry, rank)
        axes, is_tiled = _order_of_axes(body)
        with LaunchFacts(op) as launch:
            indices = " * ".join(map(extent_of_shape, range(rank)))
            is_small = bool(rank) and launch.assume_within(indices, None, FEW_INDICES)
        ir = Builder(entry.body.block, entry.location)
        thread = ThreadBuilder(ir, body, axes, rank, is_small=is_small)
        if vector_bytes:
            # A body with a loop gets one index for each thread: it needs all the parallelism that
            # there is, and it may be waiting for an adjacent index.
            # A long body with atomics is bound by those, and its copies would only take registers.
            scatters = copies < _FEW_COPIES and any(isinstance(each, AtomicOp) for each in ops)
            width = thread.build_adjacent(vector_bytes, most=0 if loops or scatters else copies)
        else:
            width = 0
            thread.build_chunk(may_copy=copies > 0)
        thread.ir.add(ReturnOp())
        remove_unused(entry.body.block)
        header.set_walk(op, Walk(axes[0], width, is_tiled, bool(copies and not loops)))
        header.fix_target(op)


def _take_body(entry: FuncOp, rank: int) -> Block:
    """Moves the kernel's ops into a block that has one argument for each axis, and at least one."""
    block = entry.body.block
    body = Block([block.detach_op(op) for op in list(block.ops)], arg_types=[i64] * max(rank, 1))
    for op in ops_in(body):
        if isinstance(op, OverIndexOp):
            Rewriter.replace_op(op, [], [body.args[op.axis.value.data]])
    return body


def _order_of_axes(body: Block) -> tuple[list[int], bool]:
    """Returns the axes, ordered by how many stores and then accesses are contiguous along each.

    Also returns whether any access is contiguous along the second axis, as in a transposition.
    """

    def votes(axis: int) -> tuple[int, int]:
        accesses = AffineAnalysis(body, body.args[axis]).contiguous
        return sum(access.is_written for access in accesses), len(accesses)

    tally = {axis: votes(axis) for axis in reversed(range(len(body.args)))}
    axes = sorted(tally, key=tally.__getitem__, reverse=True)
    return axes, len(axes) > 1 and any(tally[axes[1]])
