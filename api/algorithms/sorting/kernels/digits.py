"""Ranks the keys of a tile by one digit, which is a byte of their words. Every radix sort does so.

A block has a thread for each digit. A warp holds consecutive rows of the tile, each with a key per
lane, so a rank follows the order of warps, rows and lanes, and the sort is stable.
"""

from typing import Any, NamedTuple

import numpy as np

from fencepost.algorithms.kernels.combining import opaque_copy
from fencepost.algorithms.kernels.ordering import UNSIGNED
from fencepost.frontend.library.primitives import as_unsigned, in_bounds
from fencepost.language import atomic, block, warp
from fencepost.language.compile_time import Const, static_range
from fencepost.language.memory import shared
from fencepost.language.threads import thread_idx

BITS, DIGITS = 8, 256
THREADS = DIGITS


@in_bounds
def digit_of(word: Any, byte: Any) -> Any:
    shift = np.uint32(byte * BITS) & 8 * word.dtype.itemsize - 1  # spares the test for a long shift
    return np.uint32(word >> shift & DIGITS - 1)


def bytes_in(bits: Any) -> Any:
    """Returns a mask that has a bit for each byte of `bits` that is not 0."""
    mask = np.uint32(0)
    for byte in static_range(bits.dtype.itemsize):
        mask |= np.uint32(digit_of(bits, byte) != 0) << byte
    return mask


def own_places(items: Const[int]) -> list[int]:
    """Returns the places in the tile of this thread's keys."""
    first = thread_idx.x // warp.size * warp.size * items + warp.lane
    return [first + k * warp.size for k in static_range(items)]


def new_counters() -> Any:
    """Returns shared memory with a counter for each warp and digit."""
    return shared((THREADS // warp.size, DIGITS), np.uint32)


@in_bounds
def count_digits(counters: Any, digits: Any) -> Any:
    """Counts the tile's digits, and returns how many keys have this thread's."""
    warp_id = thread_idx.x // warp.size
    for k in static_range(0, DIGITS, warp.size):
        counters[warp_id, k + warp.lane] = 0
    warp.sync()
    for digit in digits:
        atomic.add(counters, (warp_id, digit), 1, order="relaxed", scope="block")
    block.sync()
    total = np.uint32(0)
    for other in static_range(THREADS // warp.size):
        counters[other, thread_idx.x], total = total, total + counters[other, thread_idx.x]
    return total


@in_bounds
def start_ranking(counters: Any, total: Any) -> Any:
    """Turns the counts into each warp's first ranks, and returns that of this thread's digit."""
    start = block.scan(np.add, total, exclusive=True)
    for other in static_range(THREADS // warp.size):
        counters[other, thread_idx.x] += start
    block.sync()
    return start


class Ranker(NamedTuple):
    """What a lane needs in order to rank its keys, one row of the warp after another."""

    counters: Any
    """The next rank for each digit in this warp."""
    everyone: Any
    """The mask of all lanes, which the compiler must not know."""
    up_to_here: Any
    """The mask of this lane and the lower ones."""

    @in_bounds
    def take_rank(self, digit: Any) -> Any:
        """Returns the rank of this lane's key in the next row. Ballots beat `match_any`."""
        everyone, peers = self.everyone, ~(self.everyone ^ self.everyone)
        for bit in static_range(BITS):
            is_clear = digit & 1 << bit == 0
            lanes = everyone.dtype.type(as_unsigned(warp.ballot(is_clear)))
            # This computes `~lanes` by a multiply-add, since the logic units are the bottleneck.
            peers &= lanes if is_clear else lanes * everyone + everyone
        following = self.counters[digit] + np.uint32((peers & self.up_to_here).bit_count())
        warp.sync()
        if peers <= self.up_to_here:  # the last of them
            self.counters[digit] = following
        warp.sync()
        return following - 1


@in_bounds
def ranker_for(counters: Any) -> Ranker:
    everyone = UNSIGNED[warp.size // 8](as_unsigned(warp.ballot(True)))
    lower = everyone >> everyone.dtype.type(warp.size - 1 - warp.lane)
    warp_id, up_to_here = opaque_copy((np.uint32(thread_idx.x // warp.size), lower))
    return Ranker(counters[warp_id], everyone, up_to_here)
