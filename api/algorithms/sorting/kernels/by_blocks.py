"""A GPU's kernels for the radix sort of `passes.py`."""

from typing import Any, NamedTuple

import numpy as np

from fencepost.algorithms.kernels.combining import opaque_copy
from fencepost.algorithms.kernels.look_back import (
    announce_count,
    count_before,
    take_ticket_together,
)
from fencepost.algorithms.kernels.ordering import UNSIGNED
from fencepost.algorithms.sorting.kernels.digits import (
    DIGITS,
    THREADS,
    bytes_in,
    count_digits,
    digit_of,
    new_counters,
    own_places,
    ranker_for,
    start_ranking,
)
from fencepost.algorithms.sorting.kernels.passes import (
    TICKETS,
    VARYING,
    Pass,
    Route,
    Rows,
    board_for,
    clear_next_board,
    pass_for,
    row_and_number,
)
from fencepost.frontend.library.primitives import in_bounds
from fencepost.language import atomic, block, warp
from fencepost.language.bits import bitcast
from fencepost.language.compile_time import Const, static_range
from fencepost.language.memory import shared
from fencepost.language.threads import thread_idx

CHUNK = 8 * THREADS
"""How many keys a block loads at once, to count them."""
_WINDOW = 4
"""How many earlier tiles a thread polls at once."""


def _add_each(these: Any, those: Any) -> Any:
    return tuple([a + b for a, b in zip(these, those, strict=True)])


@in_bounds
def _count(counts: Any, word: Any) -> Any:
    """Counts each digit of a word, and returns the word."""
    for byte in static_range(word.dtype.itemsize):
        atomic.add(counts, (byte, digit_of(word, byte)), 1, order="relaxed", scope="block")
    return word


@in_bounds
def count_by_blocks(keys: Any, rows: Rows, blocks: int) -> None:
    """Fills in the tables, with `blocks` blocks for each row."""
    (row, number), t, passes = row_and_number(blocks), thread_idx.x, keys.itemsize
    own, start = shared((passes, DIGITS), np.uint32), row * rows.length
    for byte in static_range(passes):
        own[byte, t] = 0
    block.sync()
    first = rows.word(keys[start])
    varying = first ^ first

    for at in range(number * CHUNK, rows.length, blocks * CHUNK):
        if at + CHUNK <= rows.length:
            for key in [keys[start + at + t + k] for k in static_range(0, CHUNK, THREADS)]:
                varying |= _count(own, rows.word(key)) ^ first
        else:
            for i in range(at + t, rows.length, THREADS):
                varying |= _count(own, rows.word(keys[start + i])) ^ first
    mask = block.reduce(np.bitwise_or, bytes_in(varying))
    if t == 0:
        atomic.or_(rows.tables, (row, 0, VARYING), mask, order="relaxed")
    counts = tuple([own[byte, t] for byte in static_range(passes)])
    sums = block.scan(_add_each, counts)
    for byte in static_range(passes):
        atomic.add(rows.tables, (row, 1 + byte, t), sums[byte] - counts[byte], order="relaxed")


class _Tile(NamedTuple):
    base: int
    """The index of its row's first key."""
    start: int
    """The index in the row of its own first key."""
    size: Any
    items: int
    """How many keys each thread has."""


@in_bounds
def _load(route: Route, step: Pass, tile: _Tile, pad: Any) -> Any:
    """Loads a thread's part of a tile, with `pad` past the end."""
    own, steps = own_places(tile.items)[0], [k * warp.size for k in static_range(tile.items)]
    if route.counts_up(step):
        return [route.odd.dtype.type(tile.start + own) + k for k in steps]
    source, left = route.source(step)[tile.base :], opaque_copy(tile.size - np.int32(own))
    return [source[tile.start + own + k] if k < left else pad for k in steps]


@in_bounds
def _load_words(keys: Route, step: Pass, tile: _Tile, rows: Rows, greatest: Any) -> Any:
    """Loads the words of keys that are not wanted at the end. Only the first pass computes them."""
    unsigned = UNSIGNED[greatest.dtype.itemsize]
    words = Route(*[each.view(unsigned) for each in keys])
    own = _load(words, step, tile, ~unsigned(0) if step.done else bitcast(greatest, unsigned))
    if not step.done:
        own = [rows.word(bitcast(each, greatest.dtype)) for each in own]
    return own


