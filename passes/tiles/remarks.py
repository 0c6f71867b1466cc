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
from ..loops.unroll import runs_every_iteration, trip_count
from .fuse import has_layouts, is_zero
from .hazards import Hazards
from .products import LEAST_COLUMNS, WARP_ROWS, instruction_of
from .rings import computed_by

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
            return "R0112", "this product does not use the tensor cores", *self._why_plain(op)
        if isinstance(op, TileLoadOp) and _is_an_operand(op.result) and (why := self._why_late(op)):
            return "R0113", "this load is not started ahead of the product that needs it", *why
        if isinstance(op, FetchOp) and self._target.has_tensor_maps and not self._plain:
            help = "load powers of two from whole arguments; align rows and starts to 16 bytes"
            reason = "the copy engine takes either all loads of a loop or none"
            return "R0113", "the threads make this load, and not the copy engine", help, [reason]
        return None

    def _why_plain(self, op: DotOp) -> _Cause:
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

    def _why_late(self, op: TileLoadOp) -> _Cause | None:
        """Returns None if the load runs only once."""
        loop = next((each for each in ancestors(op) if isinstance(each, ForOp | LoopOp)), None)
        if loop is None or (isinstance(loop, ForOp) and trip_count(loop) in (0, 1)):
            return None
        if not (isinstance(loop, ForOp) and op.parent_op() is loop):
            return "put it directly in a `for` loop", ["it is inside a branch or a `while` loop"]
        if not is_zero(op.fill):
            return "leave `fill` at 0", ["asynchronous copies can fill only with zeros"]
        if not isinstance(op.accessed.layout, InShared):
            help = "multiply it as it is, by a tile of its own type; keep 8-bit operands adjacent"
            reason = "the threads convert, transpose or reuse the tile in their registers"
            return f"{help} along the depth", [reason]
        if computed_by(loop, op.operands[:-1]) is None:
            reason = "its place depends on memory, or on a variable that the loop changes"
            return "compute the start from the loop's index", [reason]
        if self._hazards.follows_a_rival(op):
            reason = "the kernel may write the same memory before the load"
            return "write the results to an array that does not overlap this one", [reason]
        if not runs_every_iteration(loop, ops := ops_in(loop.body.block)):
            return "keep `break` and `continue` out of the loop", ["the loop may end early"]
        if any(map(self._hazards.may_fail, ops)):
            return "move checks and indexing out of the loop", ["the loop may raise an exception"]
        reason = "two copies of the loop's tiles do not fit, or an inner loop has such loads too"
        return "use smaller tiles, in the innermost loop", [reason]


def _is_an_operand(tile: SSAValue, depth: int = _DEPTH) -> bool:
    """Returns whether a product reads the tile, or a function of it alone, from shared memory."""
    users = (use.operation for use in tile.uses if depth)
    return isinstance(tile_type(tile).layout, InShared) or any(
        _is_an_operand(user.result, depth - 1)
        for user in users
        if isinstance(user, ConvertOp | MapOp | TransposeOp) and len(user.operands) == 1
    )
