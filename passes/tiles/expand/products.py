"""Expands `tile.dot`: plainly, for the tensor cores of one warp, or for those of four together."""

from collections.abc import Sequence

from xdsl.dialects import arith
from xdsl.dialects.builtin import i32
from xdsl.ir import SSAValue

from ....core.targets.tensor_cores import DEPTH_BYTES, MatrixInstruction
from ....core.types.value_types import UINT32, ArrayType, ScalarType, Space
from ....dialects import module as header
from ....dialects.attributes import ir_type
from ....dialects.builder import Builder
from ....dialects.ops.arrays import ViewOp
from ....dialects.ops.numbers import MultiplyAddOp
from ....dialects.tiles.layouts import Bit, InRegisters, InShared, bits_along, log2
from ....dialects.tiles.ops import DotOp
from ....dialects.tiles.tensor_cores import (
    GroupProductOp,
    LoadFragmentsOp,
    Panels,
    WaitProductsOp,
    WarpProductOp,
)
from ....dialects.tiles.types import tile_type
from ..fuse import is_zero
from ..products import FRAGMENT, LANES
from . import words
from .threads import (
    Images,
    Index,
    Registers,
    ThreadCode,
    all_images,
    counting,
    may_overwrite,
    offset_of,
    positions_of,
    view_at,
)

_DEPTH = 2
"""In this file, the indices of all three matrices have rows, columns and this third axis."""
_AXES = ((0, _DEPTH), (_DEPTH, 1))
"""What the two axes of the first operand and of the second stand for."""


class _Factor:
    """An operand of a product, in shared memory or in registers."""

    def __init__(self, op: DotOp, position: int, held: SSAValue | Registers) -> None:
        self.type, self._axes, self.held = tile_type(op.operands[position]), _AXES[position], held
        self.depth = [
            self._renamed(x) for x in bits_along(self.type.shape, self._axes.index(_DEPTH))
        ]

    def _renamed(self, bit: Bit) -> Bit:
        return Bit(self._axes[bit.axis], bit.step)

    @property
    def memory(self) -> SSAValue:
        assert isinstance(self.held, SSAValue)
        return self.held

    @property
    def _layout(self) -> InShared:
        assert isinstance(self.type.layout, InShared)
        return self.type.layout

    @property
    def is_transposed(self) -> bool:
        """Whether it is in shared memory, and its adjacent elements run across the depth."""
        return isinstance(self.type.layout, InShared) and self._axes[self._layout.axis] != _DEPTH

    def offsets(self, *, permuted: bool = True) -> Images:
        find = self._layout.offsets if permuted else self._layout.unpermuted
        return {
            self._renamed(x): n for x, n in find(self.type.shape, self.type.element.size).items()
        }

    def panels(self) -> Panels | None:
        if not isinstance(self.type.layout, InShared):
            return None
        width = self._layout.width(self.type.shape, self.type.element.size)
        rows = 1 << len(bits_along(self.type.shape, 1 - self._layout.axis))
        return Panels(width, width * rows, self.is_transposed)

    def words(self, ir: Builder, parts: Sequence[Index]) -> list[SSAValue]:
        """Inserts code for the four words of a fragment of a first operand in registers."""
        assert isinstance(self.held, Registers)
        renamed = self.held._replace(bits=tuple(map(self._renamed, self.held.bits)))
        values = renamed.get(ir, parts, [*map(self._renamed, FRAGMENT)])
        return words.packed(ir, self.type.element, values)


