"""The ops on tiles. All threads of a block run each one together, with equal operands."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from typing import ClassVar, Self

from xdsl.dialects.builtin import I64, DenseArrayBase, StringAttr, UnitAttr, i64
from xdsl.ir import Attribute, Block, Dialect, Region, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import RecursiveMemoryEffect

from ...core.types.value_types import FLOAT32, INT32, UINT8, ArrayType, ScalarType, Space
from ..attributes import KernelArrayType, array_type, ir_type
from ..io.syntax import KernelOp, Keyword, require
from ..ops.control import TakesYield, YieldOp, parse_function, print_function
from ..traits import Cooperates, OrdersMemory, Reads, Synchronizes, Writes
from .layouts import Bit, InShared, Shape, bits_of_shape, padded
from .types import TileType, TileValueType, is_tile, tile_type


class TileOp(KernelOp):
    """The base of the ops of the `tile` dialect."""

    traits = traits_def(Synchronizes(), Cooperates())


class TileAccessOp(TileOp):
    """The base of the ops on the part of an array that has a tile's shape and starts at `start`.

    The tile covers the array's last axes. Elements outside the array are skipped, and a negative
    position does not count from the end.
    """

    traits = traits_def(OrdersMemory())

    array = operand_def(KernelArrayType)
    start = var_operand_def(i64)

    @property
    def accessed(self) -> TileType:
        """The type of the tile that is read or written."""
        return tile_type((*self.operands, *self.results)[-1])

    def verify_(self) -> None:
        array, tile = array_type(self.array), self.accessed
        require(array.element is tile.element, "the tile and the array need one element type")
        require(array.ndim == len(self.start) >= len(tile.shape), "each axis needs one position")
        require(array.space is not Space.LOCAL, "a local array is not the same in all threads")
        require(not (array.readonly and self.array in Writes.arrays_of(self)), "it is read-only")


@irdl_op_definition
class TileLoadOp(TileAccessOp):
    """Reads a tile. An element that lies outside the array is `fill`."""

    name = "tile.load"
    SYNTAX: ClassVar[str] = "%array[%start] fill %fill"

    array = operand_def(KernelArrayType)
    start = var_operand_def(i64)
    fill = operand_def()
    result = result_def(TileValueType)

    traits = traits_def(Reads("array"))

    def __init__(
        self, array: SSAValue, start: Sequence[SSAValue], fill: SSAValue, type: TileType
    ) -> None:
        self._fill([array, *start, fill], [TileValueType(type)])

    def verify_(self) -> None:
        super().verify_()
        require(self.fill.type == ir_type(self.accessed.element), "`fill` must be an element")


class TileWriteOp(TileAccessOp):
    """The base of `tile.store` and `tile.atomic_add`."""

    SYNTAX: ClassVar[str] = "%array[%start], %tile"

    array = operand_def(KernelArrayType)
    start = var_operand_def(i64)
    tile = operand_def(TileValueType)

    traits = traits_def(Writes("array"))

    def __init__(self, array: SSAValue, start: Sequence[SSAValue], tile: SSAValue) -> None:
        self._fill([array, *start, tile])


@irdl_op_definition
class TileStoreOp(TileWriteOp):
    """Writes a tile."""

    name = "tile.store"


@irdl_op_definition
class TileAtomicAddOp(TileWriteOp):
    """Adds each element of a tile by a relaxed atomic of device scope."""

    name = "tile.atomic_add"

    traits = traits_def(Reads("array"))


@irdl_op_definition
class ArangeOp(TileOp):
    """Gives the tile of one axis that holds 0, 1, 2 and so on."""

    name = "tile.arange"

    result = result_def(TileValueType)

    def __init__(self, type: TileType) -> None:
        self._fill(results=[TileValueType(type)])

    def verify_(self) -> None:
        type = tile_type(self.result)
        require(len(type.shape) == 1 and type.element.is_integer, "it gives one axis of integers")


@irdl_op_definition
class MapOp(TileOp, TakesYield):
    """Gives the tile of what the body yields for each element of `tiles`.

    Along an axis, an operand has the result's extent or else 1. The body may use numbers from
    outside, read memory and raise, and may run more than once for an element.
    """

    name = "tile.map"
    SYNTAX: ClassVar[str] = "(%tiles) with (%elements) {...}"

    tiles = var_operand_def(TileValueType)
    result = result_def(TileValueType)
    body = region_def("single_block")

    traits = traits_def(RecursiveMemoryEffect())

    def __init__(self, tiles: Sequence[SSAValue], body: Block, type: TileType) -> None:
        self._fill(tiles, [TileValueType(type)], [Region(body)])

    def yielded_types(self) -> Sequence[Attribute]:
        """Returns the type of one element of the result."""
        return [ir_type(tile_type(self.result).element)]

    def verify_(self) -> None:
        shape, types = tile_type(self.result).shape, [*map(tile_type, self.tiles)]
        for type in types:
            pairs = zip(type.shape, shape, strict=False)
            fits = len(type.shape) == len(shape) and all(own in (1, n) for own, n in pairs)
            require(fits, f"a {type} does not broadcast to the result")
        elements = tuple(ir_type(type.element) for type in types)
        require(tuple(self.body.block.arg_types) == elements, "the body takes one element of each")
        require(isinstance(self.body.block.last_op, YieldOp), "the body must end in `kernel.yield`")

    def print(self, printer: Printer) -> None:
        super().print(printer)
        print_function(printer, self.body)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        op = super().parse(parser)
        if not all(map(is_tile, op.operands)):
            parser.raise_error("expected tiles")
        types = [ir_type(tile_type(tile).element) for tile in op.operands]
        op.add_region(parse_function(parser, types, "tile"))
        return op

    @classmethod
    def _template(cls) -> str:
        return "(%tiles)"


class RelabelOp(TileOp):
    """The base of the ops that give each element another index, and so move no data."""

    tile = operand_def(TileValueType)
    result = result_def(TileValueType)

    def renaming(self) -> dict[Bit, Bit]:
        """Returns the result's name for each bit of the operand's index."""
        raise NotImplementedError


@irdl_op_definition
class TransposeOp(RelabelOp):
    """Gives the tile whose axis `i` is axis `axes[i]` of the operand."""

    name = "tile.transpose"
    SYNTAX: ClassVar[str] = "%tile $axes"

    axes = prop_def(DenseArrayBase[I64])

    def __init__(self, tile: SSAValue, axes: Sequence[int]) -> None:
        old = tile_type(tile)
        type = TileValueType(TileType(old.element, tuple(old.shape[axis] for axis in axes)))
        self._fill([tile], [type], axes=DenseArrayBase.from_list(i64, axes))

    def renaming(self) -> dict[Bit, Bit]:
        """Returns the result's name for each bit of the operand's index."""
        axes, bits = self.axes.get_values(), bits_of_shape(tile_type(self.tile).shape)
        return {bit: Bit(axes.index(bit.axis), bit.step) for bit in bits}

    def verify_(self) -> None:
        old, new, axes = tile_type(self.tile), tile_type(self.result), self.axes.get_values()
        require(sorted(axes) == [*range(len(old.shape))], "`axes` must name each axis once")
        is_alike = (new.element, new.shape) == (old.element, tuple(old.shape[x] for x in axes))
        require(is_alike, "the result has another type")


def can_reshape(old: Shape, new: Shape) -> bool:
    """Returns whether the shapes differ only in axes of 1, or have powers of two of equal size."""
    extents = [[n for n in shape if n != 1] for shape in (old, new)]
    is_unpadded = all(n == padded(n) for n in (*old, *new))
    same_size = len(bits_of_shape(old)) == len(bits_of_shape(new))
    return extents[0] == extents[1] or (is_unpadded and same_size)


@irdl_op_definition
class ReshapeOp(RelabelOp):
    """Gives the same elements in C order. Unless all extents are powers of two, only 1s change."""

    name = "tile.reshape"
    SYNTAX: ClassVar[str] = "%tile"

    def __init__(self, tile: SSAValue, shape: Shape) -> None:
        self._fill([tile], [TileValueType(TileType(tile_type(tile).element, shape))])

    def renaming(self) -> dict[Bit, Bit]:
        """Pairs the bits of the two indices in C order."""
        old, new = (bits_of_shape(tile_type(x).shape) for x in (self.tile, self.result))
        return dict(zip(old, new, strict=True))

    def verify_(self) -> None:
        old, new = tile_type(self.tile), tile_type(self.result)
        require(old.element is new.element and can_reshape(old.shape, new.shape), "it cannot be so")


class Reduction(StrEnum):
    """How `tile.reduce` combines elements. A NaN makes the maximum and the minimum NaN."""

    ADD = "add"
    MAX = "max"
    MIN = "min"


@irdl_op_definition
class TileReduceOp(TileOp):
    """Combines the elements along each axis whose extent is 1 in the result, in any order."""

    name = "tile.reduce"
    SYNTAX: ClassVar[str] = "@kind %tile"

    kind_name = prop_def(StringAttr, prop_name="kind")
    tile = operand_def(TileValueType)
    result = result_def(TileValueType)

    kind = Keyword("kind", Reduction)

    def __init__(self, kind: Reduction, tile: SSAValue, axes: Sequence[int]) -> None:
        old = tile_type(tile)
        shape = tuple(1 if axis in axes else n for axis, n in enumerate(old.shape))
        self._fill([tile], [TileValueType(TileType(old.element, shape))], kind=kind)

    def verify_(self) -> None:
        self._verify_keywords()
        old, new = tile_type(self.tile), tile_type(self.result)
        fits = all(own in (1, n) for own, n in zip(new.shape, old.shape, strict=True))
        require(fits and old.element is new.element, "the result has another type")
        require(old.element.kind != "b" or self.kind is not Reduction.ADD, "bools have no sum")


@irdl_op_definition
class ItemOp(TileOp):
    """Gives every thread the only element of a tile."""

    name = "tile.item"
    SYNTAX: ClassVar[str] = "%tile"

    tile = operand_def(TileValueType)
    result = result_def()

    def __init__(self, tile: SSAValue) -> None:
        self._fill([tile], [ir_type(tile_type(tile).element)])

    def verify_(self) -> None:
        type = tile_type(self.tile)
        require({*type.shape} == {1}, "the tile must have one element")
        require(self.result.type == ir_type(type.element), "it gives that element")


def type_of_sums(element: ScalarType) -> ScalarType:
    """Returns the type in which a matrix product adds up products of these elements."""
    if element.kind == "f":
        return FLOAT32 if element.size < 4 else element
    return INT32 if element.size == 1 else element


@irdl_op_definition
class DotOp(TileOp):
    """Gives `sums + a @ b`, added up in any order.

    With `asynchronous`, the product may still be running until the next has been started. Only that
    next one, or `tile.complete`, may use the result.
    """

    name = "tile.dot"
    SYNTAX: ClassVar[str] = "?asynchronous %a, %b onto %sums"

    a = operand_def(TileValueType)
    b = operand_def(TileValueType)
    sums = operand_def(TileValueType)
    asynchronous = opt_prop_def(UnitAttr)
    result = result_def(TileValueType)

    def __init__(self, a: SSAValue, b: SSAValue, sums: SSAValue) -> None:
        self._fill([a, b, sums], [sums.type])

    def verify_(self) -> None:
        a, b, sums, result = map(tile_type, (*self.operands, self.result))
        require(len(a.shape) == len(b.shape) == 2, "it multiplies matrices")
        require(a.shape[1] == b.shape[0], "the columns of `a` must match the rows of `b`")
        require(a.element is b.element and a.element.kind != "b", "they need one type of number")
        expected = TileType(type_of_sums(a.element), (a.shape[0], b.shape[1]))
        is_alike = replace(sums, layout=None) == replace(result, layout=None) == expected
        require(is_alike, f"the sums and the result must be {expected}")


class SameTileOp(TileOp):
    """The base of the ops whose result has the elements of their operand."""

    SYNTAX: ClassVar[str] = "%tile"

    tile = operand_def(TileValueType)
    result = result_def(TileValueType)

    def __init__(self, tile: SSAValue, type: TileType) -> None:
        self._fill([tile], [TileValueType(type)])

    def verify_(self) -> None:
        old, new = (replace(tile_type(x), layout=None) for x in (self.tile, self.result))
        require(old == new, "only the layout can change")


@irdl_op_definition
class ConvertOp(SameTileOp):
    """Gives a tile that is in registers another layout, by way of shared memory."""

    name = "tile.convert"


@irdl_op_definition
class CompleteOp(SameTileOp):
    """Waits for the `asynchronous` product that gives a tile."""

    name = "tile.complete"


def bytes_type(size: int) -> ArrayType:
    """Returns the type of some shared memory that holds tiles."""
    return ArrayType.dense(UINT8, (size,), Space.SHARED)


@irdl_op_definition
class ScratchOp(TileOp):
    """Gives uninitialised shared memory, which is used for other tiles after its last use."""

    name = "tile.scratch"

    result = result_def(KernelArrayType)

    def __init__(self, size: int) -> None:
        self._fill(results=[ir_type(bytes_type(size))])

    def verify_(self) -> None:
        type = array_type(self.result)
        require(type == bytes_type(type.nbytes), "the array must be `shared uint8[n]`")


@irdl_op_definition
class FetchOp(TileAccessOp):
    """Starts to copy a tile of the given `type` into `memory`, with zeros outside the array.

    Its copies join the thread's next group, as those of `kernel.copy_async` do.
    """

    name = "tile.fetch"
    SYNTAX: ClassVar[str] = "%array[%start] into %memory as $type"

    array = operand_def(KernelArrayType)
    start = var_operand_def(i64)
    memory = operand_def(KernelArrayType)
    type = prop_def(TileValueType)

    traits = traits_def(Reads("array"), Writes("memory"))

    def __init__(
        self, array: SSAValue, start: Sequence[SSAValue], memory: SSAValue, type: TileType
    ) -> None:
        self._fill([array, *start, memory], type=TileValueType(type))

    @property
    def accessed(self) -> TileType:
        """The type of the tile that is copied."""
        return self.type.data

    def verify_(self) -> None:
        super().verify_()
        _verify_holds(self.memory, self.accessed)


@irdl_op_definition
class StoredOp(TileOp):
    """Gives the tile that lies in `memory`, which must not change while the tile is in use."""

    name = "tile.stored"
    SYNTAX: ClassVar[str] = "%memory"

    memory = operand_def(KernelArrayType)
    result = result_def(TileValueType)

    traits = traits_def(Reads("memory"))

    def __init__(self, memory: SSAValue, type: TileType) -> None:
        self._fill([memory], [TileValueType(type)])

    def verify_(self) -> None:
        _verify_holds(self.memory, tile_type(self.result))


def _verify_holds(memory: SSAValue, tile: TileType) -> None:
    require(isinstance(tile.layout, InShared), "the tile's layout must be `shared`")
    require(array_type(memory) == bytes_type(tile.nbytes), "the memory must have the tile's size")


Tile = Dialect(
    "tile",
    [
        *(TileLoadOp, TileStoreOp, TileAtomicAddOp, ArangeOp, MapOp, TransposeOp, ReshapeOp),
        *(TileReduceOp, ItemOp, DotOp, ConvertOp, CompleteOp, ScratchOp, FetchOp, StoredOp),
    ],
    [TileValueType],
)
