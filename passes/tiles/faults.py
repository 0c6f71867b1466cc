"""Finds the uses of tiles that have no meaning, for `validate`."""

from collections.abc import Collection

from xdsl.ir import Operation, SSAValue
from xdsl.traits import RecursiveMemoryEffect

from ...core.messages.diagnostics import Diagnostic
from ...core.targets.geometry import Coordinate
from ...core.targets.target import Target
from ...core.types.value_types import Space
from ...dialects import module as header
from ...dialects import traits
from ...dialects.attributes import array_type
from ...dialects.call_graph import CallGraph, ops_in
from ...dialects.effects import effects_of
from ...dialects.ops.arrays import LoadOp, StoreOp
from ...dialects.ops.derivatives import GradientOp
from ...dialects.ops.functions import CallOp, FuncOp
from ...dialects.ops.threads import CoordinateOp
from ...dialects.ops.warps import LaneOp
from ...dialects.reporting import diagnose
from ...dialects.tiles.ops import MapOp, TileOp
from ..analysis.flow import sources_of
from ..analysis.uniformity import Uniformity, UniformityAnalysis

_REPEATABLE = {
    *(traits.Reads, traits.Allocates, traits.MayRaise, traits.Calls, traits.ReadsState),
    *(traits.LeavesRegion, traits.Loops, traits.NeverRuns, RecursiveMemoryEffect),
}
_OF_A_THREAD = Coordinate.THREAD_IDX, Coordinate.GLOBAL_IDX
_UNREACHED = "some threads of the block may not reach this use of a tile"
_UNREACHED_HELP = "move it in front of any branch, loop or `return` that depends on the thread"
_UNEQUAL = "this use of a tile needs the same array, position and numbers in all threads"
_UNEQUAL_HELP = "base them on `fp.block_idx`, or share one thread's value through `fp.shared`"
_LOCAL_HELP = (
    "keep the number in a plain variable: each thread has its own copy of a local array, and of a "
    "field that a method or a helper assigns"
)
_NESTED = "a function of a tile's elements cannot use another tile"
_NESTED_HELP = "pass that tile to `fp.tile.map` too, or reduce it to a number before the call"
_IN_A_GRADIENT = "the function of an `fp.grad` cannot use a tile"
_IN_A_GRADIENT_HELP = "use `fp.Tape` on the kernel, or `fp.grad` inside `fp.tile.map`"
_EFFECT = "a function of a tile's elements cannot write memory, print, or depend on its thread"
_EFFECT_HELP = "return a value for `fp.tile.store`; `fp.tile.arange` gives each element's position"


def tile_faults(graph: CallGraph, target: Target) -> list[Diagnostic]:
    """Returns the first error of each kind, since one cause often affects every later op."""
    ops = [op for op in graph.all_ops() if isinstance(op, TileOp)]
    if not ops or header.rank_of(graph.module) is not None:  # `k.over` has an error of its own
        return []
    analysis, acting = UniformityAnalysis(graph, is_race_free=True), graph.reaching(_has_an_effect)
    using_tiles, errors = graph.reaching(lambda op: isinstance(op, TileOp)), dict[str, Diagnostic]()
    for op in (op for op in graph.all_ops() if isinstance(op, GradientOp)):
        if any(isinstance(x, TileOp) or _calls(graph, x, using_tiles) for x in op.body.walk()):
            return [diagnose(graph, op, "E0411", _IN_A_GRADIENT, _IN_A_GRADIENT_HELP)]
    for op in ops:
        inner = ops_in(op.body.block) if isinstance(op, MapOp) else []
        if any(isinstance(x, TileOp) or _calls(graph, x, using_tiles) for x in inner):
            return [diagnose(graph, op, "E0412", _NESTED, _NESTED_HELP)]
        if any(_has_an_effect(x) or _calls(graph, x, acting) for x in inner):
            error = diagnose(graph, op, "E0412", _EFFECT, _EFFECT_HELP)
        elif not analysis.is_convergent(op):
            error = diagnose(graph, op, "E0413", _UNREACHED, _UNREACHED_HELP)
        elif unequal := _unequal_inputs(op, analysis):
            help = _LOCAL_HELP if any(map(_is_local, sources_of(unequal[0]))) else _UNEQUAL_HELP
            error = diagnose(graph, op, "E0413", _UNEQUAL, help)
        else:
            continue
        errors.setdefault(error.message, error)
    return list(errors.values())


def first_unequal_use(graph: CallGraph) -> Operation | None:
    """Returns the first use of a tile that the threads of a block may not all make alike."""
    ops = [op for op in graph.all_ops() if isinstance(op, TileOp)]
    analysis = UniformityAnalysis(graph, is_race_free=True) if ops else None
    for op in ops:
        assert analysis is not None
        if not analysis.is_convergent(op) or _unequal_inputs(op, analysis):
            return op
    return None


def _calls(graph: CallGraph, op: Operation, functions: Collection[FuncOp]) -> bool:
    return type(op) is CallOp and graph.callee(op) in functions


def _is_local(value: SSAValue) -> bool:
    return isinstance(op := value.owner, LoadOp) and array_type(op.array).space is Space.LOCAL


def _has_an_effect(op: Operation) -> bool:
    if isinstance(op, CoordinateOp | LaneOp):
        return isinstance(op, LaneOp) or op.coordinate in _OF_A_THREAD
    is_private = isinstance(op, StoreOp) and array_type(op.array).space is Space.LOCAL
    return not (is_private or effects_of(op) <= _REPEATABLE)


def _unequal_inputs(op: Operation, analysis: UniformityAnalysis) -> list[SSAValue]:
    """Returns the operands, and the values that a body captures, on which a block may disagree."""
    inner = ops_in(op.body.block) if isinstance(op, MapOp) else []
    captured = (x for each in inner for x in each.operands if not op.is_ancestor(x.owner))
    return [x for x in (*op.operands, *captured) if analysis.of(x) < Uniformity.BLOCK]
