"""What `differentiate` has to do before and after it reverses a kernel that has tiles."""

from collections.abc import Iterable

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ...dialects.builder import Builder
from ...dialects.call_graph import CallGraph
from ...dialects.ops.threads import BarrierOp
from ...dialects.tiles.ops import TileOp
from ...dialects.tiles.types import is_tile
from ..tiles.faults import first_unequal_use
from .faults import refuse
from .memory import Memory, is_array, parameters_in

_HELP = (
    "a loop has to save values if it has a barrier or a collective, or depends on an array that "
    "the kernel writes, also through another argument: write to a separate output, drop a barrier "
    "that only tiles would use, or unroll the loop with `fp.static_range`"
)


def order_threads_around_tiles(graph: CallGraph) -> None:
    """Adds a barrier after each tile's access to memory that single threads may write too.

    Such an access orders those threads, and either sweep may leave it out.
    """
    memory = Memory(graph.ops[graph.entry], parameters_in(graph))
    by_threads = {
        region
        for region, writers in memory.writers.items()
        if not all(isinstance(op, TileOp) for op in writers)
    }
    for op in memory.ops:
        arrays = (x for each in op.walk() for x in each.operands if is_array(x))
        if isinstance(op, TileOp) and not by_threads.isdisjoint(memory.regions(arrays)):
            Builder.after(op).add(BarrierOp())


def refuse_saved_tiles(saved: Iterable[tuple[Operation, SSAValue]]) -> None:
    """Refuses the loops that would have to push a tile on a thread's stack."""
    message = "the gradient would have to save a tile in each iteration of this loop"
    refuse((loop, message, _HELP) for loop, value in saved if is_tile(value))


def refuse_unequal_threads(module: ModuleOp) -> None:
    """Refuses derived code in which a tile depends on values that each thread has saved itself."""
    if op := first_unequal_use(CallGraph(module)):
        message = "the gradient of this use of a tile needs a value that each thread has to save"
        refuse([(op, message, _HELP)])
