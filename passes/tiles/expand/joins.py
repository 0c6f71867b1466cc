"""Takes tiles out of control flow. Each value at which paths meet gets a local array instead."""

from collections.abc import Mapping, Sequence

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from ....dialects.attributes import scalar_element
from ....dialects.ops.control import BlockOp, ForOp, IfOp, LoopOp
from ....dialects.tiles.types import is_tile
from ...analysis.flow import carried_values, control_edges
from .threads import Registers, ThreadCode

STRUCTURED = IfOp, BlockOp, ForOp, LoopOp


def joined_tiles(code: ThreadCode, op: Operation) -> dict[SSAValue, Registers]:
    """Returns new arrays for the tiles that a branch or a loop gives or carries."""
    found: dict[SSAValue, Registers] = {
        tile: code.registers_for(tile) for tile in filter(is_tile, op.results)
    }
    for at, tile in enumerate(carried_values(op) if isinstance(op, ForOp | LoopOp) else ()):
        if is_tile(tile):
            is_result = isinstance(op, ForOp)
            found[tile] = found[op.results[at]] if is_result else code.registers_for(tile)
    return found


def pass_on(code: ThreadCode, op: Operation, held: Mapping[SSAValue, Registers]) -> None:
    """Inserts the copies for the tiles that a loop or an exit passes on, all as if at once."""
    edges = {held[to]: held[tile] for tile, to in control_edges(op) if is_tile(tile)}
    edges = {target: source for target, source in edges.items() if target != source}
    overwritten = {target.array for target in edges}
    for target, source in edges.items():
        if source.array in overwritten:
            spare = code.new_registers(scalar_element(source.array), source.bits)
            edges[target] = code.copy(source, spare)
    for target, source in edges.items():
        code.copy(source, target)


def remove_joined_tiles(ops: Sequence[Operation]) -> None:
    """Removes the tiles that these branches and loops give or carry, which nothing uses now."""
    for op in ops:
        for block in (region.block for region in op.regions):
            for tile in [*filter(is_tile, block.args)]:
                block.erase_arg(tile)
        kept = [result for result in op.results if not is_tile(result)]
        if len(kept) < len(op.results):
            new = type(op).create(
                operands=op.operands,
                result_types=[result.type for result in kept],
                properties=op.properties,
                attributes=op.attributes,
                regions=[op.detach_region(region) for region in list(op.regions)],
            )
            new.location, fresh = op.location, iter(new.results)
            Rewriter.replace_op(op, new, [None if is_tile(x) else next(fresh) for x in op.results])
