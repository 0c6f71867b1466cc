"""`fuse-tiles`: joins elementwise ops on tiles, and lets a product add to its sums directly."""

import functools
from dataclasses import dataclass
from typing import cast

from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...core.settings import Options
from ...dialects import module as header
from ...dialects.attributes import ir_type
from ...dialects.builder import Builder, constant_value
from ...dialects.call_graph import ops_in
from ...dialects.effects import is_speculable
from ...dialects.ops.control import UndefinedOp
from ...dialects.tiles.building import map_tiles
from ...dialects.tiles.ops import DotOp, MapOp, TileOp
from ...dialects.tiles.types import is_tile, tile_type
from ..analysis.floats import float_constant

_MOST_FUSED_OPS = 400
"""No body grows past this size, so that the pass takes linear time."""


@dataclass(frozen=True)
class FuseTiles(ModulePass):
    """Moves the body of a `tile.map` into that of its only user, and removes unused tiles.

    `fuse-multiply-add` then sees a product beside its sum. If `contract` allows it, `x + a @ b`
    becomes one `tile.dot`, whose sums stay in the tensor cores' registers.
    """

    name = "fuse-tiles"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not (ops := tile_ops(op)) or has_layouts(ops):
            return
        options = header.options_of(op)
        for each in ops:
            if isinstance(each, MapOp) and not _add_in_the_product(each, options):
                for at in reversed(range(len(each.tiles))):
                    _absorb(each, at)
        remove_unused_tiles(tile_ops(op))


def tile_ops(module: ModuleOp) -> list[Operation]:
    """Returns the module's tile ops, after turning each other op that gives a tile into one."""
    ops = ops_in(module.body.block)
    if not any(isinstance(op, TileOp) for op in ops):
        return []
    for at, op in enumerate(ops):
        if isinstance(op, arith.SelectOp | UndefinedOp) and is_tile(op.result):
            ir, type = Builder.before(op), tile_type(op.result)
            if isinstance(op, UndefinedOp):
                build = functools.partial(ir.constant, 0, ir_type(type.element))
            else:
                build = functools.partial(ir.select, op.cond)
            tile = map_tiles(ir, type.element, op.operands[1:], build, type.shape)
            ops[at] = cast(Operation, tile.owner)
            Rewriter.replace_op(op, [], [tile])
    return [op for op in ops if isinstance(op, TileOp)]


def has_layouts(ops: list[Operation]) -> bool:
    return any(is_tile(x) and tile_type(x).layout for op in ops for x in op.results)


def only_computes(op: MapOp) -> bool:
    """Returns whether the body can run on any elements, and gives equal results for equal ones."""
    return all(is_speculable(each) or each.next_op is None for each in op.body.block.ops)


def remove_unused_tiles(ops: list[Operation]) -> None:
    for op in reversed(ops):
        is_unused = op.results and all(result.first_use is None for result in op.results)
        if is_unused and not (isinstance(op, MapOp) and not only_computes(op)):
            Rewriter.erase_op(op)


def _yielded(op: MapOp) -> SSAValue:
    last = op.body.block.last_op
    assert last is not None
    return last.operands[0]


def is_zero(value: SSAValue) -> bool:
    """Returns whether a number, or each element of a tile, is a constant whose bits are clear."""
    if isinstance(op := value.owner, MapOp):
        return not op.tiles and only_computes(op) and is_zero(_yielded(op))
    return constant_value(value) == 0 or str(float_constant(value)) == "0.0"


def _add_in_the_product(op: MapOp, options: Options) -> bool:
    """Replaces a sum of a tile and a product with one product, and returns whether it could."""
    body, total = op.body.block, _yielded(op).owner
    if not (isinstance(total, arith.AddfOp | arith.AddiOp) and total is body.first_op):
        return False
    if not (len(body.ops) == len(op.tiles) == 2 and {*total.operands} == {*body.args}):
        return False
    for product, other in (op.tiles[::-1], op.tiles):
        dot = product.owner
        is_alone = product.has_one_use() and product.type == other.type == op.result.type
        if isinstance(dot, DotOp) and is_alone and dot.parent is op.parent and is_zero(dot.sums):
            element = tile_type(dot.a).element
            # Tensor cores may add products of 8-bit floats with fewer digits than float32 has.
            may_round = options.fastmath or (options.contract and element.size > 1)
            if element.is_integer or may_round:
                ir = Builder.before(op)
                ir.location = dot.location
                fused = ir.add(DotOp(dot.a, dot.b, other))
                fused.result.name_hint = op.result.name_hint
                Rewriter.replace_op(op, [], [fused.result])
                return True
    return False


def _absorb(user: MapOp, at: int) -> None:
    """Computes an operand of `user` in its body instead, if that repeats no work."""
    maker, body = user.tiles[at].owner, user.body.block
    if not (isinstance(maker, MapOp) and only_computes(maker)):
        return
    if isinstance(_yielded(maker).owner, arith.DivfOp) and maker.tiles:
        return  # `expand-tiles` may make two versions of a body that divides
    is_alike = tile_type(maker.result).shape == tile_type(user.result).shape
    is_alone = maker.result.has_one_use() and maker.parent is user.parent and is_alike
    size = len(maker.body.block.ops) + len(body.ops)
    if (maker.tiles and not is_alone) or size > _MOST_FUSED_OPS:
        return
    old, values = body.args[at], dict[SSAValue, SSAValue]()
    for argument in maker.body.block.args:
        values[argument] = body.insert_arg(argument.type, len(body.args))
    copies = [op.clone(values) for op in list(maker.body.block.ops)[:-1]]
    Rewriter.insert_op(copies, InsertPoint.at_start(body))
    old.replace_all_uses_with(values.get(_yielded(maker), _yielded(maker)))
    body.erase_arg(old)
    user.operands = [*user.tiles[:at], *user.tiles[at + 1 :], *maker.tiles]
    if maker.result.first_use is None:
        Rewriter.erase_op(maker)
