"""The layouts in which the lanes of a warp access adjacent memory."""

import itertools
from collections.abc import Collection, Sequence

from ...dialects.tiles.layouts import (
    Bit,
    InRegisters,
    Shape,
    bits_along,
    bits_of_shape,
    log2,
    spread,
)
from ...dialects.tiles.types import TileType

_SECTOR = 32
"""The bytes that a GPU moves to or from its memory at least."""
_LANE_BITS = 5


def coalesced(shape: Shape, axis: int | None, vector: int, threads: int) -> InRegisters:
    """Returns the layout in which each thread has `vector` adjacent elements along `axis`.

    It has fewer if some threads would otherwise have none.
    """
    first = [] if axis is None else bits_along(shape, axis)
    order = [*first, *(bit for bit in bits_of_shape(shape) if bit not in first)]
    return spread(order[max(0, min(log2(vector), len(order) - log2(threads))) :], threads)


def vector_bits(shape: Shape, axis: int | None, registers: Collection[Bit], most: int) -> list[Bit]:
    """Returns the bits that select among a thread's adjacent elements, of at most `most`."""
    along: Sequence[Bit] = [] if axis is None else bits_along(shape, axis)
    return [*itertools.takewhile(registers.__contains__, along[: log2(most)])]


def is_coalesced(type: TileType, layout: InRegisters, axis: int | None, vector: int) -> bool:
    """Returns whether accesses of up to `vector` elements, in this layout, use whole sectors."""
    if axis is None:
        return True
    along, size = bits_along(type.shape, axis), type.element.size
    own = vector_bits(type.shape, axis, layout.registers(type.shape), _SECTOR)
    if 2 * vector >= 1 << len(own):  # the cache joins two accesses of one thread
        along, size = along[len(own) :], size << len(own)
    lanes = [*itertools.takewhile(layout.threads[:_LANE_BITS].__contains__, along)]
    return lanes == along or size << len(lanes) >= _SECTOR
