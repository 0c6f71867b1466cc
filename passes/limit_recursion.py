"""`limit-recursion`: raises `RecursionError` before a thread's stack can overflow."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp, i32
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ..dialects.builder import Builder
from ..dialects.call_graph import CallGraph
from ..dialects.module import options_of
from ..dialects.ops.functions import CallOp
from ..dialects.ops.messages import CheckOp
from ..dialects.ops.threads import StackRoomOp


@dataclass(frozen=True)
class LimitRecursion(ModulePass):
    """Counts the depth of recursive calls, and raises `RecursionError` past `max_depth`.

    Every function that leads to recursion takes the depth as an extra argument, so the limit bounds
    the whole stack. A module that already counts its depth is left as it is.
    """

    name = "limit-recursion"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        graph = CallGraph(op)
        recursive = graph.cycles()
        if not recursive or graph.reaching(lambda op: isinstance(op, StackRoomOp)):
            return
        limit = options_of(op).max_depth
        counting = graph.reaching(
            lambda op: isinstance(op, CallOp) and graph.callee(op) in recursive
        )
        for function in counting:
            block = function.body.block
            depth = None if function.entry else block.insert_arg(i32, len(block.args))
            if depth is not None:
                depth.name_hint = "depth"
                function.update_type()
            for call in graph.calls[function]:
                if (callee := graph.callee(call)) in counting:
                    ir = Builder.before(call)
                    here = ir.constant(0, i32) if depth is None else depth
                    there = _deeper(ir, here, limit) if callee in recursive else here
                    call.operands = (*call.operands, there)


def _deeper(ir: Builder, depth: SSAValue, limit: int) -> SSAValue:
    """Builds the checks before a recursive call, and returns the depth to pass to it."""
    message = f"maximum recursion depth of {limit} exceeded"
    help = "if the recursion is meant to go this deep, raise `max_depth` in `@fp.kernel(...)`"
    ir.add(CheckOp(ir.compare("ult", depth, limit), "RecursionError", [message], (), help))
    message = "the thread's stack is full"
    help = "recurse less deeply, or use smaller local arrays"
    ir.add(CheckOp(ir.value(StackRoomOp()), "RecursionError", [message], (), help))
    return ir.apply(arith.AddiOp, depth, ir.constant(1, i32))
