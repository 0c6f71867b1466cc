"""Merrill and Garland's decoupled look-back, by which each tile of a scan finds its prefix.

A tile publishes its own total (the aggregate) as soon as it has it, and later its inclusive prefix.
It looks back to the nearest tile that has published a prefix, and folds the totals after that one
strictly from left to right. So the result has the same bits whichever prefix it happened to find.
"""

from typing import Any, NamedTuple

import numpy as np

from fencepost.algorithms.kernels.combining import Combiner
from fencepost.frontend.library.primitives import in_bounds
from fencepost.language import atomic, warp
from fencepost.language.bits import bitcast, trailing_zeros
from fencepost.language.memory import shared

NOTHING, TOTAL, PREFIX = range(3)
"""The status of a tile: what it has published so far."""
_BITS: Any = (None, np.uint8, np.uint16, None, np.uint32)
"""The unsigned integer type of each size in bytes, for packing a value into a status word."""


class Board(NamedTuple):
    """The global memory in which tiles publish their totals and prefixes."""

    words: Any
    """A status word for each tile, and then the ticket counter.

    The high 32 bits are the status. The low 32 bits hold the value, if it fits.
    """
    values: Any
    """A row of totals and a row of prefixes, or None if the values fit in the status words."""


@in_bounds
def take_ticket(board: Board) -> int:
    """Returns the number of the next tile.

    Tiles are numbered in the order in which blocks start, so a block never waits for one that has
    not started.
    """
    return int(atomic.add(board.words, -1, 1, order="relaxed"))


@in_bounds
def publish(board: Board, tile: int, status: int, value: Any) -> None:
    """Publishes a tile's total or prefix. Only a value outside the status word needs a release."""
    word = np.uint64(status) << 32
    if board.values is None:
        is_bool = value.dtype.kind == "b"
        bits = value if is_bool else bitcast(value, _BITS[value.dtype.itemsize])
        atomic.store(board.words, tile, word | np.uint64(bits), order="relaxed")
    else:
        board.values[status - TOTAL, tile] = value
        atomic.store(board.words, tile, word, order="release")


@in_bounds
def _word_of(board: Board, tile: int) -> Any:
    """Loads a tile's status word, with acquire ordering if the value is stored separately."""
    if board.values is None:
        return atomic.load(board.words, tile, order="relaxed")
    return atomic.load(board.words, tile, order="acquire")


@in_bounds
def _value_of(combine: Combiner, board: Board, tile: int, word: Any) -> Any:
    """Returns the total or prefix that the status word `word` announces for a tile."""
    if board.values is not None:
        return combine.of(board.values[int(word >> 32) - TOTAL, tile])
    bits = word.astype(_BITS[combine.dtype.itemsize])
    return combine.of(bits) if combine.dtype.kind == "b" else bitcast(bits, combine.dtype)


def look_back_alone(combine: Combiner, board: Board, tile: int) -> Any:
    """Returns the exclusive prefix of a tile other than the first, using one thread."""
    first = tile - 1
    while (word := _word_of(board, first)) >> 32 != PREFIX:
        if word >> 32 == TOTAL:
            first -= 1
    prefix = _value_of(combine, board, first, word)
    for other in range(first + 1, tile):
        word = _word_of(board, other)
        value = _value_of(combine, board, other, word)
        prefix = value if word >> 32 == PREFIX else combine(prefix, value)
    return prefix


@in_bounds
def look_back_together(combine: Combiner, board: Board, tile: int) -> Any:
    """Returns the exclusive prefix of a tile other than the first, using a whole warp.

    Each lane polls one earlier tile. A wider window is slower.
    """
    other = tile - 1 - warp.lane
    while True:  # until some tile has a prefix, and every nearer tile has a total
        word = _word_of(board, other) if other >= 0 else np.uint64(NOTHING)
        ends = warp.ballot(word >> 32 != TOTAL)
        if warp.ballot(word >> 32 == PREFIX) & ends & -ends:
            break
    first, window = tile - 1 - trailing_zeros(ends), shared(warp.size, combine.dtype)
    if other >= first:
        window[other - first] = _value_of(combine, board, other, word)
    warp.sync()
    prefix = combine.of(window[0])
    for at in range(1, tile - first):
        prefix = combine(prefix, combine.of(window[at]))
    return prefix
