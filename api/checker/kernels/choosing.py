"""Answers a thread's request: which write of its location the next atomic access comes after."""

from typing import Any

from fencepost.checker.kernels import coherence, synchronising
from fencepost.checker.kernels.coherence import NO_LOCATION, write_at
from fencepost.checker.kernels.history import KEPT_WRITES, KINDS, History, hashed
from fencepost.checker.kernels.shadow import owner_of
from fencepost.checker.kernels.visibility import greatest_depth
from fencepost.core.abi import tracing
from fencepost.core.abi.tracing import Kind

_LOAD, _COMPARE = KINDS[Kind.BEFORE_LOAD], KINDS[Kind.BEFORE_COMPARE]
ANSWER, SURVEY, ORDER = 1, 2, 3
"""What `IS_ASKING` may ask for. A thread asks for the first, and the host of stepped code for the
possible answers to an announced request, or to put a seq_cst fence before that."""


def _possible_depths(
    h: History, site: Any, thread: int, location: int, expected: int, since: int
) -> int:
    """Returns a bit for each depth that the memory model allows, of the writes from `since` on."""
    if location == NO_LOCATION:
        return int(not since)
    found = 0
    for depth in range(greatest_depth(h, thread, location) + 1):
        write = write_at(h, location, depth)
        is_writing = write.low == expected if site.kind == _COMPARE else site.kind != _LOAD
        # No write may come between an update and the write that it has read.
        is_taken = bool(depth and is_writing and write_at(h, location, depth - 1).is_update)
        found |= int(bool(write.serial >= since) and not is_taken) << depth
    return found


def _draw(h: History, size: int) -> int:
    """Returns a random number below `size`, a power of two."""
    h.totals[0]["random"] += 1
    return hashed(hashed(int(h.totals[0].random), 0, 1 << 31), int(h.totals[0].random), size)


def _random_depth(h: History, site: Any, thread: int, location: int) -> int:
    """Returns 0, or by chance another possible depth. The greatest is the likeliest of those."""
    if location == NO_LOCATION or _draw(h, 256) >= h.totals[0].chance:
        return 0
    depths = _possible_depths(h, site, thread, location, int(h.log[tracing.EXPECTED]), 0)
    for depth in range(KEPT_WRITES - 1, 0, -1):
        if depths >> depth & 1 and (depths & (1 << depth) - 1 == 1 or _draw(h, 2)):
            return depth
    return 0


def _choose(h: History, site: Any, thread: int, address: int) -> None:
    log, owner = h.log, owner_of(h, thread, address)
    if site.orders_before:
        synchronising.order_sequentially(h, site, thread)
    location = coherence.location_of(h, address, int(site.size), owner, writes=site.kind != _LOAD)
    low, high = log[tracing.NEWEST], log[tracing.NEWEST + 1]
    if location != NO_LOCATION:
        write_at(h, location, 0)["low"], write_at(h, location, 0)["high"] = low, high
    is_stepped = bool(h.totals[0].is_stepped)
    depth = int(h.totals[0].forced) if is_stepped else _random_depth(h, site, thread, location)
    if depth:
        write = write_at(h, location, depth)
        log[tracing.CHOSEN], log[tracing.CHOSEN + 1] = write.low, write.high
        # A thread that has missed a new value must not look as if it waits in vain.
        log[tracing.CHANGES] += not is_stepped and (write.low != low or write.high != high)
        low = write.low
    log[tracing.DEPTH] = depth
    if is_stepped:
        h.requests[thread]["site"], h.requests[thread]["seen"] = -1, low
        h.totals[0]["forced"] = -1


def _survey(h: History, thread: int) -> None:
    """Notes the possible depths of an announced access, and whether a fence has an effect."""
    request = h.requests[thread]
    site, address = h.sites[request.site], int(request.address)
    owner = owner_of(h, thread, address)
    location = coherence.location_of(h, address, int(site.size), owner, writes=False)
    expected, since = int(request.expected), int(request.since)
    request["depths"] = _possible_depths(h, site, thread, location, expected, since)
    request["needs_ordering"] = synchronising.needs_ordering(h, site, thread)


def answer(h: History) -> None:
    """Serves what the log asks for. All events before it must have been analysed."""
    log = h.log
    thread, site = int(log[tracing.WHO] >> 32), int(log[tracing.WHO] & 0xFFFFFFFF)
    if log[tracing.IS_ASKING] == SURVEY:
        _survey(h, thread)
    elif log[tracing.IS_ASKING] == ORDER:
        synchronising.order_sequentially(h, h.sites[h.requests[thread].site], thread)
    elif h.totals[0].is_stepped and h.totals[0].forced < 0:
        request = h.requests[thread]
        request["site"], request["since"] = site, 0
        request["address"], request["expected"] = log[tracing.ADDRESS], log[tracing.EXPECTED]
    else:
        _choose(h, h.sites[site], thread, int(log[tracing.ADDRESS]))
    log[tracing.IS_ASKING] = 0
