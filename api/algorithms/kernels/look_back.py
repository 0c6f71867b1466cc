"""Merrill and Garland's decoupled look-back, by which a tile learns the total of all earlier tiles.

Scans, filters and sorts all use it. A tile publishes its own total (the aggregate) as soon as it
has it, and later its inclusive prefix. It looks back to the nearest tile that has published a
prefix, and folds the totals after that one strictly from left to right. So the result has the same
bits whichever prefix it happened to find.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from fencepost.algorithms.kernels.combining import Combiner
from fencepost.algorithms.kernels.ordering import UNSIGNED
from fencepost.frontend.library.primitives import in_bounds
from fencepost.language import atomic, block, warp
from fencepost.language.bits import bitcast, trailing_zeros
from fencepost.language.compile_time import Const, static_range
from fencepost.language.memory import shared
from fencepost.language.threads import thread_idx

NOTHING, TOTAL, PREFIX = range(3)
"""The status of a tile: what it has published so far."""
STATUS_BITS = 2
GROUP = 32
"""How many tiles form a group, for `prefix_by_warp`."""


class Board(NamedTuple):
    """The global memory in which tiles publish their totals and prefixes."""

    words: Any
    """An unsigned word for each tile, at first 0. Its two top bits are the status.

    The other bits hold the value, if that is a count or has at most half as many bits as the word.
    """
    values: Any
    """A row of totals and a row of prefixes, or None if the values are in the words."""


@in_bounds
def take_ticket(counters: Any, at: int) -> int:
    """Returns the number of the next tile.

    Tiles are numbered in the order in which blocks start, so a block never waits for one that has
    not started.
    """
    ticket = atomic.add(counters, at, 1, order="relaxed")
    return int(ticket.astype(np.uint32))


@in_bounds
def take_ticket_together(counters: Any, at: int) -> int:
    """As `take_ticket`, for all threads of a block. It has a barrier."""
    ticket = shared(1, np.uint32)
    if thread_idx.x == 0:
        ticket[0] = take_ticket(counters, at)
    block.sync()
    return int(ticket[0])


def _status_of(word: Any) -> Any:
    return word >> 8 * word.dtype.itemsize - STATUS_BITS


@in_bounds
def publish(board: Board, tile: int, status: int, value: Any) -> None:
    """Publishes a tile's total or prefix. Only a value outside the status word needs a release."""
    unsigned = board.words.dtype.type
    word = unsigned(status) << 8 * board.words.itemsize - STATUS_BITS
    if board.values is None:
        bits = value if value.dtype.kind == "b" else bitcast(value, UNSIGNED[value.dtype.itemsize])
        atomic.store(board.words, tile, word | unsigned(bits), order="relaxed")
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
        return combine.of(board.values[int(_status_of(word)) - TOTAL, tile])
    bits = (word << STATUS_BITS >> STATUS_BITS).astype(UNSIGNED[combine.dtype.itemsize])
    return combine.of(bits) if combine.dtype.kind == "b" else bitcast(bits, combine.dtype)


def look_back_alone(combine: Combiner, board: Board, tile: int) -> Any:
    """Returns the exclusive prefix of a tile other than the first, using one thread."""
    first = tile - 1
    while _status_of(word := _word_of(board, first)) != PREFIX:
        if _status_of(word) == TOTAL:
            first -= 1
    prefix = _value_of(combine, board, first, word)
    for other in range(first + 1, tile):
        word = _word_of(board, other)
        value = _value_of(combine, board, other, word)
        prefix = value if _status_of(word) == PREFIX else combine(prefix, value)
    return prefix


def announce_count(board: Board, tile: int, count: Any) -> None:
    """Publishes a tile's count, for `count_before`."""
    publish(board, tile, TOTAL if tile else PREFIX, count)


@in_bounds
def count_before(board: Board, tile: int, count: Any, window: Const[int]) -> Any:
    """Returns the sum of the earlier tiles' counts, using one thread, and publishes the prefix.

    Counts add up to the same in any order, so one walk is enough. It polls `window` tiles at once.
    """
    add, other = Combiner(np.add, board.words.dtype), tile - 1
    before = add.of(0)
    while other >= 0:
        words, goes_on = [_word_of(board, max(other - k, 0)) for k in static_range(window)], True
        for word in words:
            if goes_on := goes_on and _status_of(word) != NOTHING:
                before += _value_of(add, board, other, word)
                goes_on = _status_of(word) == TOTAL
                other = other - 1 if goes_on else -1
    if tile:
        publish(board, tile, PREFIX, before + add.of(count))
    return before


