"""`coarsen`."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, i64
from xdsl.ir import Block
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...core.abi.domain import Walk
from ...dialects import module as header
from ...dialects.builder import Builder
from ...dialects.call_graph import CallGraph, ops_in
from ...dialects.cleanup import remove_unused
from ...dialects.effects import possible_effects
from ...dialects.ops.functions import FuncOp, ReturnOp
from ...dialects.ops.over import OverIndexOp
from ...dialects.traits import Allocates, Loops
from ..analysis.affine import Lines
from .thread import Thread

_MOST_COPIED_OPS = 2000
"""In the unchecked copies of a body. A longer one is held back by neither memory nor checks."""


@dataclass(frozen=True)
class Coarsen(ModulePass):
    """Gives the indices of a `k.over(shape)` launch to threads, several neighbours to each.

    One guard chooses a copy of the body that has no bounds checks. Tails, misaligned arrays and
    indices that fail take the body as it was.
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
        thread = Thread(Builder(entry.body.block, entry.location), body, axes, rank)
        if vector_bytes:
            # A loop wants all the threads that it can get, and may be waiting for a neighbour.
            width = thread.take_neighbours(vector_bytes, most=0 if loops else copies)
        else:
            width = 0
            thread.take_a_share(may_copy=copies > 0)
        thread.ir.add(ReturnOp())
        remove_unused(entry.body.block)
        header.set_walk(op, Walk(axes[0], width, is_tiled, bool(copies and not loops)))
        header.fix_target(op)


def _take_body(entry: FuncOp, rank: int) -> Block:
    """Empties the kernel into a block whose arguments are the index. There is at least one."""
    block = entry.body.block
    body = Block([block.detach_op(op) for op in list(block.ops)], arg_types=[i64] * max(rank, 1))
    for op in ops_in(body):
        if isinstance(op, OverIndexOp):
            Rewriter.replace_op(op, [], [body.args[op.axis.value.data]])
    return body


def _order_of_axes(body: Block) -> tuple[list[int], bool]:
    """By how many stores, then loads, are adjacent along each; and whether the second has any."""

    def votes(axis: int) -> tuple[int, int]:
        streams = Lines(body, body.args[axis]).streams
        return sum(stream.is_written for stream in streams), len(streams)

    tally = {axis: votes(axis) for axis in reversed(range(len(body.args)))}
    axes = sorted(tally, key=tally.__getitem__, reverse=True)
    return axes, len(axes) > 1 and any(tally[axes[1]])
