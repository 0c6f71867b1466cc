"""The recent writes of each atomic location, in the one order on which all threads agree.

An access has a *depth*: the number of newer writes that it comes before. A load at depth 1 reads
the write before the newest, and a store at depth 1 goes between those two.

All that is kept here is bounded. Forgetting a write only makes threads see a newer one, which the
memory model always allows. Plain writes need no record, since without a race they happen after the
newest atomic write, and before every later access.
"""

from typing import Any

from fencepost.checker.kernels import synchronising
from fencepost.checker.kernels.happens_before import join
from fencepost.checker.kernels.history import KEPT_WRITES, READERS, History, find, find_or_add
from fencepost.core.abi import tracing

NO_LOCATION = -1
_LOCATION, _CHUNK = -3, -4
"""The tags of two kinds of row. A location's `value` is its place in the ring, and `owner` is as
for a page. The `value` of a chunk of memory is the size of its atomics, or -1 if they differ.
"""
_CHUNK_BYTES = 16


def _has_other_sizes(h: History, address: int, size: int, *, writes: bool) -> bool:
    """Returns whether atomics of several sizes have been used near `address` since a write."""
    key = address // _CHUNK_BYTES
    chunk = h.rows[find_or_add(h, key, _CHUNK) if writes else find(h, key, _CHUNK)]
    differs = int(chunk.value) not in (0, size)
    if writes or differs:
        chunk["value"] = -1 if differs else size
    return differs


def location_of(h: History, address: int, size: int, owner: int, *, writes: bool) -> int:
    """Returns a location's place, or `NO_LOCATION` if only its newest write can be seen."""
    if h.totals[0].has_mixed_sizes and _has_other_sizes(h, address, size, writes=writes):
        h.totals[0]["has_forgotten"] = 1
        return NO_LOCATION
    row = h.rows[at := find(h, address, _LOCATION)]
    if at and h.locations[row.value].address == address and row.owner == owner:
        return int(row.value)
    return _new_location(h, address, owner) if writes else NO_LOCATION


def _new_location(h: History, address: int, owner: int) -> int:
    """Starts a location's record, whose first write stands for all before it."""
    totals = h.totals[0]
    at, row = int(totals.locations) % len(h.locations), h.rows[find_or_add(h, address, _LOCATION)]
    totals["has_forgotten"] |= totals.locations >= len(h.locations)
    totals["locations"] += 1
    row["value"], row["owner"] = at, owner
    location = h.locations[at]
    location["address"], location["count"], location.order[0] = address, 1, 0
    first = write_at(h, at, 0)
    first["thread"], first["serial"], first["is_update"] = -1, 0, 0
    first["device_releases"], first["releases"] = synchronising.releases_at(h, address)
    return at


def write_at(h: History, location: int, depth: int) -> Any:
    return h.writes[location * KEPT_WRITES + int(h.locations[location].order[depth])]


def _releases_to_block(h: History, location: int, depth: int, block: int) -> int:
    """Joins what the block's own threads have released in the sequence of the write at `depth`."""
    found, oldest = 0, int(h.locations[location].count) - 1
    for at in range(depth, oldest):
        write = write_at(h, location, at)
        if write.thread // h.totals[0].block_size == block:
            found = join(h, found, int(write.release))
        if not write.continues:
            return found
    return join(h, found, int(write_at(h, location, oldest).releases))


def acquire_from(h: History, site: Any, thread: int, location: int, depth: int) -> None:
    """Handles the acquire of a read, from the writes that are kept here."""
    in_block = _releases_to_block(h, location, depth, thread // int(h.totals[0].block_size))
    in_device = int(write_at(h, location, depth).device_releases)
    synchronising.acquire(h, site, thread, in_block, in_device)


def note_misses(h: History, location: int, depth: int) -> None:
    """Settles a write that has been missed often, so that a thread which waits for it sees it."""
    for at in range(depth):
        write = write_at(h, location, at)
        write["misses"] += 1
        write["is_settled"] |= write.misses >= h.totals[0].patience


def note_reader(h: History, thread: int, location: int, depth: int) -> None:
    """Records that the thread has read a write, which all that happens later must then see."""
    write = write_at(h, location, depth)
    if depth == h.locations[location].count - 1 or write.is_settled or write.thread == thread:
        return
    count = int(write.readers)
    for at in range(count):
        if write.reader_threads[at] == thread:
            return
    synchronising.note_write_seen(h, thread)
    if count == READERS:
        write["is_settled"] = h.totals[0]["has_forgotten"] = 1
    else:
        write.reader_threads[count], write.reader_clocks[count] = thread, h.totals[0].nodes
        write["readers"] = count + 1


def add_write(
    h: History,
    thread: int,
    clock: int,
    location: int,
    depth: int,
    released: tuple[int, int],
    *,
    is_update: bool,
) -> None:
    """Puts a write after the one at `depth`, in place of the oldest if the location is full."""
    totals, record = h.totals[0], h.locations[location]
    before, place = write_at(h, location, depth), int(record.count)
    continues = is_update or bool(before.thread == thread)
    releases = join(h, int(before.releases) if continues else 0, released[0])
    in_device = join(h, int(before.device_releases) if continues else 0, released[1])
    if place == KEPT_WRITES:
        place, totals["has_forgotten"] = int(record.order[KEPT_WRITES - 1]), 1
    else:
        record["count"] += 1
    for at in range(int(record.count) - 1, depth, -1):
        record.order[at] = record.order[at - 1]
    record.order[depth] = place
    totals["writes"] += 1
    write = write_at(h, location, depth)
    write["thread"], write["clock"], write["serial"] = thread, clock, totals.writes
    write["is_update"], write["continues"] = is_update, continues
    write["release"], write["releases"], write["device_releases"] = released[0], releases, in_device
    write["misses"] = write["is_settled"] = write["readers"] = 0
    # The newest write gets its bits from memory, at the location's next request.
    write["low"], write["high"] = h.log[tracing.WRITTEN], h.log[tracing.WRITTEN + 1]
    synchronising.note_write_seen(h, thread)
