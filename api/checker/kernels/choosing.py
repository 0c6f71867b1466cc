"""Answers a thread's request: which write of its location the next atomic access comes after."""

from typing import Any

from fencepost.checker.kernels import coherence, promising, synchronising
from fencepost.checker.kernels.coherence import NO_LOCATION, write_at
from fencepost.checker.kernels.history import KEPT_WRITES, KINDS, History, hashed
from fencepost.checker.kernels.shadow import owner_of
from fencepost.checker.kernels.visibility import greatest_depth
from fencepost.core.abi import tracing
from fencepost.core.abi.tracing import Kind

_LOAD, _COMPARE, _STORE = KINDS[Kind.BEFORE_LOAD], KINDS[Kind.BEFORE_COMPARE], KINDS[Kind.STORE]
ANSWER, SURVEY, ORDER, SURVEY_PROMISE, PROMISE = range(1, 6)
"""What `IS_ASKING` may ask for. A thread asks for the first. The host of stepped code asks for the
possible answers to an announced request, to put a seq_cst fence before that, for the possible
depths of a promise, or to make one."""


def _possible_depths(
    h: History, site: Any, thread: int, location: int, expected: int, since: int
) -> int:
    """Returns a bit for each depth that the memory model allows, of the writes from `since` on."""
    if location == NO_LOCATION:
        return int(not since)
    found, most = 0, greatest_depth(h, thread, location)
    # A thread comes before the write that it has promised, and its next write there is that one.
    least = promising.own_promise(h, thread, location) + 1
    if least and site.kind != _LOAD:
        return int(least <= most) << least
    for depth in range(least, most + 1):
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


def _promise(h: History, site: Any, thread: int, address: int) -> None:
    """Notes the possible depths of a promised write, or else puts it at the depth `forced`."""
    log, totals = h.log, h.totals[0]
    is_made, owner = log[tracing.IS_ASKING] == PROMISE, owner_of(h, thread, address)
    location = coherence.location_of(h, address, int(site.size), owner, writes=bool(is_made))
    if not is_made:
        totals["promise_depths"] = _possible_depths(h, site, thread, location, 0, 0)
    elif location != NO_LOCATION:
        newest, depth, clock = write_at(h, location, 0), int(totals.forced), int(totals.nodes)
        newest["low"], newest["high"] = log[tracing.NEWEST], log[tracing.NEWEST + 1]
        is_update = bool(site.kind != _STORE)
        own = h.threads[thread]
        to_device = int(own.device_fence) if site.has_device_scope and not owner else 0
        released = int(own.block_fence), to_device
        coherence.add_write(h, thread, clock, location, depth, released, is_update=is_update)
        totals["promise"], totals["promised_to_device"] = totals.writes, to_device


def answer(h: History) -> None:
    """Serves what the log asks for. All events before it must have been analysed."""
    log = h.log
    thread, site = int(log[tracing.WHO] >> 32), int(log[tracing.WHO] & 0xFFFFFFFF)
    if log[tracing.IS_ASKING] == SURVEY:
        _survey(h, thread)
    elif log[tracing.IS_ASKING] >= SURVEY_PROMISE:
        _promise(h, h.sites[site], thread, int(log[tracing.ADDRESS]))
    elif log[tracing.IS_ASKING] == ORDER:
        synchronising.order_sequentially(h, h.sites[h.requests[thread].site], thread)
    elif h.totals[0].is_stepped and h.totals[0].forced < 0:
        request = h.requests[thread]
        request["site"], request["since"] = site, 0
        request["address"], request["expected"] = log[tracing.ADDRESS], log[tracing.EXPECTED]
    else:
        _choose(h, h.sites[site], thread, int(log[tracing.ADDRESS]))
    log[tracing.IS_ASKING] = 0
