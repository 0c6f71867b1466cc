"""The derivatives of the ops on tiles, which are ops on tiles too.

The adjoint of a tile is a tile. A number that all threads hold is a value of each thread, so its
true adjoint is the sum of theirs: a tile gives its share to one thread, and takes from them all.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

from xdsl.dialects import arith
from xdsl.dialects.math import AbsFOp
from xdsl.ir import Block, Operation, SSAValue

from ....core.targets.geometry import Coordinate
from ....core.types.value_types import BFLOAT16, FLOAT16, INT32, ScalarType
from ....dialects.attributes import ir_type, scalar_element
from ....dialects.builder import Builder
from ....dialects.ops.collectives import ThreadGroup
from ....dialects.ops.control import YieldOp
from ....dialects.tiles.building import map_tiles
from ....dialects.tiles.layouts import Shape
from ....dialects.tiles.ops import (
    ArangeOp,
    DotOp,
    ItemOp,
    MapOp,
    Reduction,
    ReshapeOp,
    TileAccessOp,
    TileAtomicAddOp,
    TileLoadOp,
    TileReduceOp,
    TileStoreOp,
    TransposeOp,
)
from ....dialects.tiles.types import TileType, tile_type
from ..exchanges import flat_position, inline_copy
from ..forward import tidy
from ..variables import Variables, terminator, zero_of
from .numbers import added_over, adjoint_element, adjoint_type, converted
from .shadows import Shadows, ValueOf

Shares = Iterator[tuple[SSAValue, SSAValue]]
ReverseBody = Callable[[Block, Sequence[SSAValue], SSAValue], dict[SSAValue, SSAValue]]
"""Inserts the reverse of a map's body, given its elements and its seed, and returns the shares."""


def reverse_access(
    ir: Builder, op: TileAccessOp, seed: SSAValue | None, shadows: Shadows, value_of: ValueOf
) -> Shares:
    """A load adds its `seed` to the shadow. A store takes from there, and leaves zeros."""
    if (found := shadows.shadow_of(op.array, value_of)) is None:
        return
    (shadow, exists), start, variables = found, [*map(value_of, op.start)], Variables(ir)
    type = TileType(scalar_element(shadow), op.accessed.shape)

    def build() -> None:
        if seed:
            ir.add(TileAtomicAddOp(shadow, start, _as(ir, type.element, seed)))
            return
        taken = ir.value(TileLoadOp(shadow, start, ir.constant(0, ir_type(type.element)), type))
        variables[op] = _as(ir, adjoint_element(ir_type(op.accessed.element)), taken)
        if isinstance(op, TileStoreOp):
            ir.add(TileStoreOp(shadow, start, zero_of(ir, taken.type)))

    if exists:
        variables.branch(exists, build)
    else:
        build()
    if not seed:
        yield op.operands[-1], variables[op]


def _as(ir: Builder, element: ScalarType, tile: SSAValue) -> SSAValue:
    """Returns a tile of floats with another type of float."""
    if tile_type(tile).element is element:
        return tile

    def convert(x: SSAValue) -> SSAValue:
        return converted(ir, converted(ir, x, adjoint_type(x.type)), ir_type(element))

    return map_tiles(ir, element, [tile], convert)


def _itself(x: SSAValue) -> SSAValue:
    return x


def _summed_to(ir: Builder, shape: Shape, tile: SSAValue) -> SSAValue:
    """Sums a tile along the axes on which `shape` was broadcast to it."""
    axes = [at for at, n in enumerate(tile_type(tile).shape) if shape[at] != n]
    return ir.value(TileReduceOp(Reduction.ADD, tile, axes)) if axes else tile


def reverse_map(
    ir: Builder, op: MapOp, seed: SSAValue, value_of: ValueOf, reverse_body: ReverseBody
) -> Shares:
    """Gives a map of its own to each active operand, and to each number that the body captures."""
    arguments, type = op.body.block.args, tile_type(seed)
    with ir.inside(Block(arg_types=[*op.body.block.arg_types, ir_type(type.element)])) as whole:
        shares = reverse_body(op.body.block, whole.args[:-1], whole.args[-1])
        ir.add(YieldOp(list(shares.values())))
    for at, value in enumerate(shares):
        tile = _map_of_result(ir, whole, at, [*map(value_of, op.tiles), seed])
        if value in arguments:
            operand = op.tiles[arguments.index(value)]
            yield operand, _summed_to(ir, tile_type(operand).shape, tile)
        else:
            total = ir.value(ItemOp(_summed_to(ir, (1,) * len(type.shape), tile)))
            thread = flat_position(ir, Coordinate.THREAD_IDX, Coordinate.BLOCK_DIM)[0]
            yield value, ir.select(ir.compare("eq", thread, 0), total, zero_of(ir, total.type))
    whole.drop_all_references()


def _map_of_result(ir: Builder, whole: Block, at: int, tiles: Sequence[SSAValue]) -> SSAValue:
    """Returns the tile of one value that `whole` yields. The last of `tiles` is the seed.

    The map takes only the tiles that it uses, so a loop that only sums needs none of its sums.
    """
    result = terminator(whole).operands[at]
    if result is whole.args[-1]:
        return tiles[-1]
    with ir.inside(Block(arg_types=whole.arg_types)) as body:
        ir.add(YieldOp([inline_copy(ir, whole, body.args, {})[at]]))
    tidy(body)
    used = [tile for tile, argument in zip(tiles, body.args, strict=True) if argument.first_use]
    for argument in [x for x in body.args if not x.first_use]:
        body.erase_arg(argument)
    element = adjoint_element(result.type)
    return ir.value(MapOp(used, body, TileType(element, tile_type(tiles[-1]).shape)))


