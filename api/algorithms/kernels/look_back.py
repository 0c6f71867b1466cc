"""How the tiles of a scan learn what comes before them: Merrill and Garland's decoupled look-back.

A tile publishes its own total as soon as it has that, and later its prefix. A prefix is always
worked out from left to right, one total at a time, so it has the same bits whichever earlier
prefix the tile happened to find.
"""

from typing import Any, NamedTuple

import numpy as np

from fencepost.algorithms.kernels.combining import Combiner
from fencepost.frontend.library.primitives import in_bounds
from fencepost.language import atomic, warp
from fencepost.language.bits import bitcast, trailing_zeros
from fencepost.language.memory import shared

NOTHING, TOTAL, PREFIX = range(3)
_BITS: Any = (None, np.uint8, np.uint16, None, np.uint32)


class Board(NamedTuple):
    words: Any
    """For each tile, its status above 32 bits for its value. The last word counts the tiles."""
    values: Any
    """The totals and the prefixes, or None if they fit in the words."""


@in_bounds
def take_ticket(board: Board) -> int:
    """Tiles go by the order in which blocks start, so that each waits only for running ones."""
    return int(atomic.add(board.words, -1, 1, order="relaxed"))


@in_bounds
def publish(board: Board, tile: int, status: int, value: Any) -> None:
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
    if board.values is None:
        return atomic.load(board.words, tile, order="relaxed")
    return atomic.load(board.words, tile, order="acquire")


@in_bounds
def _value_of(combine: Combiner, board: Board, tile: int, word: Any) -> Any:
    if board.values is not None:
        return combine.of(board.values[int(word >> 32) - TOTAL, tile])
    bits = word.astype(_BITS[combine.dtype.itemsize])
    return combine.of(bits) if combine.dtype.kind == "b" else bitcast(bits, combine.dtype)


def look_back_alone(combine: Combiner, board: Board, tile: int) -> Any:
    """All that comes before a tile other than the first."""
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
    """The same, by a whole warp. Each lane looks at one tile: more is slower."""
    other = tile - 1 - warp.lane
    while True:  # until the nearest tile that has more or less than a total has a prefix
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
