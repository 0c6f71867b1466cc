"""`inline`: replaces calls with the callee's body, where that is required or helps later passes."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ..core import limits
from ..core.errors import CompileError
from ..dialects.builder import Builder
from ..dialects.call_graph import CallGraph, ops_in
from ..dialects.locations import inlined_location
from ..dialects.ops.arrays import AccessOp, AllocOp
from ..dialects.ops.control import BlockOp, LeaveOp
from ..dialects.ops.functions import CallOp, FuncOp, ReturnOp
from ..dialects.ops.messages import CheckOp
from ..dialects.ops.over import OverOp
from ..dialects.reporting import diagnose
from ..dialects.tiles.types import is_tile
from ..dialects.traits import Cooperates

_SMALL = 200
"""The most ops in a function that is inlined for speed, including its inlined callees."""
_TINY = 40
"""The same for a function that only computes, such as one that clamps an index."""
_LARGE, _MOST_GROWTH, _SHALLOW = 2000, 600, 16
"""A function of up to 2,000 ops is inlined too, if that adds few ops and little nesting. One that
only computes has to have a single caller."""


@dataclass(frozen=True)
class Inline(ModulePass):
    """Inlines the functions that have to be inlined, small ones, and those with few callers.

    A function that waits for other threads must be part of the kernel, since only the kernel can be
    suspended on the CPU. A function that allocates an array must give each caller a different one.
    A function that uses `fp.index()` must be visible to `coarsen`. The others are inlined
    because later passes follow integers, and remove, hoist and merge checks and accesses, only
    within one function. LLVM decides about the rest.
    """

    name = "inline"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        graph = CallGraph(op)
        if len(graph.functions) == 1:
            return
        wanted = _reaching(graph, self._is_required)
        growth = _growth(graph, wanted)
        if sum(growth.values()) > limits.INLINED_OPS:
            raise _too_large(graph, max(growth, key=growth.__getitem__))
        needed, more = wanted, wanted | _worth_inlining(graph)
        if sum((larger := _growth(graph, more)).values()) <= limits.INLINED_OPS:
            wanted, growth = more, larger
        labels = {each.label.data for each in graph.all_ops() if isinstance(each, BlockOp)}

        # From the outside in, so that each op is copied once for each place where it ends up.
        pending = list(growth)
        while pending:
            call = pending.pop()
            if (callee := graph.callee(call)) in wanted:
                if callee in needed and _depth(call) > limits.NESTING:
                    raise _too_large(graph, call)
                label = f"{callee.sym_name.data}.call{len(labels)}"
                while label in labels:
                    label += "'"
                labels.add(label)
                pending += _inline(call, callee, label)
        for function in wanted:
            Rewriter.erase_op(function)

    def _is_required(self, op: Operation) -> bool:
        return _must_be_inlined(op)


def inline_everything(module: ModuleOp) -> FuncOp:
    """Inlines every call of the entry function, which must reach no recursion, and returns it."""
    graph = CallGraph(module)
    inline_calls(graph, graph.calls[graph.entry])
    return graph.entry


def inline_call(call: CallOp) -> list[CallOp]:
    """Replaces a call with a copy of its callee's body, and returns the calls in that copy."""
    module = call.get_toplevel_object()
    assert isinstance(module, ModuleOp)
    callee = next(
        x for x in module.ops if isinstance(x, FuncOp) and x.sym_name.data == call.callee_name
    )
    labels = {each.label.data for each in callee.walk() if isinstance(each, BlockOp)}
    label = f"{call.callee_name}.call{len(labels)}"
    return _inline(
        call, callee, next(x for n in itertools.count() if (x := label + "'" * n) not in labels)
    )


def inline_calls(graph: CallGraph, calls: Sequence[CallOp]) -> None:
    """Inlines these calls and all that they lead to, which must include no recursion."""
    sizes: dict[FuncOp, int] = {}
    for function in graph.callees_first():
        callees = (sizes.get(graph.callee(call), 0) for call in graph.calls[function])
        sizes[function] = len(graph.ops[function]) + sum(callees)
    if sum(sizes[graph.callee(call)] for call in calls) > limits.INLINED_OPS:
        raise _too_large(graph, max(calls, key=lambda call: sizes[graph.callee(call)]))
    pending, count = list(calls), 0
    while pending:
        call, count = pending.pop(), count + 1
        if _depth(call) > limits.NESTING:
            raise _too_large(graph, call)
        pending += _inline(call, graph.callee(call), f"{call.callee_name}.call{count}")


