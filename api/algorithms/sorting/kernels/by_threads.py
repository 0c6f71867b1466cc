"""The CPU's kernels for the radix sort of `passes.py`. A block is one thread with one tile."""

from typing import Any

import numpy as np

from fencepost.algorithms.kernels.look_back import announce_count, count_before, take_ticket
from fencepost.algorithms.sorting.kernels.digits import DIGITS, bytes_in, digit_of
from fencepost.algorithms.sorting.kernels.passes import (
    DESCENDS,
    TICKETS,
    VARYING,
    Route,
    Rows,
    board_for,
    clear_next_board,
    pass_for,
    row_and_number,
)
from fencepost.frontend.library.primitives import in_bounds
from fencepost.language import atomic
from fencepost.language.memory import local

TILE = 1 << 16


def _bounds(rows: Rows, row: int, tile: int) -> tuple[int, int]:
    base = row * rows.length
    return base + tile * TILE, base + min((tile + 1) * TILE, rows.length)


@in_bounds
def survey_by_threads(keys: Any, rows: Rows) -> None:
    """Finds the bytes that vary in each row, and whether the row is already in order."""
    row, tile = row_and_number(rows.tiles)
    start, stop = _bounds(rows, row, tile)
    varying = descends = rows.word(keys[start]) & 0
    for i in range(start + int(tile == 0), stop):
        before, word = rows.word(keys[i - 1]), rows.word(keys[i])
        varying, descends = varying | before ^ word, descends | word.dtype.type(word < before)
    atomic.or_(rows.tables, (row, 0, VARYING), bytes_in(varying), order="relaxed")
    atomic.or_(rows.tables, (row, 0, DESCENDS), np.uint32(descends), order="relaxed")


@in_bounds
def _counted(keys: Any, rows: Rows, start: int, stop: int, byte: int) -> Any:
    """Returns how many of the keys have each digit."""
    counts = local(DIGITS, np.uint32)
    counts[:] = 0
    for i in range(start, stop):
        counts[digit_of(rows.word(keys[i]), byte)] += 1
    return counts


@in_bounds
def count_by_threads(keys: Any, rows: Rows) -> None:
    """Fills in the first places of the digits, for the passes that are needed."""
    row, tile = row_and_number(rows.tiles)
    for byte in range(keys.itemsize):
        if rows.tables[row, 0, DESCENDS] and rows.tables[row, 0, VARYING] >> byte & 1:
            counts, before = _counted(keys, rows, *_bounds(rows, row, tile), byte), np.uint32(0)
            for digit in range(DIGITS):
                atomic.add(rows.tables, (row, 1 + byte, digit), before, order="relaxed")
                before += counts[digit]


@in_bounds
def _keep_order(keys: Route, order: Route | None, indices: Any, rows: Rows) -> None:
    """Writes the result for a tile of a row that is already in order."""
    row, tile = row_and_number(rows.tiles)
    for i in range(*_bounds(rows, row, tile)):
        if order is None:
            keys.even[i] = keys.first[i]
        else:
            indices[i] = i - row * rows.length if order.first is None else order.first[i]


@in_bounds
def scatter_by_threads(
    keys: Route, order: Route | None, indices: Any, rows: Rows, byte: int
) -> None:
    """As `scatter_by_blocks`."""
    row, _ = row_and_number(rows.tiles)
    mask, base = np.uint32(rows.tables[row, 0, VARYING]), row * rows.length
    if not rows.tables[row, 0, DESCENDS]:
        if byte == 0:
            _keep_order(keys, order, indices, rows)
        return
    if not mask >> byte & 1:
        return
    step, tile = pass_for(mask, byte), take_ticket(rows.tables[row, 0], TICKETS + byte)
    (start, stop), source, target = _bounds(rows, row, tile), keys.source(step), keys.target(step)
    counts, places = _counted(source, rows, start, stop, byte), local(DIGITS, np.int64)
    for digit in range(DIGITS):
        clear_next_board(rows, row, source.itemsize, step, tile, digit)
        announce_count(board_for(rows, row, source.itemsize, step, digit), tile, counts[digit])
    for digit in range(DIGITS):
        board = board_for(rows, row, source.itemsize, step, digit)
        before = count_before(board, tile, counts[digit], 1)
        places[digit] = base + int(rows.tables[row, 1 + byte, digit] + before)

    for i in range(start, stop):
        key = source[i]
        digit = digit_of(rows.word(key), byte)
        places[digit] = (place := places[digit]) + 1
        if order is None or step.left:
            target[place] = key
        if order is not None:
            index = (
                order.odd.dtype.type(i - base) if order.counts_up(step) else order.source(step)[i]
            )
            if step.left:
                order.target(step)[place] = index
            else:
                indices[place] = index


@in_bounds
def copy_and_survey(keys: Any, out: Any, found: Any, rows: Rows) -> None:
    """Copies the keys for a sort by NumPy, which needs no tables, and sets two flags in `found`.

    They say whether some row is out of order, and whether there is a NaN or a negative zero.
    """
    row, tile = row_and_number(rows.tiles)
    start, stop = _bounds(rows, row, tile)
    descends = has_ties_that_differ = False
    for i in range(start, stop):
        out[i] = key = keys[i]
        if keys.dtype.kind == "f":
            has_ties_that_differ |= bool(np.isnan(key) | (key == 0) & np.signbit(key))
    for i in range(start + int(tile == 0), stop):
        descends |= bool(rows.word(keys[i]) < rows.word(keys[i - 1]))
    atomic.or_(found, 0, int(descends), order="relaxed")
    atomic.or_(found, 1, int(has_ties_that_differ), order="relaxed")
