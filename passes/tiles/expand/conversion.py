"""Expands `tile.convert`, which passes a tile through shared memory."""

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from ....core.types.value_types import VECTOR_BYTES
from ....dialects.ops.threads import BarrierOp
from ....dialects.tiles.layouts import Bit, InRegisters, InShared, bits_of_shape, log2
from ....dialects.tiles.ops import ConvertOp, TileReduceOp
from ....dialects.tiles.types import TileType, tile_type
from ..coalescing import vector_bits
from . import words
from .arena import Arena
from .reductions import partial_bytes
from .threads import Registers, ThreadCode, offset_of

_ROUND_BYTES = 32 * 1024
"""A larger tile goes through in several rounds, if its layouts allow that."""
_BANK, _ALL_BANKS = 4, 128


def to_shared(code: ThreadCode, op: ConvertOp, tile: Registers, memory: SSAValue) -> None:
    """Writes a tile from registers to shared memory, with zeros in its padding."""
    ir, old, new = code.ir, tile_type(op.tile), tile_type(op.result)
    assert isinstance(old.layout, InRegisters) and isinstance(new.layout, InShared)
    thread, axis = code.thread(old.layout), new.layout.axis
    most = min(_most_elements(code, new), new.shape[axis] & -new.shape[axis])
    vector = vector_bits(new.shape, axis, tile.bits, most)
    offsets = new.layout.offsets(new.shape, new.element.size)
    with code.when(code.is_owner(old.layout)), code.each(tile.bits, without=vector) as index:
        values = tile.get(ir, [index], vector)
        if is_real := code.is_real(new.shape, [thread, index]):
            values = [ir.select(is_real, x, ir.constant(0, x.type)) for x in values]
        words.store(ir, memory, offset_of(ir, [thread], [index], offsets), new.element, values)


def _most_elements(code: ThreadCode, type: TileType) -> int:
    is_plain = type.element.kind == "b" or not code.target.vector_bytes
    return 1 if is_plain else max(VECTOR_BYTES) // type.element.size


def _common_registers(op: ConvertOp) -> list[Bit]:
    old, new = tile_type(op.tile), tile_type(op.result)
    assert isinstance(old.layout, InRegisters) and isinstance(new.layout, InRegisters)
    return [bit for bit in old.layout.registers(old.shape) if bit not in new.layout.threads]


def _rounds(op: ConvertOp, most_bytes: int) -> list[Bit]:
    """Returns the bits that select a round. Both layouts have them in registers."""
    return _common_registers(op)[::-1][: log2(max(1, tile_type(op.tile).nbytes // most_bytes))]


def scratch_bytes(op: Operation) -> int:
    """Returns the least shared memory that an op needs only while it runs."""
    if isinstance(op, ConvertOp) and isinstance(tile_type(op.result).layout, InRegisters):
        return tile_type(op.tile).nbytes >> len(_rounds(op, _ROUND_BYTES))
    return partial_bytes(op) if isinstance(op, TileReduceOp) else 0


def conflict_free_offsets(
    bits: Sequence[Bit],
    vector: Sequence[Bit],
    size: int,
    writers: InRegisters,
    readers: InRegisters,
) -> dict[Bit, int]:
    """Places elements so that neither the writing nor the reading lanes meet in a bank.

    The lanes that are served together write adjacent vectors. Each bit that only the reading lanes
    differ in lies higher up, and also flips one bank bit that those lanes do not use.
    """
    width = size << len(vector)
    count = log2(_ALL_BANKS // max(width, _BANK))
    writing, reading = ([*filter(None, each.threads[:count])] for each in (writers, readers))
    rest = [bit for bit in bits if bit not in (*vector, *writing, *reading)]
    within_a_bank = rest[: log2(max(1, _BANK // width))]
    order = [*dict.fromkeys([*vector, *within_a_bank, *writing, *reading, *bits])]
    offsets = {bit: size << at for at, bit in enumerate(order)}
    banks = [bit for bit in order if max(width, _BANK) <= offsets[bit] < _ALL_BANKS]
    higher = [bit for bit in reading if offsets[bit] >= _ALL_BANKS]
    for bit, flipped in zip(higher, (x for x in banks if x not in reading), strict=False):
        offsets[bit] |= offsets[flipped]
    return offsets


def to_registers(code: ThreadCode, op: ConvertOp, tile: Registers, arena: Arena) -> Registers:
    ir, old, new = code.ir, tile_type(op.tile), tile_type(op.result)
    assert isinstance(old.layout, InRegisters) and isinstance(new.layout, InRegisters)
    rounds = _rounds(op, max(_ROUND_BYTES, arena.room(op)))
    common = [bit for bit in _common_registers(op) if bit not in rounds]
    vector = common[: log2(_most_elements(code, new))]
    bits = [bit for bit in bits_of_shape(new.shape) if bit not in rounds]
    offsets = conflict_free_offsets(bits, vector, new.element.size, old.layout, new.layout)
    memory = arena.allocate(ir, op, new.element.size << len(bits))
    result = code.new_registers(new.element, new.layout.registers(new.shape))
    with code.each(rounds) as round:
        with (
            code.when(code.is_owner(old.layout)),
            code.each(tile.bits, without=rounds + vector) as index,
        ):
            place = offset_of(ir, [code.thread(old.layout)], [index], offsets)
            words.store(ir, memory, place, new.element, tile.get(ir, [round, index], vector))
        ir.add(BarrierOp())
        with code.each(result.bits, without=rounds + vector) as index:
            place = offset_of(ir, [code.thread(new.layout)], [index], offsets)
            found = words.load_words(ir, memory, place, new.element, 1 << len(vector))
            words.put_words(ir, result, [round, index], found, vector)
        if rounds:
            ir.add(BarrierOp())
    return result._replace(has_words=True)
