"""Expands the loads, stores and atomic adds of tiles."""

import functools
from collections.abc import Sequence

from xdsl.dialects import arith
from xdsl.dialects.builtin import i64
from xdsl.ir import Block, SSAValue

from ....core.targets.memory_model import Ordering, Scope, Update
from ....core.types.value_types import VECTOR_BYTES, Space
from ....dialects.attributes import array_type, ir_type
from ....dialects.ops.arrays import ExtentOp, StrideOp
from ....dialects.ops.atomics import AtomicRmwOp
from ....dialects.ops.control import IfOp, YieldOp
from ....dialects.ops.vectors import AddVectorOp, CopyAsyncOp
from ....dialects.tiles.layouts import InRegisters, InShared
from ....dialects.tiles.ops import TileAccessOp, TileAtomicAddOp, TileLoadOp, TileWriteOp
from ..alignment import adjacent_axis
from ..coalescing import coalesced, vector_bits
from . import words
from .threads import Index, Registers, ThreadCode, offset_of, steps_along, view_at


class _Window:
    """The part of an array that an access covers, as one thread with a given layout sees it."""

    def __init__(self, code: ThreadCode, op: TileAccessOp, layout: InRegisters, most: int) -> None:
        self._code, self._op, self.thread, ir = code, op, code.thread(layout), code.ir
        self.element, self._shape = op.accessed.element, op.accessed.shape
        self.registers = layout.registers(self._shape)
        self.vector = vector_bits(self._shape, adjacent_axis(op), self.registers, most)
        self.count = 1 << len(self.vector)
        self._axes = range(len(self._shape) - len(op.start), len(self._shape))
        """The tile's axis for each of the array's. It is negative where the tile has none."""
        self._strides = [ir.value(StrideOp(op.array, at)) for at in range(len(op.start))]
        self._first = self._moved(op.start, self.thread)
        self._offset = self._sum(self._first)

    def _steps(self, index: Index) -> list[SSAValue]:
        ir = self._code.ir
        images = (steps_along(self._shape, axis) if axis >= 0 else {} for axis in self._axes)
        return [ir.resize(index.image(ir, each), i64) for each in images]

    def _moved(self, start: Sequence[SSAValue], index: Index) -> list[SSAValue]:
        pairs = zip(start, self._steps(index), strict=True)
        return [self._code.ir.apply(arith.AddiOp, *pair) for pair in pairs]

    def _sum(self, positions: Sequence[SSAValue]) -> SSAValue:
        ir = self._code.ir
        terms = (ir.apply(arith.MuliOp, *x) for x in zip(positions, self._strides, strict=True))
        return functools.reduce(functools.partial(ir.apply, arith.AddiOp), terms)

    def offset(self, index: Index) -> SSAValue:
        return self._code.ir.apply(arith.AddiOp, self._offset, self._sum(self._steps(index)))

    def is_inside(self, index: Index) -> SSAValue:
        code, ir, array = self._code, self._code.ir, self._op.array
        positions = enumerate(self._moved(self._first, index))
        inside = [ir.compare("ult", x, ir.value(ExtentOp(array, axis))) for axis, x in positions]
        found = code.all_of([*inside, code.is_real(self._shape, [self.thread, index])])
        assert found is not None
        return found

    def read(self, index: Index, fill: Sequence[SSAValue]) -> Sequence[SSAValue]:
        """Inserts code for the words of one vector, which are `fill` outside the array."""
        ir, is_inside, offset = self._code.ir, self.is_inside(index), self.offset(index)
        with ir.inside(Block()) as inside:
            ir.add(YieldOp(words.load_words(ir, self._op.array, offset, self.element, self.count)))
        with ir.inside(Block()) as outside:
            ir.add(YieldOp(fill))
        return ir.add(IfOp(is_inside, inside, outside, [word.type for word in fill])).results


def load(code: ThreadCode, op: TileLoadOp, most: int) -> Registers:
    """`most` is the number of elements that one access may take, here and below."""
    ir, layout = code.ir, op.accessed.layout
    assert isinstance(layout, InRegisters)
    window = _Window(code, op, layout, most)
    result = code.new_registers(window.element, window.registers)
    fill = words.packed(ir, window.element, [op.fill] * window.count)
    with code.each(window.registers, without=window.vector) as index:
        values = words.unpacked(ir, window.element, window.count, window.read(index, fill))
        result.put(ir, [index], values, window.vector)
    return result


def write(code: ThreadCode, op: TileWriteOp, tile: Registers, most: int) -> None:
    ir, layout = code.ir, op.accessed.layout
    assert isinstance(layout, InRegisters)
    window, is_owner = _Window(code, op, layout, most), code.is_owner(layout)
    with code.each(window.registers, without=window.vector) as index:
        values = words.get_words(ir, tile, [index], window.vector)
        offset, word = window.offset(index), words.word_for(window.element, window.count)
        with code.when(is_owner, window.is_inside(index)):
            if not isinstance(op, TileAtomicAddOp):
                words.store_words(ir, op.array, offset, word, values)
            elif first := view_at(ir, op.array, offset, window.element):
                relaxed = Ordering.RELAXED, Scope.DEVICE
                one = AtomicRmwOp(Update.ADD, first, [], values[0], *relaxed)
                ir.add(AddVectorOp(first, values) if values[1:] else one)


def fetch(code: ThreadCode, op: TileAccessOp, memory: SSAValue, most: int) -> bool:
    """Starts to copy a tile into shared memory. Returns whether the copies are asynchronous."""
    ir, type = code.ir, op.accessed
    assert isinstance(type.layout, InShared)
    most = most if adjacent_axis(op) == type.layout.axis else 1
    layout = coalesced(type.shape, type.layout.axis, most, code.threads)
    window, offsets = (
        _Window(code, op, layout, most),
        type.layout.offsets(type.shape, type.element.size),
    )
    size, word = window.count * type.element.size, words.word_for(type.element, window.count)
    zeros = [ir.constant(0, ir_type(word))] * (size // word.size)
    source = array_type(op.array)
    is_aligned = window.count > 1 or source.alignment >= size
    is_async = size in VECTOR_BYTES and source.space is Space.GLOBAL and is_aligned
    with (
        code.when(code.is_owner(layout)),
        code.each(window.registers, without=window.vector) as index,
    ):
        place = offset_of(ir, [window.thread], [index], offsets)
        if is_async:
            is_inside, offset = window.is_inside(index), window.offset(index)
            with ir.inside(Block()) as inside:
                ends = view_at(ir, memory, place, word), view_at(ir, op.array, offset, word)
                ir.add(CopyAsyncOp(*ends, size))
                ir.add(YieldOp())
            with ir.inside(Block()) as outside:
                words.store_words(ir, memory, place, word, zeros)
                ir.add(YieldOp())
            ir.add(IfOp(is_inside, inside, outside))
        else:
            words.store_words(ir, memory, place, word, window.read(index, zeros))
    return is_async
