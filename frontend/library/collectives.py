"""Shuffles, reductions and scans in a warp. `block_collectives.py` builds on them.

The `expand-collectives` pass inserts this code. It is written on a ballot, a 32-bit shuffle and a
counting barrier, so a back end has only those to provide. A `mask` has the lanes to wait for, and
`members` those of them that have not returned. Both are Python ints, so a mask that includes the
last of 64 lanes is negative.

Each reduction and scan has two forms, which combine the same values in the same order:

- The general one finds out at run time which threads have returned.
- The `convergent_` one is for an op that every thread of the block reaches, and for an `op` that is
  harmless on any operands. With `may_fail`, a thread may still be missing because it has raised an
  exception. The others then end, so that none goes on with an undefined result.

Tests of the block's size are written so that they fold when that size is a constant.
"""

from typing import Any, NamedTuple

import numpy as np

from ...language import warp
from ...language.bits import leading_zeros
from ...language.compile_time import static_range
from ...language.threads import block_dim, thread_idx
from .primitives import abandon, ballot, every_lane, in_bounds, lane, take


def checked_mask(mask: int) -> int:
    """Raises if the lane is not in its own mask, which on a GPU would end the whole context."""
    if not mask >> lane() & 1:
        shown = np.int64(mask & every_lane()).astype(np.uint64)
        raise ValueError(f"lane {lane()} is not in its own mask, {shown:#x}")
    return mask & every_lane()


def combine(op: Any, earlier: Any, later: Any) -> Any:
    """The front end captures this as the body of a reduction or a scan."""
    return op(earlier, later)


@in_bounds
def shuffle(mask: int, v: Any, source: int) -> Any:
    is_there = ballot(mask, True) >> (source & warp.size - 1) & 1
    return take(mask, v, source if 0 <= source < warp.size and is_there else lane())


# A thread's place in its block. These numbers are int32, since a GPU is slow at 64 bits.


@in_bounds
def narrow(x: int) -> Any:
    return np.int32(x)


class Place(NamedTuple):
    """A thread's linear index in its block, and how many threads the block starts with."""

    rank: Any
    threads: Any
    has_whole_warps: Any


def place() -> Place:
    width, height = narrow(block_dim.x), narrow(block_dim.y)
    threads, rank = width * height * narrow(block_dim.z), narrow(thread_idx.x)
    if threads != width:
        rank += width * (narrow(thread_idx.y) + height * narrow(thread_idx.z))
    return Place(rank, threads, threads & warp.size - 1 == 0)


def _last_lane(own: Place) -> int:
    """The last lane that the thread's warp starts with."""
    is_whole = own.has_whole_warps or own.rank | warp.size - 1 < own.threads
    return warp.size - 1 if is_whole else int(own.threads - 1 & warp.size - 1)


def _abandon_if_a_lane_failed(own: Place) -> None:
    members = ballot(every_lane(), True)
    if members != every_lane():
        last = _last_lane(own)
        if last == warp.size - 1 or members != _lanes_below(last + 1):
            abandon()


# Sets of lanes


@in_bounds
def _lanes_below(count: int) -> int:
    return (1 << (count & warp.size - 1)) - 1


def last_of(members: int) -> int:
    """The highest lane among `members`, or -1."""
    if warp.size == 32:
        return 31 - int(leading_zeros(np.int64(members).astype(np.uint32)))
    return 63 - leading_zeros(members)


def _previous(members: int) -> int:
    """The nearest lane below this one among `members`, or -1."""
    return last_of(members & _lanes_below(lane()))


# Inclusive scans. Each step doubles the number of lanes that a value covers, so all three combine
# the values of the same lanes in the same order.


def scan_lanes(mask: int, op: Any, v: Any, only_last: Any = False) -> Any:
    """The inclusive scan of a warp in which every lane below this one is present.

    With `only_last`, only the last lane of a whole warp gets a meaningful result. The other lanes
    then skip the test of whether their source exists, so `op` has to be harmless on any operands.
    """
    own = lane()
    reach = warp.size if only_last else narrow(own)
    for step in static_range(warp.size.bit_length() - 1):
        earlier = take(mask, v, own - (1 << step))
        if reach >= 1 << step:
            v = op(earlier, v)
    return v


def scan_first_lanes(op: Any, v: Any, count: Any) -> Any:
    """The inclusive scan of the first `count` lanes, in as few steps as those need."""
    distance, own = np.int32(1), narrow(lane())
    while distance < count:
        earlier = take(every_lane(), v, int(own - distance))
        if distance <= own < count:
            v = op(earlier, v)
        distance += distance
    return v


