"""`assign-layouts`: decides which thread holds which element of each tile."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects import module as header
from ...dialects.builder import Builder
from ...dialects.call_graph import ops_in
from ...dialects.ops.control import ForOp
from ...dialects.tiles.layouts import InRegisters, InShared, Layout, Shape, padded
from ...dialects.tiles.ops import (
    ArangeOp,
    ConvertOp,
    DotOp,
    ItemOp,
    MapOp,
    RelabelOp,
    TileAccessOp,
    TileLoadOp,
    TileReduceOp,
    TileWriteOp,
    TransposeOp,
)
from ...dialects.tiles.types import TileValueType, is_tile, tile_type
from ..analysis.flow import carried_values, control_edges
from ..analysis.launch import LaunchFacts
from . import products
from .alignment import Alignment, adjacent_axis
from .coalescing import coalesced, is_coalesced
from .fuse import has_layouts, is_zero, only_computes, remove_unused_tiles, tile_ops

DEFAULT_THREADS = 256
"""The size of a block, if neither a launch nor `max_threads` gives one."""
_DEFAULT_VECTOR = 4
_FEW = 4
"""A tile with no more elements than this for each thread is accessed in whatever layout it has."""
_DEPTH = 8
"""How many ops behind a tile are examined, to give it a layout without a conversion."""


@dataclass(frozen=True)
class AssignLayouts(ModulePass):
    """Gives each tile a layout, and inserts a `tile.convert` wherever two layouts meet.

    A product prefers the layout of the tensor cores, and a load the one with the widest adjacent
    accesses. Those preferences flow forward, and the product's is the stronger. A tile that has
    none, such as a constant, gets the layout that its user needs. The operands of a product lie in
    shared memory, and are loaded straight into it.
    """

    name = "assign-layouts"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        assign_layouts(op)


def assign_layouts(module: ModuleOp) -> None:
    if not (ops := tile_ops(module)) or has_layouts(ops):
        return
    remove_unused_tiles(ops)
    tiling = header.tiling_of(module)
    threads = tiling.threads or header.options_of(module).max_threads or DEFAULT_THREADS
    header.set_tiling(module, tiling._replace(threads=threads))
    header.fix_target(module)
    with LaunchFacts(module) as launch:
        preferences = _Preferences(module, launch, threads)
    _Assignment(preferences).run()


class _Wish(NamedTuple):
    strength: int
    layout: Layout


_OF_A_DEFAULT, _OF_A_LOAD, _OF_A_PRODUCT = range(3)


def _relabelled(op: RelabelOp, layout: Layout, *, backwards: bool = False) -> Layout:
    if isinstance(layout, InShared):
        return InShared(1 - layout.axis)
    names = op.renaming()
    return layout.renamed({new: old for old, new in names.items()} if backwards else names)


def _extents(shape: Shape) -> Shape:
    return tuple(padded(n) for n in shape if n > 1)


class _Preferences:
    """The layout that each tile would have if no user needed another."""

    def __init__(self, module: ModuleOp, launch: LaunchFacts, threads: int) -> None:
        self.target, self.threads = header.target_of(module), threads
        self.ops = [
            x for x in ops_in(module.body.block) if any(map(is_tile, (*x.operands, *x.results)))
        ]
        alignment = Alignment(launch, self.target)
        accesses = (op for op in self.ops if isinstance(op, TileAccessOp))
        self.vectors = {op: alignment.vector_length(op) for op in accesses}
        self._longest = defaultdict[Shape, int](lambda: 1)
        for op, vector in self.vectors.items():
            key = _extents(op.accessed.shape)
            self._longest[key] = max(self._longest[key], vector)
        dots = [op for op in self.ops if isinstance(op, DotOp)]
        self._keeps_rows = any(isinstance(op.a.owner, MapOp) for op in dots)
        self.wishes: dict[SSAValue, _Wish] = {}
        self.reduced: dict[Operation, Layout] = {}
        """The layout in which each reduction takes its operand."""
        self.edges = {op: [x for x in control_edges(op) if is_tile(x[0])] for op in self.ops}
        self._twins = {
            x: (carried, result)
            for op in self.ops
            if isinstance(op, ForOp)
            for carried, result in zip(carried_values(op), op.results, strict=True)
            for x in (carried, result)
        }
        self._settle()
        for _, joined in (edge for edges in self.edges.values() for edge in edges):
            self._join(joined, _Wish(_OF_A_DEFAULT, self.default(joined)))
        self._settle()

    def default(self, tile: SSAValue) -> InRegisters:
        shape = tile_type(tile).shape
        vector = self._longest.get(_extents(shape), _DEFAULT_VECTOR)
        return coalesced(shape, None, vector, self.threads)

    def of_access(self, op: TileAccessOp) -> InRegisters:
        """Arrays of different types share the longest vector, so that their tiles agree."""
        shape, vector = op.accessed.shape, self.vectors[op]
        vector = self._longest[_extents(shape)] if vector > 1 and op.results else vector
        return coalesced(shape, adjacent_axis(op), vector, self.threads)

    def suits(self, op: TileAccessOp, layout: Layout) -> bool:
        """Returns whether an access is fast enough in a layout."""
        is_small = math.prod(op.accessed.shape) <= _FEW * self.threads
        return isinstance(layout, InRegisters) and (
            is_small or is_coalesced(op.accessed, layout, adjacent_axis(op), self.vectors[op])
        )

    def _join(self, joined: SSAValue, wish: _Wish) -> bool:
        if (old := self.wishes.get(joined)) and old.strength >= wish.strength:
            return False
        self.wishes.update(dict.fromkeys(self._twins.get(joined, [joined]), wish))
        return True

    def _settle(self) -> None:
        has_changed = True
        while has_changed:
            has_changed = False
            for op in self.ops:
                if wish := self._wish_of(op):
                    self.wishes[op.results[0]] = wish
                for source, joined in self.edges[op]:
                    has_changed |= source in self.wishes and self._join(joined, self.wishes[source])

    def _wish_of(self, op: Operation) -> _Wish | None:
        if isinstance(op, TileLoadOp):
            axis = 1 if (axis := adjacent_axis(op)) is None else axis
            if (
                is_zero(op.fill)
                and op.result.first_use
                and self._is_only_multiplied(op.result, axis)
            ):
                return _Wish(_OF_A_LOAD, InShared(axis))
            is_tiny = math.prod(op.accessed.shape) <= self.threads
            return None if is_tiny else _Wish(_OF_A_LOAD, self.of_access(op))
        if isinstance(op, DotOp):
            layout = self.default(op.result)
            for first in products.candidates(op, self.target, self.threads)[:1]:
                sums = tile_type(op.result)
                layout = products.layout_of_sums(
                    sums, first, self.threads, keeps_rows=self._keeps_rows
                )
            return _Wish(_OF_A_PRODUCT, layout)
        if isinstance(op, MapOp):
            whole = (x for x in op.tiles if tile_type(x).shape == tile_type(op.result).shape)
            wishes = filter(None, map(self.wishes.get, whole))
            return max(wishes, key=lambda each: each.strength, default=None)
        if isinstance(op, RelabelOp) and (wish := self.wishes.get(op.tile)):
            return wish._replace(layout=_relabelled(op, wish.layout))
        if isinstance(op, TileReduceOp):
            strength, layout = self.wishes.get(op.tile) or (_OF_A_DEFAULT, self.default(op.tile))
            assert isinstance(layout, InRegisters)
            self.reduced[op] = layout
            return _Wish(strength, layout.within(tile_type(op.result).shape))
        return None

    def _is_only_multiplied(self, tile: SSAValue, axis: int, depth: int = _DEPTH) -> bool:
        """Returns whether all uses can take the tile in shared memory, adjacent along `axis`."""

        def accepts(user: Operation, position: int) -> bool:
            if isinstance(user, TransposeOp) and user.axes.get_values() == (1, 0) and depth:
                return self._is_only_multiplied(user.result, 1 - axis, depth - 1)
            if not (isinstance(user, DotOp) and position < 2):
                return False
            found = products.candidates(user, self.target, self.threads)
            return not found or found[0].transposes or axis == 1 - position

        return all(accepts(use.operation, use.index) for use in tile.uses)


class _Assignment:
    """Visits the ops from last to first, and has each ask for the layouts of its operands."""

    def __init__(self, preferences: _Preferences) -> None:
        self._preferences = preferences
        self._layouts = {tile: wish.layout for tile, wish in preferences.wishes.items()}
        self._copies: dict[tuple[SSAValue, Layout], SSAValue] = {}
        self._clones = defaultdict[Operation, list[Operation]](list)

    def run(self) -> None:
        for op in reversed(self._preferences.ops):
            for each in (op, *self._clones[op]):
                for tile in filter(is_tile, each.results):
                    self._layouts.setdefault(tile, self._preferences.default(tile))
                for position, layout in self._needs(each):
                    each.operands[position] = self._in_layout(each.operands[position], layout)
        for tile, layout in self._layouts.items():
            type = TileValueType(replace(tile_type(tile), layout=layout))
            Rewriter.replace_value_with_new_type(tile, type)

    def _needs(self, op: Operation) -> list[tuple[int, Layout]]:
        """Returns the layout for each operand that is a tile, by its position."""
        preferences = self._preferences
        positions = [at for at, operand in enumerate(op.operands) if is_tile(operand)]
        if isinstance(op, MapOp | RelabelOp):
            wanted = self._for_operands(op, self._layouts[op.result])
        elif isinstance(op, DotOp):
            wanted = [self._for_factor(op, 0), self._for_factor(op, 1), self._layouts[op.result]]
        elif isinstance(op, TileWriteOp):
            own = self._layouts.get(op.tile)
            wanted = [own if own and preferences.suits(op, own) else preferences.of_access(op)]
        elif isinstance(op, TileReduceOp | ItemOp):
            wanted = [preferences.reduced.get(op) or preferences.default(op.tile)]
        else:  # an exit or a loop, whose first edges go to the values that it passes to
            wanted = [self._layouts[joined] for _, joined in preferences.edges.get(op, ())]
        return list(zip(positions, wanted, strict=False))

    def _for_operands(self, op: MapOp | RelabelOp, result: Layout) -> list[Layout]:
        if isinstance(op, RelabelOp):
            return [_relabelled(op, result, backwards=True)]
        assert isinstance(result, InRegisters)
        return [result.within(tile_type(tile).shape) for tile in op.tiles]

    def _for_factor(self, op: DotOp, position: int) -> Layout:
        tile, sums = op.operands[position], self._layouts[op.result]
        own, type = self._layouts.get(tile), tile_type(tile)
        if isinstance(own, InShared):
            return own
        found = products.candidates(op, self._preferences.target, self._preferences.threads)
        assert isinstance(sums, InRegisters)
        if (
            found
            and position == 0
            and own == sums
            and products.can_take_registers(found[0], type, sums)
        ):
            return sums
        if not own or (found and not found[0].transposes):
            return InShared(1 - position)
        adjacent = [bit for bit in own.registers(type.shape) if bit.step == 1]
        return InShared(adjacent[0].axis if adjacent else 1)

    def _in_layout(self, tile: SSAValue, layout: Layout) -> SSAValue:
        """Returns a tile with the same elements that has this layout."""
        own, op = self._layouts.get(tile), tile.owner
        if own == layout:
            return tile
        if isinstance(layout, InRegisters) and (own is None or self._is_free(tile, layout, _DEPTH)):
            self._layouts[tile] = layout
            return tile
        if (tile, layout) not in self._copies:
            ir = _after_definition(tile)
            if (
                isinstance(op, Operation)
                and isinstance(layout, InRegisters)
                and _is_formula(tile, _DEPTH)
            ):
                copy = ir.add(op.clone())
                self._clones[op].append(copy)
            else:
                self._layouts.setdefault(tile, self._preferences.default(tile))
                copy = ir.add(ConvertOp(tile, tile_type(tile)))
            self._copies[tile, layout], self._layouts[copy.results[0]] = copy.results[0], layout
        return self._copies[tile, layout]

    def _is_free(self, tile: SSAValue, layout: Layout, depth: int) -> bool:
        """Returns whether a tile that has only one user can just as well be made in this layout."""
        op = tile.owner
        if self._layouts.get(tile, layout) == layout or _is_formula(tile, depth):
            return self._layouts.get(tile, layout) == layout or tile.has_one_use() or depth < _DEPTH
        if not (depth and tile.has_one_use()):
            return False
        if isinstance(op, MapOp | RelabelOp):
            pairs = zip(op.operands, self._for_operands(op, layout), strict=True)
            return all(self._is_free(*pair, depth - 1) for pair in pairs)
        return isinstance(op, TileLoadOp) and self._preferences.suits(op, layout)


def _is_formula(tile: SSAValue, depth: int) -> bool:
    """Returns whether each element follows from its index alone, so that any thread can have it."""
    op = tile.owner
    is_plain = isinstance(op, ArangeOp | RelabelOp) or (isinstance(op, MapOp) and only_computes(op))
    operands = op.operands if isinstance(op, Operation) else ()
    return bool(depth) and is_plain and all(_is_formula(x, depth - 1) for x in {*operands})


def _after_definition(tile: SSAValue) -> Builder:
    if not isinstance(owner := tile.owner, Block):
        return Builder.after(owner)
    assert owner.first_op is not None
    return Builder.before(owner.first_op)
