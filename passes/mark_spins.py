"""`mark-spins`: marks the loops in which a thread may be waiting for another."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..dialects.builder import Builder
from ..dialects.call_graph import CallGraph
from ..dialects.ops.threads import SpinOp
from .analysis.waiting import repeats, waiting_loops


@dataclass(frozen=True)
class MarkSpins(ModulePass):
    """Puts a `kernel.spin` on each back edge of a loop that may be waiting for another thread.

    On the CPU a thread yields there, so that a lock makes progress. On a GPU `insert-polls` adds a
    poll there, so that an exception ends the threads that wait.
    """

    name = "mark-spins"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for loop in waiting_loops(CallGraph(op)):
            for repeat in repeats(loop):
                if not isinstance(repeat.prev_op, SpinOp):
                    ir = Builder.before(repeat)
                    ir.location = loop.location
                    ir.add(SpinOp())
