"""Shadow memory: the earlier accesses to each byte, and whether a new access races with them.

Memory is divided into pages, and each page into equal *cells*, as small as its accesses so far
require. For each category of access, a cell has a list of entries that goes back to its last plain
write. A list is identified by its index in `History.cells`.

When a page is divided more finely, the new cells share the old entries. So an entry is changed or
freed only through the list that owns it, which its `list_id` names.
"""

from fencepost.checker.kernels.happens_before import happens_after
from fencepost.checker.kernels.history import LISTS, History, find_or_add, hashed
from fencepost.checker.kernels.synchronising import clock_of_copy

WRITE, READS, DEVICE_LOADS, DEVICE_STORES, BLOCK_LOADS, BLOCK_STORES = range(LISTS)
"""The categories of access: plain writes and reads, then atomics of device and of block scope."""
PAGE_BYTES = 256
_PAGE = -1
"""The tag of a page's row. Its `value` is the first cell, and `version` the bytes in each cell."""


def owner_of(h: History, thread: int, address: int) -> int:
    """Returns 1 + the thread's block for an address in shared memory, and otherwise 0."""
    totals = h.totals[0]
    is_shared = totals.shared_start <= address < totals.shared_end
    return 1 + thread // int(totals.block_size) if is_shared else 0


def cell_at(h: History, address: int, size: int, owner: int) -> tuple[int, int]:
    """Returns the first list of the cell at `address`, and the number of bytes in that cell.

    The page is divided more finely if the access needs that. A page is cleared when its `owner`
    changes, since blocks reuse shared memory.
    """
    page, bits = h.rows[find_or_add(h, address // PAGE_BYTES, _PAGE)], address | size | 16
    first, before, cell_bytes = int(page.value), int(page.version), bits & -bits
    if page.owner != owner:
        page["owner"] = owner
        for list_id in range(first * LISTS, (first + PAGE_BYTES // before) * LISTS if first else 0):
            clear(h, list_id)
    if not first or cell_bytes < before:
        start = int(h.totals[0].cells) // LISTS
        h.totals[0]["cells"] += PAGE_BYTES // cell_bytes * LISTS
        for n in range(PAGE_BYTES // cell_bytes if first else 0):
            for category in range(LISTS):
                old = h.cells[(first + n * cell_bytes // before) * LISTS + category]
                h.cells[(start + n) * LISTS + category] = old
        page["value"], page["version"] = start, cell_bytes
    cell_bytes = int(page.version)
    return (int(page.value) + address % PAGE_BYTES // cell_bytes) * LISTS, cell_bytes


def _free(h: History, list_id: int, at: int) -> int:
    """Frees the entry `at` if this list owns it, and returns the entry that followed it."""
    entry = h.entries[at]
    following = int(entry.next)
    if entry.list_id == list_id:
        entry["list_id"], entry["next"] = -1, h.totals[0].free_entry
        h.totals[0]["free_entry"] = at
    return following


def clear(h: History, list_id: int) -> None:
    """Empties a list, and frees the leading entries that it owns."""
    at = int(h.cells[list_id])
    while at and h.entries[at].list_id == list_id:
        at = _free(h, list_id, at)
    h.cells[list_id] = 0


def _is_before_a_barrier(h: History, at: int, block: int) -> bool:
    """Returns whether a barrier orders the entry `at` before all that `block` does from now on."""
    entry, totals = h.entries[at], h.totals[0]
    same_block = entry.thread // totals.block_size == block
    return bool(0 < entry.clock <= max(totals.grid_barrier, h.barriers[block] if same_block else 0))


def add(h: History, list_id: int, thread: int, site: int, clock: int) -> None:
    """Records an access in a list.

    It replaces the thread's own recent entry, or else drops the leading entries that precede a
    barrier. Those happen before the new access, so a later access that races with them races with
    the new one too.
    """
    h.verdicts[hashed(list_id, 0, len(h.verdicts))]["list_id"] = -1
    slot, totals = hashed(list_id, thread, len(h.recent)), h.totals[0]
    if (entry := h.entries[h.recent[slot]]).list_id == list_id and entry.thread == thread:
        entry["clock"], entry["site"] = clock, site
        return
    block, rest = thread // int(totals.block_size), int(h.cells[list_id])
    while rest and _is_before_a_barrier(h, rest, block):
        rest = _free(h, list_id, rest)
    if at := int(totals.free_entry):
        totals["free_entry"] = h.entries[at].next
    else:
        at = int(totals.entries)
        totals["entries"] = at + 1
    head = h.entries[rest]
    is_alike = bool(head.is_of_one_block) and bool(head.thread // totals.block_size == block)
    h.entries[at] = thread, clock, site, rest, list_id, int(not rest or is_alike)
    h.cells[list_id] = h.recent[slot] = at


def find_race(h: History, list_id: int, thread: int, *, across_blocks: bool) -> int:
    """Returns an entry of the list that does not happen before the thread's next access, or 0.

    With `across_blocks`, entries of the thread's own block are ignored. Entries that precede a grid
    barrier are dropped on the way.
    """
    totals, root = h.totals[0], int(h.threads[thread].node)
    verdict = h.verdicts[hashed(list_id, 0, len(h.verdicts))]
    if verdict.list_id == list_id and verdict.node == root:
        return 0
    block, at, kept, holds_for_others = (
        thread // int(totals.block_size),
        int(h.cells[list_id]),
        0,
        True,
    )
    while at:
        totals["steps"] += 1
        entry = h.entries[at]
        other, clock = int(entry.thread), int(entry.clock)
        if clock < 0 and not (clock := clock_of_copy(h, other, ~clock)):
            return at
        same_block = other // int(totals.block_size) == block
        if clock <= totals.grid_barrier:
            if kept:  # the first entry stays, to show that the cell has been written
                h.entries[kept]["next"] = at = _free(h, list_id, at)
                continue
        elif same_block and clock <= h.barriers[block]:
            pass
        elif other == thread or (across_blocks and same_block):
            holds_for_others = False
            if across_blocks and entry.is_of_one_block:
                break
        elif not happens_after(h, root, other, clock):
            return at
        kept, at = at, int(entry.next)
    if holds_for_others:
        verdict["list_id"], verdict["node"] = list_id, root
    return 0
