"""What the passes of a radix sort of long rows share, on a GPU and on the CPU.

The sort is Adinets and Merrill's Onesweep, which CUB uses too. One kernel counts the digits of
every byte. Each pass then reads the keys once and writes them once, since a tile learns from the
tiles before it where its own keys go. A pass returns at once if all keys of the row have the same
digit. The arrays are dense, and hold one row after another.
"""

from typing import Any, NamedTuple

import numpy as np

from fencepost.algorithms.kernels.look_back import Board
from fencepost.algorithms.kernels.ordering import flipped, word_of
from fencepost.frontend.library.primitives import in_bounds
from fencepost.language.threads import block_idx

VARYING, DESCENDS, TICKETS = range(3)
"""Places in the first line of a table.

They hold a mask of the bytes that vary among the row's keys, whether some key is less than the one
before it, and a ticket counter for each pass. Only the CPU looks for such a key.
"""


class Rows(NamedTuple):
    """The rows of one sort."""

    tables: Any
    """For each row, lines of an unsigned word for each digit, which are 0 at first.

    The first line is described above. A line for each byte follows, with the first place of each
    digit. Then come two boards with a line for each tile, which the passes use in turn.
    """
    length: int
    tiles: int
    reverse: bool

    def word(self, key: Any) -> Any:
        return flipped(word_of(key), self.reverse)


def lines_in_table(passes: int, tiles: int) -> int:
    return 1 + passes + 2 * tiles


@in_bounds
def row_and_number(count: int) -> tuple[int, int]:
    """Returns this block's row and its number in the row, if each row has `count` blocks."""
    row, number = divmod(np.uint32(block_idx.x), np.uint32(count))
    return int(row), int(number)


class Pass(NamedTuple):
    """The place of one pass among those that a row needs."""

    done: int
    left: int


@in_bounds
def pass_for(mask: Any, byte: int) -> Pass:
    return Pass(int((mask & (1 << byte) - 1).bit_count()), int((mask >> byte + 1).bit_count()))


class Route(NamedTuple):
    """The arrays through which the keys pass, or their indices."""

    first: Any
    """The first pass reads it. None stands for the index of each key in its row."""
    even: Any
    """A pass writes it if an even number of passes follow, and else `odd`."""
    odd: Any

    def target(self, step: Pass) -> Any:
        return self.odd if step.left & 1 else self.even

    def source(self, step: Pass) -> Any:
        spare = self.even if step.left & 1 else self.odd
        return spare if self.first is None or step.done else self.first

    def counts_up(self, step: Pass) -> bool:
        """Whether the pass reads no array, since each index is still the key's own."""
        return self.first is None and not step.done


def _first_line_of_board(rows: Rows, passes: int, done: int) -> int:
    return 1 + passes + (done & 1) * rows.tiles


@in_bounds
def board_for(rows: Rows, row: int, passes: int, step: Pass, digit: int) -> Board:
    """Returns this pass's board for one digit."""
    return Board(rows.tables[row, _first_line_of_board(rows, passes, step.done) :, digit], None)


@in_bounds
def clear_next_board(rows: Rows, row: int, passes: int, step: Pass, tile: int, digit: int) -> None:
    """Clears the tile's word on the board that the next pass will use."""
    rows.tables[row, _first_line_of_board(rows, passes, step.done + 1) + tile, digit] = 0
