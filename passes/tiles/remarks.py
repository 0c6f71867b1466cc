"""Explains the products and loads of tiles that miss the fast paths of their target."""

import functools

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ...core.messages.diagnostics import Diagnostic, listing
from ...core.targets.target import Target
from ...core.targets.tensor_cores import DEPTH_BYTES
from ...dialects import module as header
from ...dialects.call_graph import ops_in
from ...dialects.ops.control import ForOp, LoopOp, ancestors
from ...dialects.tiles.layouts import InShared
from ...dialects.tiles.ops import ConvertOp, DotOp, FetchOp, TileLoadOp
from ...dialects.tiles.types import tile_type
from ..analysis.costs import Remark, remarks_by
from ..loops.unroll import trip_count
from .fuse import has_layouts, is_zero
from .products import LEAST_COLUMNS, WARP_ROWS, instruction_of
from .rings import computed_by


def tile_remarks(module: ModuleOp) -> list[Diagnostic]:
    """Returns the remarks for a module as it is before `expand-tiles`."""
    target, threads = header.target_of(module), header.tiling_of(module).threads
    if not (target.matrix_instructions and has_layouts(ops := ops_in(module.body.block))):
        return []
    is_all_fast = all(instruction_of(op, target, threads) for op in ops if isinstance(op, DotOp))
    return remarks_by(module, functools.partial(_explain, target, threads, is_all_fast))


def _explain(target: Target, threads: int, is_all_fast: bool, op: Operation) -> Remark | None:
    if isinstance(op, DotOp) and not instruction_of(op, target, threads):
        cause = _why_plain(op, target, threads)
        return "R0112", "this product does not use the tensor cores", *cause
    if isinstance(op, TileLoadOp) and _feeds_a_product(op) and (cause := _why_late(op)):
        return "R0113", "this load is not started ahead of the product that needs it", *cause
    if isinstance(op, FetchOp) and target.has_tensor_maps and is_all_fast:
        help = "load powers of two from whole arguments, with rows and starts aligned to 16 bytes"
        reason = "the copy engine takes either all loads of a loop or none"
        return "R0113", "the threads make this load, and not the copy engine", help, [reason]
    return None


def _why_plain(op: DotOp, target: Target, threads: int) -> tuple[str, list[str]]:
    a, b = tile_type(op.a), tile_type(op.b)
    elements = dict.fromkeys(each.element for each in target.matrix_instructions)
    if a.element not in elements:
        help = f"convert the operands to {listing(f'`{each}`' for each in elements)}"
        return help, [f"the tensor cores of {target.name} do not take `{a.element}`"]
    if threads % target.warp_size:
        return "launch 128 or 256 threads", [f"a block of {threads} threads ends in a partial warp"]
    least = WARP_ROWS, DEPTH_BYTES // a.element.size, LEAST_COLUMNS
    help = "multiply a tile of at least {0} by {1} with one of at least {1} by {2}".format(*least)
    return help, [f"the operands have the shapes {a.shape} and {b.shape}"]


def _feeds_a_product(op: TileLoadOp) -> bool:
    users = (use.operation for use in op.result.uses)
    copies = (user.result for user in users if isinstance(user, ConvertOp))
    return any(isinstance(tile_type(tile).layout, InShared) for tile in (op.result, *copies))


def _why_late(op: TileLoadOp) -> tuple[str, list[str]] | None:
    """Returns help and a reason, unless the load runs only once."""
    loop = next((each for each in ancestors(op) if isinstance(each, ForOp | LoopOp)), None)
    if loop is None or (isinstance(loop, ForOp) and trip_count(loop) in (0, 1)):
        return None
    if not (isinstance(loop, ForOp) and op.parent_op() is loop):
        return "put it directly in a `for` loop", ["it is inside a branch or a `while` loop"]
    if not is_zero(op.fill):
        return "leave `fill` at 0", ["asynchronous copies can fill only with zeros"]
    if not isinstance(op.accessed.layout, InShared):
        help = "use the tile only in products, and keep 8-bit operands adjacent along the depth"
        return help, ["the tile has to pass through the threads' registers"]
    if computed_by(loop, op.operands[:-1]) is None:
        reason = "its place depends on memory, or on a variable that the loop changes"
        return "compute the start from the loop's index", [reason]
    help = "keep `break`, `continue`, checks, other such loops and writes to its array out of it"
    return help, ["the loop does more than run to its end, or two copies of its tiles do not fit"]
