"""The earlier accesses to each byte, and whether a new one races with any of them.

Memory is in pages, which are cut into cells as fine as the accesses to them have been. A cell has a
list of entries for each sort of access since its last plain write. When a page is cut finer the new
cells share the old entries, so an entry is changed or freed only through its `home`.
"""

from fencepost.checker.kernels.history import LISTS, History, find_or_add, hashed
from fencepost.checker.kernels.knowledge import knows_of
from fencepost.checker.kernels.synchronising import clock_of_copy

WRITE, READS, WIDE_LOADS, WIDE_STORES, NARROW_LOADS, NARROW_STORES = range(LISTS)
PAGE_BYTES = 256
_PAGE = -1
"""The tag of a page's row. Its `value` is its first cell, and `version` the bytes in a cell."""


def cell_at(h: History, address: int, size: int, owner: int) -> tuple[int, int]:
    """The cell, and its bytes. Shared memory starts afresh when it has another block as `owner`."""
    page, bits = h.rows[find_or_add(h, address // PAGE_BYTES, _PAGE)], address | size | 16
    first, before, grain = int(page.value), int(page.version), bits & -bits
    if page.owner != owner:
        page["owner"] = owner
        for home in range(first * LISTS, (first + PAGE_BYTES // before) * LISTS if first else 0):
            clear(h, home)
    if not first or grain < before:
        start = int(h.totals[0].cells) // LISTS
        h.totals[0]["cells"] += PAGE_BYTES // grain * LISTS
        for n in range(PAGE_BYTES // grain if first else 0):
            for sort in range(LISTS):
                old = h.cells[(first + n * grain // before) * LISTS + sort]
                h.cells[(start + n) * LISTS + sort] = old
        page["value"], page["version"] = start, grain
    grain = int(page.version)
    return (int(page.value) + address % PAGE_BYTES // grain) * LISTS, grain


def _free(h: History, home: int, at: int) -> int:
    """Gives the entry that followed."""
    entry = h.entries[at]
    following = int(entry.next)
    if entry.home == home:
        entry["home"], entry["next"] = -1, h.totals[0].free_entry
        h.totals[0]["free_entry"] = at
    return following


def clear(h: History, home: int) -> None:
    at = int(h.cells[home])
    while at and h.entries[at].home == home:
        at = _free(h, home, at)
    h.cells[home] = 0


def _is_before_a_barrier(h: History, at: int, block: int) -> bool:
    entry, totals = h.entries[at], h.totals[0]
    is_near = entry.thread // totals.block_size == block
    return bool(0 < entry.clock <= max(totals.grid_barrier, h.barriers[block] if is_near else 0))


def add(h: History, home: int, thread: int, site: int, clock: int) -> None:
    """An entry that this one comes after can go, since all that races with it races with this."""
    h.verdicts[hashed(home, 0, len(h.verdicts))]["home"] = -1
    slot, totals = hashed(home, thread, len(h.recent)), h.totals[0]
    if (entry := h.entries[h.recent[slot]]).home == home and entry.thread == thread:
        entry["clock"], entry["site"] = clock, site
        return
    block, rest = thread // int(totals.block_size), int(h.cells[home])
    while rest and _is_before_a_barrier(h, rest, block):
        rest = _free(h, home, rest)
    if at := int(totals.free_entry):
        totals["free_entry"] = h.entries[at].next
    else:
        at = int(totals.entries)
        totals["entries"] = at + 1
    head = h.entries[rest]
    is_alike = bool(head.is_of_one_block) and bool(head.thread // totals.block_size == block)
    h.entries[at] = thread, clock, site, rest, home, int(not rest or is_alike)
    h.cells[home] = h.recent[slot] = at


def rival_in(h: History, home: int, thread: int, *, only_far: bool) -> int:
    """An entry of the list that does not happen before the thread's next access, or 0."""
    totals, root = h.totals[0], int(h.threads[thread].knows)
    verdict = h.verdicts[hashed(home, 0, len(h.verdicts))]
    if verdict.home == home and verdict.node == root:
        return 0
    block, at, kept, holds_for_others = (
        thread // int(totals.block_size),
        int(h.cells[home]),
        0,
        True,
    )
    while at:
        totals["steps"] += 1
        entry = h.entries[at]
        other, clock = int(entry.thread), int(entry.clock)
        if clock < 0 and not (clock := clock_of_copy(h, other, ~clock)):
            return at
        is_near = other // int(totals.block_size) == block
        if clock <= totals.grid_barrier:
            if kept:  # the first stays, to show that the cell has been written
                h.entries[kept]["next"] = at = _free(h, home, at)
                continue
        elif is_near and clock <= h.barriers[block]:
            pass
        elif other == thread or (only_far and is_near):
            holds_for_others = False
            if only_far and entry.is_of_one_block:
                break
        elif not knows_of(h, root, other, clock):
            return at
        kept, at = at, int(entry.next)
    if holds_for_others:
        verdict["home"], verdict["node"] = home, root
    return 0
