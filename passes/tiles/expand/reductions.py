"""Expands `tile.reduce`: within each thread, then by shuffles, and then through shared memory."""

import math
from collections.abc import Iterable

from xdsl.dialects import arith
from xdsl.ir import Operation, SSAValue

from ....core.types.value_types import ScalarType
from ....dialects import module as header
from ....dialects.attributes import ir_type
from ....dialects.ops.threads import BarrierOp
from ....dialects.ops.warps import LaneOp
from ....dialects.tiles.layouts import Bit, InRegisters, bits_of_shape, log2
from ....dialects.tiles.ops import Reduction, TileReduceOp
from ....dialects.tiles.types import tile_type
from ...shuffles import shuffled
from . import words
from .arena import Arena
from .threads import Index, Registers, ThreadCode, offset_of

_COMBINERS: dict[Reduction, dict[str, type[Operation]]] = {
    Reduction.ADD: {"f": arith.AddfOp, "i": arith.AddiOp, "u": arith.AddiOp},
    Reduction.MAX: {
        "f": arith.MaximumfOp,
        "i": arith.MaxSIOp,
        "u": arith.MaxUIOp,
        "b": arith.OrIOp,
    },
    Reduction.MIN: {
        "f": arith.MinimumfOp,
        "i": arith.MinSIOp,
        "u": arith.MinUIOp,
        "b": arith.AndIOp,
    },
}


def _identity(kind: Reduction, element: ScalarType) -> float:
    if kind is Reduction.ADD:
        return -0.0 if element.kind == "f" else 0
    low, high = (-math.inf, math.inf) if element.kind == "f" else element.bounds
    return low if kind is Reduction.MAX else high


class _Plan:
    """Says which bits of a thread's number a reduction has to combine over, and by what means."""

    def __init__(self, op: TileReduceOp) -> None:
        module = op.get_toplevel_object()
        threads = header.tiling_of(module).threads  # pyright: ignore[reportArgumentType]
        self.type, self.kept = tile_type(op.tile), bits_of_shape(tile_type(op.result).shape)
        assert isinstance(self.type.layout, InRegisters)
        self.layout = self.type.layout
        # In a warp that is not full, a lane may lack its partner.
        lanes = log2(math.gcd(threads, header.target_of(op).warp_size))
        found = [
            (at, bit) for at, bit in enumerate(self.layout.threads) if bit and bit not in self.kept
        ]
        self.shuffled = [at for at, _ in found if at < lanes]
        """The positions of the bits that shuffles combine over."""
        self.stored = [bit for at, bit in found if at >= lanes]
        """The bits for which each partial result is stored."""

    @property
    def partial_bytes(self) -> int:
        return self.type.element.size << len(self.stored) + len(self.kept) if self.stored else 0


def partial_bytes(op: TileReduceOp) -> int:
    return _Plan(op).partial_bytes


class _Reducer:
    def __init__(self, code: ThreadCode, op: TileReduceOp, tile: Registers) -> None:
        self._code, self._plan = code, _Plan(op)
        self._element = element = self._plan.type.element
        self._combiner = _COMBINERS[op.kind][element.kind]
        self._identity = code.ir.constant(_identity(op.kind, element), ir_type(element))
        self.result = code.new_registers(element, (x for x in tile.bits if x in self._plan.kept))

    def _clear(self) -> None:
        with self._code.each(self.result.bits) as index:
            self.result.put(self._code.ir, [index], [self._identity])

    def _include(self, index: Index, value: SSAValue) -> None:
        ir = self._code.ir
        self.result.put(
            ir, [index], [ir.apply(self._combiner, *self.result.get(ir, [index]), value)]
        )

    def within_threads(self, tile: Registers) -> None:
        code, ir, plan = self._code, self._code.ir, self._plan
        axes = {bit.axis for bit in bits_of_shape(plan.type.shape) if bit not in plan.kept}
        self._clear()
        # The bits that are kept change fastest, so that consecutive ops do not wait for each other.
        with code.each(dict.fromkeys([*self.result.bits, *tile.bits])) as index:
            (value,), parts = tile.get(ir, [index]), [code.thread(plan.layout), index]
            is_real = code.is_real(plan.type.shape, parts, sorted(axes)) if axes else None
            self._include(index, ir.select(is_real, value, self._identity) if is_real else value)

    def across_lanes(self, positions: Iterable[int]) -> None:
        code, ir = self._code, self._code.ir
        for at in positions:
            other = ir.apply(arith.XOrIOp, ir.value(LaneOp()), ir.constant(1 << at))
            everyone = ir.constant(2**code.target.warp_size - 1)
            with code.each(self.result.bits) as index:
                self._include(index, shuffled(ir, everyone, self.result.get(ir, [index])[0], other))

    def across_warps(self, memory: SSAValue) -> None:
        """The lanes that hold equal results share the reading, and then shuffle again."""
        code, ir, plan, element = self._code, self._code.ir, self._plan, self._element
        order = [
            *plan.stored,
            *(bit for bit in plan.layout.threads if bit in plan.kept),
            *self.result.bits,
        ]
        offsets = {bit: element.size << at for at, bit in enumerate(order) if bit}
        writers = plan.layout.renamed({bit: bit for bit in offsets})
        with code.when(code.is_owner(writers)), code.each(self.result.bits) as index:
            place = offset_of(ir, [code.thread(writers)], [index], offsets)
            words.store(ir, memory, place, element, self.result.get(ir, [index]))
        ir.add(BarrierOp())
        shares: dict[int, Bit] = dict(zip(plan.shuffled, plan.stored, strict=False))
        kept = plan.layout.renamed({bit: bit for bit in plan.kept}).threads
        readers = InRegisters(tuple(shares.get(at, bit) for at, bit in enumerate(kept)))
        self._clear()
        with code.each([*self.result.bits, *plan.stored], without=shares.values()) as index:
            place = offset_of(ir, [code.thread(readers)], [index], offsets)
            self._include(index, words.load(ir, memory, place, element))
        self.across_lanes(shares)


def reduce(code: ThreadCode, op: TileReduceOp, tile: Registers, arena: Arena) -> Registers:
    reducer, plan = _Reducer(code, op, tile), _Plan(op)
    reducer.within_threads(tile)
    reducer.across_lanes(plan.shuffled)
    if plan.stored:
        reducer.across_warps(arena.allocate(code.ir, op, plan.partial_bytes))
    return reducer.result
