"""The matrix instructions of each target.

Every instruction here multiplies rows of `DEPTH_BYTES`, and gives a warp 16 rows of the result. Of
each 16 by 8 part, lane `l` holds rows `l // 4` and `l // 4 + 8`, and 2 columns from `2 * (l % 4)`.
"""

from typing import NamedTuple

from ..types import value_types as t

DEPTH_BYTES = 32


class MatrixInstruction(NamedTuple):
    """Multiplies two matrices of one type, and adds the product to a matrix of sums."""

    element: t.ScalarType
    warps: int
    """How many warps run it together. More than one read their operands from shared memory."""
    most_columns: int

    @property
    def sums(self) -> t.ScalarType:
        return t.FLOAT32 if self.element.kind == "f" else t.INT32

    @property
    def transposes(self) -> bool:
        """Whether an operand's adjacent elements may also run across the depth of the product."""
        return self.element.size == 2


_SINCE = {
    **dict.fromkeys((t.FLOAT16, t.BFLOAT16, t.INT8, t.UINT8), 80),
    **dict.fromkeys((t.FLOAT8_E4M3FN, t.FLOAT8_E5M2), 89),
}
_WITH_GROUPS = "sm_90a"
_REGISTERS, _SPARE_REGISTERS = 65536, 32


def ptx_matrix_instructions(name: str, capability: int) -> tuple[MatrixInstruction, ...]:
    """Returns those of an NVIDIA GPU, the fastest first."""
    elements = [element for element, since in _SINCE.items() if since <= capability]
    groups = [MatrixInstruction(element, 4, 256) for element in elements if name == _WITH_GROUPS]
    return (*groups, *(MatrixInstruction(element, 1, 8) for element in elements))


def can_hold(instruction: MatrixInstruction, sums: int, threads: int, first: int = 0) -> bool:
    """Returns whether the operands of one instruction fit a thread's registers.

    `sums` counts those of one thread, `first` its elements of a first operand that is in registers,
    and `threads` all that share a multiprocessor. The instructions of single warps take so few
    registers that the assembler can always spill around them.
    """
    needed = min(sums, instruction.most_columns // 2) + first
    return instruction.warps == 1 or needed + _SPARE_REGISTERS <= min(255, _REGISTERS // threads)