def _must_be_inlined(op: Operation) -> bool:
    gives_a_tile = isinstance(op, ReturnOp) and any(map(is_tile, op.operands))
    return isinstance(op, AllocOp | OverOp) or op.has_trait(Cooperates) or gives_a_tile


def _reaching(graph: CallGraph, matches: Callable[[Operation], bool]) -> set[FuncOp]:
    return graph.reaching(matches) - {graph.entry, *graph.cycles()}


def _worth_inlining(graph: CallGraph) -> set[FuncOp]:
    """Returns the functions that are cheap to inline, with the callees inlined into them."""
    accessing = _reaching(graph, lambda op: isinstance(op, AccessOp | CheckOp))
    candidates = _reaching(graph, lambda op: True)
    sizes: dict[FuncOp, int] = {}
    depths: dict[FuncOp, int] = {}
    for function in graph.callees_first():
        callees = [graph.callee(call) for call in graph.calls[function]]
        if function in candidates and all(f in sizes for f in callees if f in accessing):
            size = len(graph.ops[function]) + sum(sizes.get(callee, 0) for callee in callees)
            if size > _LARGE:
                continue
            own = max((_depth(op) + 1 for op in graph.ops[function] if op.regions), default=0)
            is_block = sum(isinstance(op, ReturnOp) for op in graph.ops[function]) > 1
            depth = own + is_block + max((depths.get(callee, 0) for callee in callees), default=0)
            growth = size * (len(graph.callers[function]) - 1)
            is_small = size <= (_SMALL if function in accessing else _TINY)
            is_cheap = growth <= (_MOST_GROWTH if function in accessing else 0)
            if is_small or (is_cheap and depth <= _SHALLOW):
                sizes[function], depths[function] = size, depth
    return set(sizes)


def _growth(graph: CallGraph, wanted: set[FuncOp]) -> dict[CallOp, int]:
    """Maps each call from a function that remains to the number of ops that inlining it copies."""
    sizes: dict[FuncOp, int] = {}
    for function in graph.callees_first():
        callees = (graph.callee(call) for call in graph.calls[function])
        sizes[function] = len(graph.ops[function]) + sum(sizes[f] for f in callees if f in wanted)
    calls = (call for f in graph.ops if f not in wanted for call in graph.calls[f])
    return {call: sizes[f] for call in calls if (f := graph.callee(call)) in wanted}


def _depth(op: Operation) -> int:
    depth = 0
    while parent := op.parent_op():
        op, depth = parent, depth + 1
    return depth - 2


def _too_large(graph: CallGraph, call: CallOp) -> CompileError:
    message = (
        f"inlining would copy more than {limits.INLINED_OPS:,} ops, or nest more than "
        f"{limits.NESTING} deep"
    )
    help = "call such a helper from fewer places, or from a loop"
    note = "a helper that has a barrier, a spin loop, or a shared or local array is always inlined"
    return CompileError([diagnose(graph, call, "E0105", message, help, [note])])


def _inline(call: CallOp, callee: FuncOp, label: str) -> list[CallOp]:
    """Replaces `call` by a copy of the callee's body, and returns the calls in that copy."""
    source = callee.body.block
    mapping: dict[SSAValue, SSAValue] = dict(zip(source.args, call.arguments, strict=True))
    body = Block([each.clone(mapping) for each in source.ops])
    ops = ops_in(body)
    for each in ops:
        each.location = inlined_location(each.location, callee.display_name, call.location)
    returns = [each for each in ops if isinstance(each, ReturnOp)]
    if returns == [body.last_op]:
        results = list(returns[0].operands)
        Rewriter.erase_op(returns[0])
        Rewriter.inline_block(body, InsertPoint.before(call))
    else:
        for each in returns:
            Builder.before(each).add(LeaveOp(label, each.operands))
            Rewriter.erase_op(each)
        results = Builder.before(call).add(BlockOp(label, body, call.result_types)).results
    Rewriter.replace_op(call, [], results)
    return [each for each in ops if isinstance(each, CallOp)]
