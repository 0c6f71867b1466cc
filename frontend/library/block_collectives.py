"""Reductions and scans in a block, in the two forms that `collectives.py` describes.

Each takes three steps, with a barrier between them:

1. Each warp scans its lanes, and its last lane stores the warp's total.
2. The first warp scans those totals, and stores what the others need.
3. Each thread loads its result.

What one step stores, only the next step loads. So the same two barriers also keep a loop's next
iteration from overwriting a value that is still needed. If some threads have returned, the first
warp may lack the lanes for step 2, and single lanes fold the totals of the live warps instead.
"""

from typing import Any

import numpy as np

from ...core.targets.geometry import MAX_THREADS
from ...language import atomic, block, warp
from ...language.bits import trailing_zeros
from ...language.memory import shared
from . import collectives
from .collectives import (
    Place,
    after,
    last_of,
    narrow,
    part_of_lanes,
    part_of_members,
    place,
    scan_first_lanes,
    scan_lanes,
    scan_members,
)
from .primitives import abandon, ballot, every_lane, get, in_bounds, lane, put, slots_like


def _warp_of(rank: Any) -> Any:
    return rank >> warp.size.bit_length() - 1


def _slot_for_each_warp(like: Any) -> Any:
    return slots_like(like, MAX_THREADS // warp.size)


def _store_totals(own: Place, speaks: Any, running: Any) -> Any:
    """Stores the total of each warp, from the one lane that `speaks`, and returns the slots."""
    totals = _slot_for_each_warp(running)
    if speaks:
        put(totals, int(_warp_of(own.rank)), running)
    return totals


def _sync(threads: Any, may_fail: bool) -> None:
    """Waits for the block, and ends it if a failure has left it with fewer than `threads`."""
    if not may_fail:
        block.sync()
    elif narrow(block.count(True)) != threads:
        abandon()


# Step 2, when no thread has returned. The first warp then has a lane for each warp.


def _scan_totals(own: Place, op: Any, totals: Any, like: Any) -> tuple[Any, Any]:
    """Returns the total of the warps up to the one with this lane's number, and the last number."""
    last = _warp_of(own.threads - 1)
    return scan_first_lanes(op, get(totals, int(min(own.rank, last)), like), last + 1), last


def _store_result(own: Place, op: Any, totals: Any, result: Any, like: Any) -> None:
    if own.rank < warp.size:
        running, last = _scan_totals(own, op, totals, like)
        if own.rank == last:
            put(result, 0, running)


def _store_starts(own: Place, op: Any, totals: Any, starts: Any, like: Any) -> None:
    """Stores at each `starts[n]` the total of all that precedes warp `n + 1`."""
    if own.rank < warp.size:
        running, last = _scan_totals(own, op, totals, like)
        if own.rank < last:
            put(starts, int(own.rank), running)


def _scan_result(
    own: Place, op: Any, starts: Any, is_first: Any, init: Any, part: Any, exclusive: bool
) -> Any:
    if is_first:
        return after(op, init, part, exclusive)
    start = get(starts, int(_warp_of(own.rank) - 1), part[0])
    return after(op, start if init is None else op(init, start), part, exclusive)


# The convergent form


def _ends_its_warp(own: Place) -> Any:
    ends_the_block = not own.has_whole_warps and own.rank == own.threads - 1
    return (own.rank & warp.size - 1 == warp.size - 1) | ends_the_block


def convergent_block_reduce(mask: int, op: Any, v: Any, only_last: bool, may_fail: bool) -> Any:
    own = place()
    running = scan_lanes(mask, op, v, only_last and own.has_whole_warps)
    totals, result = _store_totals(own, _ends_its_warp(own), running), slots_like(running, 1)
    _sync(own.threads, may_fail)
    _store_result(own, op, totals, result, running)
    block.sync()
    return get(result, 0, running)


def convergent_block_scan(
    mask: int, op: Any, v: Any, init: Any, exclusive: bool, may_fail: bool
) -> Any:
    own, running = place(), scan_lanes(mask, op, v)
    part = part_of_lanes(mask, running, exclusive)
    totals, starts = _store_totals(own, _ends_its_warp(own), running), _slot_for_each_warp(running)
    _sync(own.threads, may_fail)
    _store_starts(own, op, totals, starts, running)
    block.sync()
    return _scan_result(own, op, starts, own.rank < warp.size, init, part, exclusive)


# The general form. Unless `op` is harmless it may raise, so a thread can go missing in any step.


def _check_members(mask: int, members: int, is_harmless: bool) -> None:
    """Ends a warp in which `op` has raised, since the warp's total is then undefined."""
    if not is_harmless and ballot(mask, True) != members:
        abandon()


@in_bounds
def _warp_bit(own: Place) -> Any:
    return np.uint32(1) << np.uint32(_warp_of(own.rank) & 31)


@in_bounds
def _count_the_live(own: Place, speaks: Any) -> tuple[Any, Any]:
    """Waits for the block. Returns how many threads are live and, unless all are, which warps."""
    flags = shared(1, np.uint32)
    if speaks:
        atomic.store(flags, 0, 0, order="relaxed", scope="block")
    threads, warps = narrow(block.count(True)), np.uint32(0)
    if threads != own.threads:
        if speaks:
            atomic.or_(flags, 0, _warp_bit(own), order="relaxed", scope="block")
        block.sync()
        warps = flags[0]
    return threads, warps


def _fold(op: Any, totals: Any, warps: Any, like: Any) -> Any:
    """Combines the totals of these warps, of which there is at least one."""
    total = get(totals, int(trailing_zeros(warps)), like)
    while warps := warps & warps - 1:
        total = op(total, get(totals, int(trailing_zeros(warps)), like))
    return total


def block_reduce(mask: int, op: Any, v: Any, is_harmless: bool = False) -> Any:
    own, members = place(), ballot(mask, True)
    if members == every_lane():
        running, speaks = scan_lanes(mask, op, v, is_harmless), lane() == warp.size - 1
    else:
        running, speaks = scan_members(mask, members, op, v), lane() == last_of(members)
    _check_members(mask, members, is_harmless)
    totals, result = _store_totals(own, speaks, running), slots_like(running, 1)
    threads, warps = _count_the_live(own, speaks)
    if threads == own.threads:
        _store_result(own, op, totals, result, running)
    elif speaks and not warps & _warp_bit(own) - 1:
        put(result, 0, _fold(op, totals, warps, running))
    _sync(threads, not is_harmless)
    return get(result, 0, running)


def block_scan(
    mask: int, op: Any, v: Any, init: Any, exclusive: bool, is_harmless: bool = False
) -> Any:
    own, members = place(), ballot(mask, True)
    if members == every_lane():
        running, speaks = scan_lanes(mask, op, v), lane() == warp.size - 1
        part = part_of_lanes(mask, running, exclusive)
    else:
        running, speaks = scan_members(mask, members, op, v), lane() == last_of(members)
        part = part_of_members(mask, members, running, exclusive)
    _check_members(mask, members, is_harmless)
    totals, starts = _store_totals(own, speaks, running), _slot_for_each_warp(running)
    threads, warps = _count_the_live(own, speaks)
    if threads == own.threads:
        _store_starts(own, op, totals, starts, running)
        is_first = own.rank < warp.size
    else:
        earlier = warps & _warp_bit(own) - 1
        if speaks and earlier:
            put(starts, int(_warp_of(own.rank) - 1), _fold(op, totals, earlier, running))
        is_first = earlier == 0
    _sync(threads, not is_harmless)
    return _scan_result(own, op, starts, is_first, init, part, exclusive)


REDUCE = {"warp": collectives.warp_reduce, "block": block_reduce}
SCAN = {"warp": collectives.warp_scan, "block": block_scan}
CONVERGENT_REDUCE = {"warp": collectives.convergent_warp_reduce, "block": convergent_block_reduce}
CONVERGENT_SCAN = {"warp": collectives.convergent_warp_scan, "block": convergent_block_scan}
"""By the group of threads. For a block, the mask has every lane."""