class Product:
    """Expands one `tile.dot`, given what holds each of its operands."""

    def __init__(
        self, code: ThreadCode, op: DotOp, a: SSAValue | Registers, b: SSAValue, sums: Registers
    ) -> None:
        self._code, self._op, self._sums = code, op, sums
        self._a, self._b, self._type = _Factor(op, 0, a), _Factor(op, 1, b), tile_type(op.result)
        assert isinstance(self._type.layout, InRegisters)
        self._layout, self._element = self._type.layout, self._a.type.element
        own = self._layout.registers(self._type.shape)
        self._rows = [bit for bit in own if bit.axis == 0 and bit not in FRAGMENT]
        self._columns = [bit for bit in own if bit.axis == 1 and bit not in FRAGMENT]
        self._steps = self._a.depth[log2(DEPTH_BYTES // self._element.size) :]
        """The bits that select which part of the depth one instruction takes."""

    def _accumulators(self, bits: tuple[Bit, ...]) -> Registers:
        """Returns registers to add to. LLVM would remove a needless copy too, but slowly."""
        if self._sums.bits == bits and may_overwrite(self._op, self._op.sums):
            return self._sums
        return self._code.copy(self._sums, self._code.new_registers(self._type.element, bits))

    def plainly(self) -> Registers:
        code, ir = self._code, self._code.ir
        result = self._accumulators(self._sums.bits)
        with (
            counting(ir, ir.constant(self._a.type.shape[1], i32)) as step,
            code.each(result.bits) as index,
        ):
            own = [code.thread(self._layout), Index(step, self._a.depth)]
            places = (
                (x.memory, offset_of(ir, own, [index], x.offsets())) for x in (self._a, self._b)
            )
            a, b = (self._widened(words.load(ir, *place, self._element)) for place in places)
            result.put(ir, [index], [self._plus_product(result.get(ir, [index])[0], a, b)])
        return result

    def _widened(self, value: SSAValue) -> SSAValue:
        ir, wide = self._code.ir, ir_type(self._type.element)
        if self._element.is_integer:
            return ir.resize(value, wide, signed=self._element.kind == "i")
        return value if value.type == wide else ir.apply(arith.ExtFOp, value, to=wide)

    def _plus_product(self, total: SSAValue, a: SSAValue, b: SSAValue) -> SSAValue:
        ir = self._code.ir
        if self._element.is_integer:
            return ir.apply(arith.AddiOp, total, ir.apply(arith.MuliOp, a, b))
        if header.options_of(self._op).contract:
            return ir.value(MultiplyAddOp(a, b, total))
        return ir.apply(arith.AddfOp, total, ir.apply(arith.MulfOp, a, b))

    def by_warps(self) -> Registers:
        code, ir = self._code, self._code.ir
        result = self._accumulators(self._sums.bits)
        half, of_words = Bit(_DEPTH, DEPTH_BYTES // self._element.size // 2), [Bit(3, 1), Bit(3, 2)]
        left = code.new_registers(UINT32, [*of_words, *self._rows])
        with code.each(self._steps) as step:
            with code.each(self._rows) as row:
                if isinstance(self._a.held, Registers):
                    fragment = self._a.words(ir, [step, row])
                else:
                    fragment = self._load(self._a, 0, (Bit(0, 8), half), [step, row])
                left.put(ir, [row], fragment, of_words)
            with code.each(self._columns) as column:
                right = self._load(self._b, 1, (half, Bit(1, 8)), [step, column])
                with code.each(self._rows) as row:
                    a, sums = left.get(ir, [row], of_words), result.get(ir, [row, column], FRAGMENT)
                    halves = (
                        [*a, *right[2 * at : 2 * at + 2], *sums[4 * at : 4 * at + 4]]
                        for at in (0, 1)
                    )
                    made = [
                        x
                        for each in halves
                        for x in ir.add(WarpProductOp(self._element, each)).results
                    ]
                    result.put(ir, [row, column], made, FRAGMENT)
        return result

    def _load(
        self, factor: _Factor, axis: int, matrices: tuple[Bit, Bit], parts: Sequence[Index]
    ) -> Sequence[SSAValue]:
        """Loads four matrices of eight rows. The highest two bits of a lane select the matrix."""
        code, across = self._code, _DEPTH if factor.is_transposed else axis
        lanes = (Bit(across, 1), Bit(across, 2), Bit(across, 4), *matrices)
        thread = Index(code.number, (*lanes, *self._layout.threads[len(LANES) :]))
        place = offset_of(code.ir, [thread], parts, factor.offsets())
        row = view_at(code.ir, factor.memory, place, UINT32)
        return code.ir.add(LoadFragmentsOp(row, transposed=factor.is_transposed)).results

    def by_groups(self, instruction: MatrixInstruction) -> Registers:
        code, ir, op = self._code, self._code.ir, self._op
        inner = [*FRAGMENT, *(x for x in self._columns if x.step < instruction.most_columns)]
        outer = [bit for bit in (*self._columns, *self._rows) if bit not in inner]
        bits, adds = (*inner, *outer), not is_zero(op.sums)
        result = self._accumulators(bits) if adds else code.new_registers(self._type.element, bits)
        first = len(LANES) + log2(instruction.warps)
        group = Index(code.first_in_warp, (*[None] * first, *self._layout.threads[first:]))
        for number in range(1 << len(outer)):
            part = Index(ir.constant(number, i32), outer)
            steps = zip(*(self._operands(x, group, part) for x in (self._a, self._b)), strict=True)
            values = [value for pair in steps for side in pair for value in side]
            sums = _part_of(ir, result.array, self._type.element, number, 1 << len(inner))
            layouts = self._a.panels(), self._b.panels()
            ir.add(
                GroupProductOp(
                    self._element, sums, values, *layouts, adds=adds, waits=not op.asynchronous
                )
            )
        if op.asynchronous:
            ir.add(WaitProductsOp(1 << len(outer)))
        return result

    def _operands(self, factor: _Factor, group: Index, part: Index) -> list[list[SSAValue]]:
        """Returns what the instruction of each step along the depth takes of one operand."""
        ir = self._code.ir
        if isinstance(factor.held, Registers):
            numbers = all_images(self._steps, positions_of(self._steps))
            return [
                factor.words(ir, [part, Index(ir.constant(x, i32), self._steps)]) for x in numbers
            ]
        offsets = factor.offsets(permuted=False)
        first = view_at(ir, factor.memory, offset_of(ir, [group], [part], offsets), self._element)
        steps = all_images(self._steps, offsets)
        return [[view_at(ir, first, ir.constant(step), self._element)] for step in steps]


def _part_of(
    ir: Builder, array: SSAValue, element: ScalarType, number: int, count: int
) -> SSAValue:
    offset, layout = number * count * element.size, [ir.constant(count), ir.constant(element.size)]
    type = ArrayType.dense(element, (count,), Space.LOCAL)
    return ir.value(ViewOp(array, ir.constant(offset), layout, type))
