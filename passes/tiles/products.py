"""Matches a matrix product with a target's instructions, and gives the layouts that those need."""

from ...core.targets.target import Target
from ...core.targets.tensor_cores import DEPTH_BYTES, MatrixInstruction, can_hold
from ...dialects.module import options_of
from ...dialects.tiles.layouts import Bit, InRegisters, InShared, bits_along, log2, padded, spread
from ...dialects.tiles.ops import DotOp
from ...dialects.tiles.types import TileType, tile_type

LANES = (Bit(1, 2), Bit(1, 4), Bit(0, 1), Bit(0, 2), Bit(0, 4))
"""What each bit of a lane's number selects, in the sums and in a first operand of 16 bits."""
FRAGMENT = (Bit(1, 1), Bit(0, 8), Bit(1, 8))
"""What the lowest bits of a register's number select there."""
WARP_ROWS, LEAST_COLUMNS = 16, 16
_PANEL_COLUMNS = 64


def candidates(op: DotOp, target: Target, threads: int) -> list[MatrixInstruction]:
    """Returns the instructions that suit a product's element type and shape, the fastest first."""
    a, b = tile_type(op.a), tile_type(op.b)
    rows, depth, columns = map(padded, (*a.shape, b.shape[1]))
    resident, sums = threads * (options_of(op).min_blocks or 1), rows * columns // threads
    return [
        each
        for each in target.matrix_instructions
        if each.element is a.element and not threads % (each.warps << len(LANES))
        if rows >= WARP_ROWS * each.warps and columns >= LEAST_COLUMNS
        if depth * a.element.size >= DEPTH_BYTES
        if can_hold(each, max(sums, min(columns, _PANEL_COLUMNS) // 2), resident)
    ]


def layout_of_sums(
    sums: TileType, instruction: MatrixInstruction, threads: int, *, keeps_rows: bool
) -> InRegisters:
    """Divides the sums among the warps.

    With `keeps_rows`, a row stays in one warp if it can, so that it can be the first operand of
    another product. Otherwise single warps get square parts, which need the fewest loads.
    """
    is_group = instruction.warps > 1
    rows = [bit for bit in bits_along(sums.shape, 0) if bit.step >= WARP_ROWS]
    least = _PANEL_COLUMNS if is_group else LEAST_COLUMNS
    columns = [bit for bit in bits_along(sums.shape, 1) if bit.step >= least]
    order = list(LANES)
    while (rows or columns) and len(order) < log2(threads):
        is_taller = len(rows) + log2(WARP_ROWS) >= len(columns) + log2(least)
        takes_a_row = rows and (keeps_rows or is_group or is_taller or not columns)
        order.append(rows.pop(0) if takes_a_row else columns.pop())
    return spread(order, threads)


def can_take_registers(instruction: MatrixInstruction, a: TileType, sums: InRegisters) -> bool:
    """Returns whether the first operand may stay in registers, with the layout of the sums."""
    splits_rows = any(bit and bit.axis == 1 for bit in sums.threads[len(LANES) :])
    threads = 1 << len(sums.threads)
    own = padded(a.shape[0]) * a.shape[1] // threads
    fits = can_hold(instruction, own, threads, own) and a.shape[1] == padded(a.shape[1])
    return instruction.transposes and not splits_rows and fits


def instruction_of(op: DotOp, target: Target, threads: int) -> MatrixInstruction | None:
    """Returns the instruction that can work on a product's present layouts, if there is one."""
    return next((each for each in candidates(op, target, threads) if _fits(op, each)), None)


def _fits(op: DotOp, instruction: MatrixInstruction) -> bool:
    a, b, sums = map(tile_type, (op.a, op.b, op.result))
    if not (isinstance(sums.layout, InRegisters) and isinstance(b.layout, InShared)):
        return False
    fixed = (*LANES, *(Bit(0, WARP_ROWS << at) for at in range(log2(instruction.warps))))
    own = sums.layout.registers(sums.shape)
    if sums.layout.threads[: len(fixed)] != fixed or not {*FRAGMENT} <= {*own}:
        return False
    if instruction.warps > 1:  # one instruction takes adjacent columns, and whole panels of them
        split = [bit for bit in bits_along(sums.shape, 1) if bit.step > 4 and bit not in own]
        if split and min(split).step < max(_PANEL_COLUMNS, *(x.step for x in own if x.axis == 1)):
            return False
    if isinstance(a.layout, InShared):
        return instruction.transposes or (a.layout.axis, b.layout.axis) == (1, 0)
    return a.layout == sums.layout and can_take_registers(instruction, a, sums.layout)
