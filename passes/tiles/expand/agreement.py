"""Checks that the layouts around an op agree, since a user's pass may have chosen them."""

from xdsl.ir import Operation

from ....core.targets.target import Target
from ....dialects.tiles import ops as tile
from ....dialects.tiles.layouts import InRegisters, InShared, Layout, log2
from ....dialects.tiles.types import is_tile, tile_type
from ..fuse import is_zero
from ..products import instruction_of


def layout_fault(op: Operation, target: Target, threads: int) -> str:
    """Returns why `op` cannot be expanded with its present layouts, or else nothing."""
    layouts = [tile_type(x).layout for x in (*op.operands, *op.results) if is_tile(x)]
    for layout in layouts:
        if layout is None:
            return "some tiles have a layout, and others have none"
        if isinstance(layout, InRegisters) and len(layout.threads) != log2(max(threads, 1)):
            return f"a layout for {threads} threads must have {log2(max(threads, 1))} bits"
    if _agree(op, [*filter(None, layouts)], target, threads):
        return ""
    return f"`{op.name}` cannot work with these layouts"


def _agree(op: Operation, layouts: list[Layout], target: Target, threads: int) -> bool:
    first, last = layouts[0], layouts[-1]
    match op:
        case tile.DotOp():
            instruction = instruction_of(op, target, threads)
            is_plain = isinstance(first, InShared) and isinstance(layouts[1], InShared)
            can_run_on = bool(instruction and instruction.warps > 1)
            is_possible = can_run_on if op.asynchronous else bool(instruction) or is_plain
            return is_possible and layouts[2] == last and isinstance(last, InRegisters)
        case tile.TileLoadOp() | tile.StoredOp():
            return isinstance(first, InRegisters) or is_zero(op.operands[-1]) or not op.operands[1:]
        case tile.TransposeOp() if isinstance(first, InShared):
            return last == InShared(op.axes.get_values().index(first.axis))
        case tile.ConvertOp():
            return isinstance(first, InRegisters)
        case tile.RelabelOp() if isinstance(first, InRegisters):
            return last == first.renamed(op.renaming())
        case tile.TileReduceOp() if isinstance(first, InRegisters):
            return last == first.within(tile_type(op.result).shape)
        case tile.MapOp() if isinstance(last, InRegisters):
            return all(tile_type(x).layout == last.within(tile_type(x).shape) for x in op.tiles)
        case _:
            is_alike = first == last or not isinstance(op, tile.CompleteOp)
            return is_alike and all(isinstance(each, InRegisters) for each in layouts)