def tile_adjoints(
    ir: Builder,
    op: Operation,
    seed: SSAValue,
    value_of: ValueOf,
    is_active: Callable[[SSAValue], bool],
) -> Shares:
    """Yields each active operand of a tile op that has no body and no array, with its share."""
    operand = op.operands[0]
    shape = tile_type(operand).shape
    if isinstance(op, TransposeOp):
        axes = op.axes.get_values()
        yield operand, ir.value(TransposeOp(seed, [*map(axes.index, range(len(axes)))]))
    elif isinstance(op, ReshapeOp):
        yield operand, ir.value(ReshapeOp(seed, shape))
    elif isinstance(op, ItemOp):
        (total,) = added_over(ir, ThreadGroup.BLOCK, [seed])
        yield operand, map_tiles(ir, adjoint_element(total.type), [], lambda: total, shape)
    elif isinstance(op, DotOp):
        yield from _reverse_product(ir, op, seed, value_of, is_active)
    elif isinstance(op, TileReduceOp) and op.kind is Reduction.ADD:
        yield operand, map_tiles(ir, tile_type(seed).element, [seed], _itself, shape)
    else:
        yield operand, _give_to_the_first(ir, value_of(operand), value_of(op.results[0]), seed)


def _reverse_product(
    ir: Builder,
    op: DotOp,
    seed: SSAValue,
    value_of: ValueOf,
    is_active: Callable[[SSAValue], bool],
) -> Shares:
    """Gives `seed @ b.T` to `a`, and `a.T @ seed` to `b`. Narrow floats stay on tensor cores."""
    own, wide = tile_type(op.a).element, tile_type(seed).element
    element = BFLOAT16 if own.size == 1 else own
    sizes = map_tiles(ir, wide, [seed], functools.partial(ir.apply, AbsFOp))
    of_rows, of_columns = (ir.value(TileReduceOp(Reduction.MAX, sizes, [at])) for at in (1, 0))
    rounded = None if own is FLOAT16 else _as(ir, element, seed)

    def unless_unused(x: SSAValue, largest: SSAValue) -> SSAValue:
        # An adjoint of zero stays zero beside a NaN, such as one in the rows past an array's end.
        return ir.select(ir.compare("oeq", largest, 0), zero_of(ir, x.type), x)

    def scaled_down(x: SSAValue, largest: SSAValue) -> SSAValue:
        scale = ir.select(ir.compare("oeq", largest, 0), ir.constant(1, x.type), largest)
        return converted(ir, ir.apply(arith.DivfOp, x, scale), ir_type(FLOAT16))

    # Each operand's share sums along one axis of the seed, and keeps the other.
    sides = (op.a, op.b, of_rows, of_columns), (op.b, op.a, of_columns, of_rows)
    for is_right, (operand, other, largest_per_result, largest_per_term) in enumerate(sides):
        if not is_active(operand):
            continue
        kept = map_tiles(
            ir, element, [_as(ir, element, value_of(other)), largest_per_term], unless_unused
        )
        # An adjoint could underflow or overflow in float16, so there each line of it is scaled.
        narrow = rounded or map_tiles(ir, FLOAT16, [seed, largest_per_result], scaled_down)
        transposed = ir.value(TransposeOp(kept, [1, 0]))
        factors = (transposed, narrow) if is_right else (narrow, transposed)
        share = ir.value(DotOp(*factors, zero_of(ir, adjoint_type(operand.type))))
        if own is FLOAT16:
            times = functools.partial(ir.apply, arith.MulfOp)
            share = map_tiles(ir, wide, [share, largest_per_result], times)
        yield operand, share
    yield op.sums, seed


def _give_to_the_first(ir: Builder, tile: SSAValue, extremes: SSAValue, seed: SSAValue) -> SSAValue:
    """Returns zeros, with the seed at the first element that equals each extreme, or is NaN."""
    shape, element = tile_type(tile).shape, tile_type(seed).element
    axes = [at for at, n in enumerate(tile_type(extremes).shape) if shape[at] != n]
    lines = [ir.value(ArangeOp(TileType(INT32, (shape[at],)))) for at in axes]
    spans = ([n if each == at else 1 for each, n in enumerate(shape)] for at in axes)
    lines = [ir.value(ReshapeOp(x, tuple(span))) for x, span in zip(lines, spans, strict=True)]
    i32 = ir_type(INT32)

    def position(indices: Sequence[SSAValue]) -> SSAValue:
        flat = ir.constant(0, i32)
        for at, index in zip(axes, indices, strict=True):
            flat = ir.apply(arith.MuliOp, flat, ir.constant(shape[at], i32))
            flat = ir.apply(arith.AddiOp, flat, index)
        return flat

    def candidate(x: SSAValue, extreme: SSAValue, *indices: SSAValue) -> SSAValue:
        x, extreme = (converted(ir, each, ir_type(element)) for each in (x, extreme))
        wins = ir.apply(arith.OrIOp, ir.compare("oeq", x, extreme), ir.compare("uno", x, x))
        return ir.select(wins, position(indices), ir.constant(math.prod(shape), i32))

    def share(own: SSAValue, first: SSAValue, *indices: SSAValue) -> SSAValue:
        return ir.select(ir.compare("eq", position(indices), first), own, zero_of(ir, own.type))

    candidates = map_tiles(ir, INT32, [tile, extremes, *lines], candidate)
    first = ir.value(TileReduceOp(Reduction.MIN, candidates, axes))
    return map_tiles(ir, element, [seed, first, *lines], share, shape)
