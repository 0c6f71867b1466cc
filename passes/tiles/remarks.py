"""Explains the products and loads of tiles that miss the fast paths of their target."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ...core.messages.diagnostics import Diagnostic, listing
from ...core.targets.tensor_cores import DEPTH_BYTES
from ...dialects import module as header
from ...dialects.call_graph import CallGraph, ops_in
from ...dialects.ops.control import ForOp, LoopOp, ancestors
from ...dialects.tiles.layouts import InShared
from ...dialects.tiles.ops import ConvertOp, DotOp, FetchOp, MapOp, TileLoadOp, TransposeOp
from ...dialects.tiles.types import tile_type
from ..analysis.costs import Remark, remarks_by
from ..analysis.launch import LaunchFacts
from ..loops.unroll import trip_count
from .fuse import has_layouts
from .hazards import Hazards
from .obstacles import obstacle_in_body, obstacle_of_exceptions, obstacle_of_load
from .products import LEAST_COLUMNS, WARP_ROWS, instruction_of

_DEPTH = 4
"""How many conversions and transposes between a load and its product are followed."""
_Cause = tuple[str, list[str]]
"""A help line and the reason."""


def tile_remarks(module: ModuleOp) -> list[Diagnostic]:
    """Returns the remarks for a module as it is before `expand-tiles`."""
    if header.target_of(module).matrix_instructions and has_layouts(ops_in(module.body.block)):
        return remarks_by(module, _Explainer(module).explain)
    return []


class _Explainer:
    def __init__(self, module: ModuleOp) -> None:
        self._target, self._threads = header.target_of(module), header.tiling_of(module).threads
        graph = CallGraph(module)
        self._hazards = Hazards(graph, LaunchFacts(module))
        dots = (op for op in graph.all_ops() if isinstance(op, DotOp))
        self._plain = {op for op in dots if not instruction_of(op, self._target, self._threads)}

    def explain(self, op: Operation) -> Remark | None:
        if op not in self._hazards.position:  # `expand-tiles` refuses a tile in a helper
            return None
        if isinstance(op, DotOp) and op in self._plain:
            return (
                "R0112",
                "this product does not use the tensor cores",
                *self._why_no_tensor_cores(op),
            )
        if (
            isinstance(op, TileLoadOp)
            and _is_an_operand(op.result)
            and (why := self._why_not_ahead(op))
        ):
            return "R0113", "this load is not started ahead of the product that needs it", *why
        if isinstance(op, FetchOp) and self._target.has_tensor_maps and not self._plain:
            help = "load powers of two from whole arguments; align rows and starts to 16 bytes"
            reason = "the copy engine takes either all loads of a loop or none"
            return "R0113", "the threads make this load, and not the copy engine", help, [reason]
        return None

    def _why_no_tensor_cores(self, op: DotOp) -> _Cause:
        target, threads, a, b = self._target, self._threads, tile_type(op.a), tile_type(op.b)
        elements = dict.fromkeys(each.element for each in target.matrix_instructions)
        if a.element not in elements:
            help = f"give both operands one of the types {listing(f'`{x}`' for x in elements)}"
            return help, [f"it is computed in `{a.element}`, which those of {target.name} lack"]
        if threads % target.warp_size:
            return "launch 128 or 256 threads", [f"{threads} threads end in a partial warp"]
        least = WARP_ROWS, DEPTH_BYTES // a.element.size, LEAST_COLUMNS
        help = "multiply a tile of at least {0} by {1} with one of at least {1} by {2}"
        return help.format(*least), [f"the operands have the shapes {a.shape} and {b.shape}"]

    def _why_not_ahead(self, op: TileLoadOp) -> _Cause | None:
        """Returns None if the load runs only once."""
        loop = next((each for each in ancestors(op) if isinstance(each, ForOp | LoopOp)), None)
        if loop is None or (isinstance(loop, ForOp) and trip_count(loop) in (0, 1)):
            return None
        if not (isinstance(loop, ForOp) and op.parent_op() is loop):
            return "put it directly in a `for` loop", ["it is inside a branch or a `while` loop"]
        found = (
            obstacle_of_load(op, loop, self._hazards)
            or obstacle_in_body(loop)
            or obstacle_of_exceptions(loop, self._hazards)
        )
        if found:
            return found.help, [found.reason]
        return "use smaller tiles", ["two copies of the loop's tiles do not fit in shared memory"]


def _is_an_operand(tile: SSAValue, depth: int = _DEPTH) -> bool:
    """Returns whether a product reads the tile, or a function of it alone, from shared memory."""
    users = (use.operation for use in tile.uses if depth)
    return isinstance(tile_type(tile).layout, InShared) or any(
        _is_an_operand(user.result, depth - 1)
        for user in users
        if isinstance(user, ConvertOp | MapOp | TransposeOp) and len(user.operands) == 1
    )