def scan_members(mask: int, members: int, op: Any, v: Any) -> Any:
    """The inclusive scan of any set of lanes, by pointer jumping."""
    source = narrow(_previous(members))
    while ballot(mask, source >= 0):
        earlier, further = take(mask, (v, source), int(source) if source >= 0 else lane())
        if source >= 0:
            # A lane whose `op` has raised gives any value, and `min` still ends the loop.
            v, source = op(earlier, v), min(further, source - 1)
    return v


# Reductions. A butterfly has to put each step's operands in order, which is free only if `op`
# commutes. With `only_last`, the last lane computes the total, and one more shuffle hands it out.


def _butterfly(mask: int, op: Any, v: Any) -> Any:
    """The total of a whole warp in every lane, combined as `scan_lanes` does for the last lane."""
    for step in static_range(warp.size.bit_length() - 1):
        other = take(mask, v, lane() ^ 1 << step)
        low, high = (other, v) if lane() & 1 << step else (v, other)
        v = op(low, high)
    return v


def warp_reduce(mask: int, op: Any, v: Any, only_last: bool = False) -> Any:
    members = ballot(mask, True)
    if members != every_lane():
        return take(mask, scan_members(mask, members, op, v), last_of(members))
    if only_last:
        return take(mask, scan_lanes(mask, op, v, True), warp.size - 1)
    return _butterfly(mask, op, v)


def convergent_warp_reduce(mask: int, op: Any, v: Any, only_last: bool, may_fail: bool) -> Any:
    own = place()
    if may_fail:
        _abandon_if_a_lane_failed(own)
    if not only_last and own.has_whole_warps:
        return _butterfly(mask, op, v)
    return take(mask, scan_lanes(mask, op, v, only_last and own.has_whole_warps), _last_lane(own))


# Scans. A lane's `part` is what the lanes of its own warp add to its result: a value, and whether
# there is one, since the first lane of an exclusive scan has none.


def part_of_lanes(mask: int, running: Any, exclusive: bool) -> tuple[Any, bool]:
    """The lane's part, given the result of `scan_lanes`."""
    return (take(mask, running, lane() - 1), lane() > 0) if exclusive else (running, True)


def part_of_members(mask: int, members: int, running: Any, exclusive: bool) -> tuple[Any, bool]:
    """The lane's part, given the result of `scan_members`."""
    if not exclusive:
        return running, True
    source = _previous(members)
    return take(mask, running, source if source >= 0 else lane()), source >= 0


def after(op: Any, start: Any, part: tuple[Any, bool], exclusive: bool) -> Any:
    """The lane's result, given the total of all that precedes its warp, or None."""
    value, has_value = part
    if exclusive and not has_value:
        return start
    return value if start is None else op(start, value)


def warp_scan(mask: int, op: Any, v: Any, init: Any, exclusive: bool) -> Any:
    members = ballot(mask, True)
    if members == every_lane():
        part = part_of_lanes(mask, scan_lanes(mask, op, v), exclusive)
    else:
        part = part_of_members(mask, members, scan_members(mask, members, op, v), exclusive)
    return after(op, init, part, exclusive)


def convergent_warp_scan(
    mask: int, op: Any, v: Any, init: Any, exclusive: bool, may_fail: bool
) -> Any:
    if may_fail:
        _abandon_if_a_lane_failed(place())
    return after(op, init, part_of_lanes(mask, scan_lanes(mask, op, v), exclusive), exclusive)


# Tiles


def check_tiles(a: Any, b: Any) -> None:
    if a.shape[0] != 16 or a.shape[1] != 16 or b.shape[0] != 16 or b.shape[1] != 8:
        raise ValueError(
            f"`mma` needs the shapes (16, 16) and (16, 8), not {a.shape} and {b.shape}"
        )
    if ballot(every_lane(), True) != every_lane():
        raise ValueError("`mma` needs all 32 lanes of a warp")


def store_tile(c: Any, tile: Any) -> None:
    if c.shape[0] != 16 or c.shape[1] != 8:
        raise ValueError(f"a tile has the shape (16, 8), not {c.shape}")
    row, column = lane() // 4, 2 * (lane() % 4)
    c[row, column], c[row, column + 1], c[row + 8, column], c[row + 8, column + 1] = tile
