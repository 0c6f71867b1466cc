"""A write of stepped code that has its place among its location's writes before it is made.

Until then it releases only what its thread's earlier fences do. So a promise is broken if it turns
out to release more, to a thread that has already acquired from it. That read would have come after
the write's own thread had passed the read that it waited at.
"""

from typing import Any

from fencepost.checker.kernels.coherence import NO_LOCATION, write_at
from fencepost.checker.kernels.happens_before import join
from fencepost.checker.kernels.history import History
from fencepost.core.abi import tracing

NOT_PROMISED = -1
_DEVICE = 2


def depth_of_promise(h: History, location: int) -> int:
    """Returns the depth of the promised write, if it is at this location."""
    if h.totals[0].promise and location != NO_LOCATION:
        for depth in range(int(h.locations[location].count)):
            if write_at(h, location, depth).serial == h.totals[0].promise:
                return depth
    return NOT_PROMISED


def own_promise(h: History, thread: int, location: int) -> int:
    """The same, if it is also this thread's."""
    depth = depth_of_promise(h, location)
    is_own = depth != NOT_PROMISED and bool(write_at(h, location, depth).thread == thread)
    return depth if is_own else NOT_PROMISED


def note_read(h: History, site: Any, thread: int, location: int, depth: int) -> None:
    """Notes a read of the promised write, or of its release sequence."""
    if depth > (promised := depth_of_promise(h, location)):
        return
    for at in range(depth, promised):
        if not write_at(h, location, at).continues:
            return
    request, scope = h.requests[thread], 1 + int(site.has_device_scope)
    request["read_early"] = max(int(request.read_early), scope)
    note_acquire(h, site, thread)


def note_acquire(h: History, site: Any, thread: int) -> None:
    if h.totals[0].promise and site.acquires:
        request = h.requests[thread]
        scope = min(int(request.read_early), 1 + int(site.has_device_scope))
        request["acquired_early"] = max(int(request.acquired_early), scope)


def keep(
    h: History, clock: int, location: int, depth: int, released: tuple[int, int], is_update: bool
) -> None:
    """Makes the promised write, which is at `depth`, and passes on what it releases."""
    totals, write = h.totals[0], write_at(h, location, depth)
    has_other_bits = write.low != h.log[tracing.WRITTEN] or write.high != h.log[tracing.WRITTEN + 1]
    totals["is_broken"] |= has_other_bits or bool(write.is_update) != is_update
    more_in_block = 0 if released[0] == write.release else released[0]
    more_in_device = 0 if released[1] == totals.promised_to_device else released[1]
    totals["promise"], write["clock"], write["release"] = 0, clock, released[0]
    for at in range(depth, -1, -1):
        if at < depth and not write_at(h, location, at).continues:
            break
        later = write_at(h, location, at)
        later["releases"] = join(h, int(later.releases), released[0])
        later["device_releases"] = join(h, int(later.device_releases), released[1])
    for thread in range(len(h.requests)):
        request, own = h.requests[thread], h.threads[thread]
        is_near = thread // totals.block_size == write.thread // totals.block_size
        in_block = more_in_block if is_near and request.read_early else 0
        in_device = more_in_device if request.read_early == _DEVICE else 0
        totals["is_broken"] |= bool(in_block and request.acquired_early)
        totals["is_broken"] |= bool(in_device and request.acquired_early == _DEVICE)
        own["block_seen"] = join(h, int(own.block_seen), in_block)
        own["device_seen"] = join(h, int(own.device_seen), in_device)
        request["read_early"] = request["acquired_early"] = 0
