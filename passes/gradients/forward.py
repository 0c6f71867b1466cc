"""The forward sweep: the steps that both passes take before they reverse any code."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping

from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from ...dialects.call_graph import CallGraph, ops_in
from ...dialects.effects import effects_of
from ...dialects.ops.control import ExitOp, IfOp
from ...dialects.ops.derivatives import CustomVjpOp, StopGradientOp
from ...dialects.ops.functions import CallOp
from ...dialects.traits import Allocates, Reads
from ..inline import inline_calls
from .exchanges import split_vectors
from .flows import Activity, Flows
from .liveness import Liveness, prune
from .memory import Memory, Root
from .refusals import refuse_control_flow, refuse_recursion
from .variables import Loop, terminator


def flatten(graph: CallGraph, block: Block) -> None:
    """Inlines every call in a block, and refuses the code if it could not be run backwards."""
    calls = [op for op in ops_in(block) if isinstance(op, CallOp)]
    refuse_recursion(graph, calls)
    inline_calls(graph, calls)
    split_vectors(block)
    refuse_control_flow(CallGraph(graph.module), block)


def has_effects(op: Operation) -> bool:
    return not (isinstance(op, IfOp | Loop | ExitOp) or effects_of(op) <= {Reads, Allocates})


def tidy(block: Block) -> None:
    """Removes the results that `single_exits` has passed on for no use."""
    live = Liveness(ops := ops_in(block))
    live.add([*filter(has_effects, ops), *terminator(block).operands])
    prune(block, live.__contains__)


def activity_in(
    block: Block,
    names: Mapping[SSAValue, str],
    aliased: Collection[Root],
    ends: Callable[[Flows], tuple[Iterable[Hashable], Iterable[Hashable]]],
) -> Activity:
    """Analyses a block. `ends` gives the inputs and the outputs of the derivative."""
    flows = Flows(Memory(ops_in(block), names, aliased))
    return Activity(flows, *ends(flows))


def remove_rules(ops: Iterable[Operation]) -> None:
    """Removes the ops that only a derivative would have looked at."""
    for op in reversed(list(ops)):
        if isinstance(op, CustomVjpOp | StopGradientOp):
            values = op.computed if isinstance(op, CustomVjpOp) else op.values
            Rewriter.replace_op(op, [], list(values))