def _poll(board: Board, tile: int) -> Any:
    """Loads the status words of the tiles before this one, the nearest in lane 0."""
    other = tile - 1 - warp.lane
    return _word_of(board, other) if other >= 0 else np.uint64(NOTHING)


@in_bounds
def look_back_together(combine: Combiner, board: Board, tile: int, word: Any) -> Any:
    """Returns the exclusive prefix of a tile other than the first. `word` is from a first poll."""
    other = tile - 1 - warp.lane
    while True:  # until some tile has a prefix, and every nearer tile has a total
        ends = warp.ballot(_status_of(word) != TOTAL)
        if warp.ballot(_status_of(word) == PREFIX) & ends & -ends:
            break
        word = _poll(board, tile)
    first, window = tile - 1 - trailing_zeros(ends), shared(warp.size, combine.dtype)
    if other >= first:
        window[other - first] = _value_of(combine, board, other, word)
    warp.sync()
    prefix = combine.of(window[0])
    for at in range(1, tile - first):
        prefix = combine(prefix, combine.of(window[at]))
    return prefix


def prefix_of(
    combine: Combiner, init: Any, board: Board, tile: int, total: Any, publishes: bool, look: Any
) -> Any:
    """Returns the tile's exclusive prefix, which the function `look` finds by looking back.

    If `publishes`, this thread also publishes the tile's total and its inclusive prefix. For the
    first tile the result is `init`, and is meaningless if there is none.
    """
    if tile == 0:
        prefix = total if init is None else combine.of(init)
        if publishes:
            publish(board, 0, PREFIX, total if init is None else combine(prefix, total))
        return prefix
    if publishes:
        publish(board, tile, TOTAL, total)
    prefix = look(combine, board, tile)
    if publishes:
        publish(board, tile, PREFIX, combine(prefix, total))
    return prefix


def scan_lanes(combine: Any, value: Any, is_there: Any) -> Any:
    """Returns an inclusive scan across the warp.

    Only the lanes for which `is_there` holds call the operator, and they must be the lowest lanes.
    """
    return warp.scan(lambda a, b: combine(a, b) if is_there else b, value)  # pyright: ignore


@in_bounds
def clear_if_last(board: Board, tiles: int) -> None:
    """Clears the board for another launch, once all tiles have called this with one warp each."""
    warp.sync()
    done = np.uint64(0)
    if warp.lane == 0:  # the high half of the ticket counter counts the tiles that are done
        done = (atomic.add(board.words, -1, 1 << 32, order="acq_rel") >> 32) + 1
    if warp.any(done == tiles):
        warp.sync()
        for at in range(warp.lane, len(board.words), warp.size):
            board.words[at] = 0


def words_for(tiles: int) -> int:
    """Returns the length of a board for `prefix_by_warp`: tiles, groups and a ticket counter."""
    return tiles + -(-tiles // GROUP) + 1


@in_bounds
def prefix_by_warp(
    combine: Combiner, init: Any, board: Board, tile: int, total: Any, is_whole: bool
) -> Any:
    """As `prefix_of`, using a whole warp. Only the last tile may be one that is not whole.

    A GPU has hundreds of tiles in flight, and a prefix would take too long to pass through them 32
    at a time. So a tile adds up the totals of the earlier tiles in its group, and looks back over
    whole groups, for which their last tiles publish. The groups' words run down from the board's
    end.
    """
    group, rank = tile // GROUP, tile % GROUP
    publishes, other = is_whole and warp.lane == 0, tile - rank + min(warp.lane, rank - 1)
    groups = Board(board.words[-2::-1], None if board.values is None else board.values[:, -2::-1])
    if publishes:
        publish(board, tile, TOTAL, total)
    within, early = total, _poll(groups, group)
    if rank:
        while not warp.all(_status_of(word := _word_of(board, other)) != NOTHING):
            pass
        running = scan_lanes(combine, _value_of(combine, board, other, word), warp.lane < rank)
        within = warp.shuffle(running, rank - 1)
    if publishes := publishes and rank == GROUP - 1:
        total = combine(within, total)
    look = functools.partial(look_back_together, word=early)
    before = prefix_of(combine, init, groups, group, total, publishes, look)
    if group == 0 and init is None:
        return within
    return combine(before, within) if rank else before
