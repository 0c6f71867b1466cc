"""Shuffles, reductions and scans among the threads that have not returned.

The `expand-collectives` pass inserts this code. It is written on a ballot, a 32-bit shuffle and a
counting barrier, so a back end has only those to provide. A `mask` has the lanes to wait for, and
`members` those of them that have not returned. Both are Python ints, so a mask that includes the
last of 64 lanes is negative.
"""

from typing import Any

import numpy as np

from ...core.targets.geometry import MAX_THREADS
from ...language import atomic, block, warp
from ...language.bits import leading_zeros, trailing_zeros
from ...language.compile_time import static_range
from ...language.memory import shared
from ...language.threads import block_dim, thread_idx
from .primitives import ballot, every_lane, get, lane, put, slots_like, take


def checked_mask(mask: int) -> int:
    """Raises if the lane is not in its own mask, which on a GPU would end the whole context."""
    if not mask >> lane() & 1:
        shown = np.int64(mask & every_lane()).astype(np.uint64)
        raise ValueError(f"lane {lane()} is not in its own mask, {shown:#x}")
    return mask & every_lane()


def combine(op: Any, earlier: Any, later: Any) -> Any:
    """The front end captures this as the body of a reduction or a scan."""
    return op(earlier, later)


def shuffle(mask: int, v: Any, source: int) -> Any:
    is_there = ballot(mask, True) >> (source & warp.size - 1) & 1
    return take(mask, v, source if 0 <= source < warp.size and is_there else lane())


def _last(members: int) -> int:
    return 63 - leading_zeros(members)


def _previous(members: int) -> int:
    """The nearest lane below this one among `members`, or -1."""
    return _last(members & (1 << lane()) - 1)


def _inclusive(mask: int, members: int, op: Any, v: Any) -> Any:
    """The inclusive scan of a warp. Each step doubles the number of lanes that a value covers."""
    if members == every_lane():
        for step in static_range(warp.size.bit_length() - 1):
            earlier = take(mask, v, lane() - (1 << step))
            if lane() >= 1 << step:
                v = op(earlier, v)
        return v
    return _inclusive_among(mask, members, op, v)


def _inclusive_among(mask: int, members: int, op: Any, v: Any) -> Any:
    """The inclusive scan of a warp that lacks some lanes, by pointer jumping."""
    source = _previous(members)
    while ballot(mask, source >= 0):
        safe = source if source >= 0 else lane()
        earlier, further = take(mask, (v, np.int32(source)), safe)
        if source >= 0:
            # A lane whose `op` has raised gives any value, and `min` still ends the loop.
            v, source = op(earlier, v), min(int(further), source - 1)
    return v


def _total(mask: int, members: int, op: Any, v: Any) -> Any:
    if members != every_lane():
        return take(mask, _inclusive_among(mask, members, op, v), _last(members))
    for step in static_range(warp.size.bit_length() - 1):
        other = take(mask, v, lane() ^ 1 << step)
        low, high = (other, v) if lane() & 1 << step else (v, other)
        v = op(low, high)
    return v


def warp_reduce(mask: int, op: Any, v: Any) -> Any:
    return _total(mask, ballot(mask, True), op, v)


def _after(op: Any, start: Any, mask: int, members: int, running: Any, exclusive: bool) -> Any:
    """A lane's result of a scan, given its warp's scan and the total of all before the warp."""
    if not exclusive:
        return running if start is None else op(start, running)
    source = _previous(members)
    earlier = take(mask, running, source if source >= 0 else lane())
    return op(start, earlier) if source >= 0 else start


def warp_scan(mask: int, op: Any, v: Any, init: Any, exclusive: bool) -> Any:
    members = ballot(mask, True)
    return _after(op, init, mask, members, _inclusive(mask, members, op, v), exclusive)


def _warp_number() -> int:
    return (thread_idx.x + block_dim.x * (thread_idx.y + block_dim.y * thread_idx.z)) // warp.size


def _publish(mask: int, total: Any) -> tuple[Any, int]:
    """Stores each warp's total in shared memory. Returns the slots and a mask of the live warps."""
    slots, flags = slots_like(total, MAX_THREADS // warp.size), shared(1, np.uint32)
    # The lanes are counted again, since `op` may have raised in the one that was last.
    threads, speaks = block_dim.x * block_dim.y * block_dim.z, _last(ballot(mask, True)) == lane()
    # This barrier also waits for the threads that are still reading the last round's totals.
    is_whole = block.count(True) == threads
    if speaks:
        put(slots, _warp_number(), total)
    if not is_whole:
        if speaks:
            atomic.store(flags, 0, 0, order="relaxed", scope="block")
        block.sync()
        if speaks:
            atomic.or_(flags, 0, 1 << _warp_number(), order="relaxed", scope="block")
    block.sync()
    return slots, (1 << (threads + warp.size - 1) // warp.size) - 1 if is_whole else int(flags[0])


def _fold(op: Any, slots: Any, warps: int, like: Any) -> Any:
    """Combines the totals of these warps, of which there is at least one."""
    total = get(slots, trailing_zeros(warps), like)
    while warps := warps & warps - 1:
        total = op(total, get(slots, trailing_zeros(warps), like))
    return total


def block_reduce(mask: int, op: Any, v: Any) -> Any:
    members = ballot(mask, True)
    total = _total(mask, members, op, v)
    slots, warps = _publish(mask, total)
    return _fold(op, slots, warps, total)


def block_scan(mask: int, op: Any, v: Any, init: Any, exclusive: bool) -> Any:
    members = ballot(mask, True)
    running = _inclusive(mask, members, op, v)
    slots, warps = _publish(mask, running)
    if earlier := warps & (1 << _warp_number()) - 1:
        start = _fold(op, slots, earlier, running)
        start = start if init is None else op(init, start)
        return _after(op, start, mask, members, running, exclusive)
    return _after(op, init, mask, members, running, exclusive)


REDUCE = {"warp": warp_reduce, "block": block_reduce}
SCAN = {"warp": warp_scan, "block": block_scan}
"""By the group of threads. For a block, the mask has every lane."""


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
