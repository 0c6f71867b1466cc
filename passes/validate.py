"""`validate`: reports the code that has no meaning, or that the target cannot run."""

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ..core.errors import CompileError
from ..core.messages.diagnostics import Diagnostic, Span
from ..core.targets.target import Target
from ..core.types.value_types import Space
from ..dialects.attributes import KernelArrayType, array_type
from ..dialects.call_graph import CallGraph
from ..dialects.module import layout_of, rank_of, target_of, walk_of
from ..dialects.ops.arrays import AllocOp, DynamicSharedOp
from ..dialects.ops.atomics import OrderedOp
from ..dialects.ops.foreign import AsmOp
from ..dialects.ops.over import OverOp
from ..dialects.ops.threads import ANY_VALUE, CoordinateOp, GridBarrierOp, SpinOp
from ..dialects.ops.warps import TILE_LANES, ActiveOp, LaneOp, MmaOp
from ..dialects.reporting import diagnose
from ..dialects.traits import Cooperates
from .analysis.memory_limits import memory_faults
from .analysis.waiting import waiting_loops
from .atomics.rules import atomic_faults
from .tiles.faults import tile_faults


@dataclass(frozen=True)
class Validate(ModulePass):
    """Reports every op that is invalid or that the target cannot run, all in one error."""

    name = "validate"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if errors := find_errors(op):
            raise CompileError(errors)


def find_errors(module: ModuleOp) -> list[Diagnostic]:
    """Returns the module's errors, without duplicates."""
    graph, target = CallGraph(module), target_of(module)
    errors = [
        diagnose(graph, op, *fault)
        for op in graph.all_ops()
        if isinstance(op, OrderedOp)
        for fault in atomic_faults(op, target)
    ]
    for check in (_in_recursion, memory_faults, _parameters, _abilities, _over, tile_faults):
        errors += check(graph, target)
    return list({(error.span, error.message): error for error in errors}.values())


def _in_recursion(graph: CallGraph, target: Target) -> Iterator[Diagnostic]:
    """Yields errors for the ops that need inlining, but that a recursive function can reach."""
    recursive = graph.cycles()
    inside = list(recursive)
    for function in inside:
        inside += {graph.callee(call): None for call in graph.calls[function]}.keys() - {*inside}
    spins: set[Operation] = set(waiting_loops(graph)) if inside else set()
    for function in inside:
        for op in graph.ops[function]:
            if op.has_trait(Cooperates) or op in spins:
                what = (
                    "a loop that waits on an atomic"
                    if op in spins
                    else "a barrier or a warp operation"
                )
                help = "wait in the caller, or turn the recursion into a loop"
            elif isinstance(op, OverOp):
                what, help = "`fp.index()`", "call it in the kernel, and pass the index down"
            elif isinstance(op, AllocOp) and array_type(op.result).space is Space.SHARED:
                what, help = "`fp.shared`", "make the array in the kernel, and pass it down"
            else:
                continue
            yield diagnose(graph, op, "E0404", f"{what} cannot be used inside recursion", help)
    allocating = graph.reaching(lambda op: isinstance(op, AllocOp))
    for function in recursive.keys() & allocating:
        spaces = [t.data.space for t in function.outputs if isinstance(t, KernelArrayType)]
        if Space.LOCAL in spaces:
            message = "a recursive function that makes local arrays cannot return one"
            yield diagnose(graph, function, "E0404", message, "let the caller make the array")


def _parameters(graph: CallGraph, target: Target) -> Iterator[Diagnostic]:
    """Yields an error if the kernel's arguments exceed the target's size limit."""
    size = layout_of(graph.module).size
    if size > target.max_parameter_bytes:
        yield diagnose(
            graph,
            graph.entry,
            "E0405",
            f"the arguments take {size:,} bytes, and the limit is {target.max_parameter_bytes:,}",
            "pass many numbers as one array",
        )


def _abilities(graph: CallGraph, target: Target) -> Iterator[Diagnostic]:
    """Yields errors for the ops that need a feature which the target lacks."""
    for op in graph.all_ops():
        if isinstance(op, AsmOp) and not target.assembly:
            message = f"{target.name} takes no inline assembly"
            yield diagnose(graph, op, "E0407", message, "give this target plain code instead")
        elif isinstance(op, MmaOp) and target.warp_size != TILE_LANES:
            message = f"`mma` needs warps of {TILE_LANES} lanes, and {target.name} has wider ones"
            yield diagnose(graph, op, "E0407", message, "multiply the tiles in a loop")
        elif isinstance(op, GridBarrierOp) and not target.has_grid_barrier:
            message = f"{target.name} cannot keep a whole grid resident for a barrier"
            yield diagnose(graph, op, "E0407", message, "end the kernel here, and launch another")


_GRID_LAUNCH = "launch the kernel with `k[grid, block]` to choose its threads"


def _is_shared(op: Operation) -> bool:
    return array_type(op.results[0]).space is Space.SHARED


def _over(graph: CallGraph, target: Target) -> Iterator[Diagnostic]:
    """Yields errors for uses of threads, blocks or warps in a kernel launched over a shape."""
    if rank_of(graph.module) is None or walk_of(graph.module):
        return
    found: list[tuple[str, str, Operation]] = []
    for op in graph.all_ops():
        if isinstance(op, CoordinateOp | LaneOp | ActiveOp) and ANY_VALUE not in op.attributes:
            found.append(("no thread ids", "`fp.index()`", op))
        elif op.has_trait(Cooperates) and not isinstance(op, SpinOp):
            found.append(("no block, warp or grid to work with", "atomics", op))
        elif isinstance(op, AllocOp | DynamicSharedOp) and _is_shared(op):
            found.append(("no shared memory", "`fp.local`", op))
    # An expanded collective has ops of all three kinds at one location, and gets only one message.
    errors: dict[Span | None, Diagnostic] = {}
    for what, other, op in sorted(found, key=lambda each: each[0]):
        message = f"a kernel that runs once for each index of a shape has {what}"
        error = diagnose(graph, op, "E0408", message, f"use {other}, or {_GRID_LAUNCH}")
        errors.setdefault(error.span, error)
    yield from sorted(errors.values(), key=lambda error: error.span.line if error.span else 0)
