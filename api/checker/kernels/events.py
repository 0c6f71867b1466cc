"""The main loop of the analysis, which dispatches on the kind of each event in the log."""

from typing import Any

from fencepost.checker.kernels import shadow, synchronising
from fencepost.checker.kernels.history import LISTS, History, rehash
from fencepost.checker.kernels.shadow import (
    BLOCK_LOADS,
    BLOCK_STORES,
    DEVICE_LOADS,
    DEVICE_STORES,
    PAGE_BYTES,
    READS,
    WRITE,
)
from fencepost.core.abi.tracing import Kind
from fencepost.core.targets.geometry import MAX_THREADS

KINDS = {kind: number for number, kind in enumerate(Kind)}
"""The number of each kind of event. The constants below follow the order of `Kind`."""
_READ, _WRITE, _COPY, _LOAD, _STORE, _UPDATE, _EXCHANGE, _FENCE, _WARP_SYNC = range(9)
_COMMIT, _AWAIT_COPIES, _INDEX, _BARRIER, _GRID_BARRIER = range(9, 14)
HEADROOM = 4 * PAGE_BYTES * LISTS + MAX_THREADS
"""An upper bound on what one event allocates from any pool."""
_STEPS_PER_CALL = 1 << 26
"""`analyse` returns after this many search steps, so that the host can enforce its limit."""


def _conflicts(mine: int, theirs: int) -> tuple[bool, bool]:
    """Returns whether two categories of access can race, and whether only across blocks."""
    writes = 1 << WRITE | 1 << DEVICE_STORES | 1 << BLOCK_STORES
    are_atomic = min(mine, theirs) >= DEVICE_LOADS
    is_safe = are_atomic and max(mine, theirs) < BLOCK_LOADS
    return bool((1 << mine | 1 << theirs) & writes) and not is_safe, are_atomic


def _category_of(kind: int, has_device_scope: bool) -> int:
    """Returns the list of a shadow cell that an access belongs in. An update counts as a store."""
    if kind <= _COPY:
        return READS if kind == _READ else WRITE
    if kind == _LOAD:
        return DEVICE_LOADS if has_device_scope else BLOCK_LOADS
    return DEVICE_STORES if has_device_scope else BLOCK_STORES


def _note_if_uninitialised(h: History, cell: int, thread: int, is_local: bool) -> None:
    """Records the current event if it is the first to read a cell that has not been written.

    The analysis continues, and the read is reported only if there is no race: a later write may
    have been meant to come first.
    """
    write, stores = h.cells[cell + WRITE], h.cells[cell + DEVICE_STORES]
    is_set = bool(write and h.entries[write].thread == thread) if is_local else bool(write | stores)
    if not is_set and h.totals[0].first_uninitialised < 0:
        h.totals[0]["first_uninitialised"] = h.totals[0].event


def _analyse_access(h: History, number: int, thread: int, start: int) -> int:
    """Checks an access by `thread` at the site `number`, and records it in shadow memory.

    Returns the shadow entry that it races with, or 0. Local memory is checked only for
    uninitialised reads. In shared memory every scope includes all the threads that can access it.
    """
    site, totals = h.sites[number], h.totals[0]
    kind, is_local, end = int(site.kind), bool(site.is_local), start + int(site.size)
    is_shared = not is_local and bool(totals.shared_start <= start < totals.shared_end)
    owner = 1 + thread // int(totals.block_size) if is_shared else 0
    category, address = _category_of(kind, bool(site.has_device_scope) or is_shared), start
    if _LOAD <= kind != _STORE:
        synchronising.on_atomic_read(h, site, thread, start)
    clock = ~int(h.threads[thread].groups) if kind == _COPY else int(totals.nodes)
    while address < end:
        cell, cell_bytes = shadow.cell_at(h, address, end - address, owner)
        if (is_local or is_shared) and kind in (_READ, _LOAD, _UPDATE):
            _note_if_uninitialised(h, cell, thread, is_local)
        for other in range(0 if is_local else LISTS):
            can_race, across_blocks = _conflicts(category, other)
            needs_check = can_race and bool(h.cells[cell + other])
            if needs_check and (
                racing := shadow.find_race(h, cell + other, thread, across_blocks=across_blocks)
            ):
                return racing
        if category == WRITE:
            if h.cells[cell + DEVICE_STORES] | h.cells[cell + BLOCK_STORES]:
                synchronising.end_release_sequence(h, address)
            for other in range(LISTS):
                shadow.clear(h, cell + other)
        if category == WRITE or not is_local:
            shadow.add(h, cell + category, thread, number, clock)
        address += cell_bytes
    if kind >= _STORE:
        synchronising.on_atomic_write(
            h, site, thread, start, is_update=kind != _STORE, is_shared=is_shared
        )
    return 0


def _has_room(h: History) -> bool:
    """Returns whether every pool has room for one more event."""
    totals = h.totals[0]
    left = min(len(h.nodes) - totals.nodes, len(h.rows) - totals.rows)
    return bool(min(left, len(h.cells) - totals.cells, len(h.entries) - totals.entries) >= HEADROOM)


def analyse(h: History, events: Any) -> None:
    """Analyses `events`, starting at the position `totals.event`, which it advances.

    It returns early at a race, when a pool is nearly full, or after `_STEPS_PER_CALL` steps.
    """
    totals = h.totals[0]
    rehash(h)
    pause = totals.steps + _STEPS_PER_CALL
    while totals.event < len(events) and totals.steps < pause and _has_room(h):
        who, address, number = events[totals.event]
        thread, at = int(who >> 32), int(who & 0xFFFFFFFF)
        site = h.sites[at]
        if site.kind <= _EXCHANGE:
            totals["racing"] = _analyse_access(h, at, thread, int(address))
            if totals.racing:
                return
        elif site.kind == _FENCE:
            synchronising.fence(h, site, thread)
        elif site.kind == _WARP_SYNC:
            synchronising.sync_warp(h, thread, int(number))
        elif site.kind == _COMMIT:
            h.threads[thread]["groups"] += 1
        elif site.kind == _AWAIT_COPIES:
            synchronising.await_copies(h, thread, int(number))
        elif site.kind == _INDEX:
            h.threads[thread]["index"] = number
        elif site.kind == _BARRIER:
            synchronising.open_barrier(h, thread // int(totals.block_size))
        elif site.kind == _GRID_BARRIER:
            synchronising.open_grid_barrier(h)
        totals["event"] += 1
