"""Helps a pass to insert elementwise ops on tiles."""

from collections.abc import Callable, Sequence

from xdsl.ir import Block, SSAValue

from ...core.types.value_types import ScalarType
from ..attributes import ir_type
from ..builder import Builder
from ..ops.control import YieldOp
from .layouts import Shape
from .ops import MapOp
from .types import TileType, tile_type


def map_tiles(
    ir: Builder,
    element: ScalarType,
    tiles: Sequence[SSAValue],
    build: Callable[..., SSAValue],
    shape: Shape | None = None,
) -> SSAValue:
    """Inserts a `tile.map`, whose body `build` fills, given one element of each tile.

    The result has the shape to which the tiles broadcast, unless `shape` is given.
    """
    types = [tile_type(tile) for tile in tiles]
    shape = shape or tuple(map(max, zip(*(type.shape for type in types), strict=True)))
    with ir.inside(Block(arg_types=[ir_type(type.element) for type in types])) as body:
        ir.add(YieldOp([build(*body.args)]))
    return ir.value(MapOp(tiles, body, TileType(element, shape)))