@in_bounds
def _stage(staged: Any, counters: Any, rows: Rows, byte: int, own: Any) -> Any:
    """Puts a thread's keys at their ranks in shared memory, and returns the ranks."""
    ranker, unsigned, byte = ranker_for(counters), UNSIGNED[staged.itemsize], opaque_copy(byte)
    zero, ranks = opaque_copy(unsigned(0)), ()
    for each in own:
        key = bitcast(bitcast(each, unsigned) ^ zero, staged.dtype)  # hides it, with no shuffle
        ranks = (*ranks, ranker.take_rank(digit_of(rows.word(key), byte)))
        staged[ranks[-1]] = key
    return ranks


@in_bounds
def _move(staged: Any, i: int, offsets: Any, rows: Rows, byte: int, out: Any, writes: Any) -> Any:
    """Returns the place in the row of the key with rank `i`, and if it `writes`, puts it there."""
    place = offsets[digit_of(rows.word(staged[i]), byte)] + np.uint32(i)
    if writes:
        out[int(place)] = staged[i]
    return place


@in_bounds
def _move_indices(staged: Any, size: Any, places: Any, out: Any) -> None:
    left = opaque_copy(size - np.int32(thread_idx.x))
    for k, place in enumerate(places):
        if k * THREADS < left:
            out[int(place)] = staged[thread_idx.x + k * THREADS]


@in_bounds
def scatter_by_blocks(
    keys: Route,
    order: Route | None,
    indices: Any,
    rows: Rows,
    byte: int,
    greatest: Any,
    items: Const[int],
) -> None:
    """Moves a tile in each block. `greatest` is a key that sorts last, which pads the last tile.

    The keys are put in order in shared memory first, so that neighbouring threads write neighbours.
    If there is an `order`, it then goes the same way, and the last pass writes it alone, to
    `indices`.
    """
    (row, _), t, whole = row_and_number(rows.tiles), thread_idx.x, THREADS * items
    mask = np.uint32(rows.tables[row, 0, VARYING]) or np.uint32(1)
    if not mask >> byte & 1:
        return
    step, number = pass_for(mask, byte), take_ticket_together(rows.tables[row, 0], TICKETS + byte)
    size = np.int32(min(whole, rows.length - number * whole))
    tile = _Tile(row * rows.length, number * whole, size, items)
    if order is None:
        own = _load(keys, step, tile, greatest)
    else:
        own, rows = _load_words(keys, step, tile, rows, greatest), rows._replace(reverse=False)

    counters, offsets = new_counters(), shared(DIGITS, rows.tables.dtype)
    total = count_digits(counters, [digit_of(rows.word(key), byte) for key in own])
    clear_next_board(rows, row, keys.odd.itemsize, step, number, t)
    board = board_for(rows, row, keys.odd.itemsize, step, t)
    announce_count(board, number, total)
    start = start_ranking(counters, total)

    widest = max(keys.odd.itemsize, 1 if order is None else order.odd.itemsize)
    memory = shared(whole * widest // 8, np.uint64)
    ranks = _stage(staged := memory.view(own[0].dtype), counters, rows, byte, own)
    if order is not None:
        own = _load(order, step, tile, order.odd.dtype.type(0))
    before = count_before(board, number, total, _WINDOW)
    offsets[t] = rows.tables[row, 1 + byte, t] + before - start
    block.sync()

    steps = [k * THREADS for k in static_range(items)]
    given = offsets, rows, byte, keys.target(step)[tile.base :].view(staged.dtype)
    if order is None:
        if size == whole:
            for k in steps:
                _move(staged, t + k, *given, True)
        else:
            for i in range(t, size, THREADS):
                _move(staged, i, *given, True)
        return
    left = size - np.int32(t) if step.left else np.int32(0)
    places = [_move(staged, t + k, *given, k < left) for k in steps]
    block.sync()
    staged = memory.view(order.odd.dtype)
    for rank, index in zip(ranks, own, strict=True):
        staged[rank] = index
    block.sync()
    if step.left:
        _move_indices(staged, size, places, order.target(step)[tile.base :])
    else:
        _move_indices(staged, size, places, indices[tile.base :])
