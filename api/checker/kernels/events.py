"""Goes through the events of a log."""

from typing import Any

from fencepost.checker.kernels import shadow, synchronising
from fencepost.checker.kernels.history import LISTS, History, rehash
from fencepost.checker.kernels.shadow import (
    NARROW_LOADS,
    NARROW_STORES,
    PAGE_BYTES,
    READS,
    WIDE_LOADS,
    WIDE_STORES,
    WRITE,
)
from fencepost.core.abi.tracing import Kind
from fencepost.core.targets.geometry import MAX_THREADS

KINDS = {kind: number for number, kind in enumerate(Kind)}
_READ, _WRITE, _COPY, _LOAD, _STORE, _UPDATE, _EXCHANGE, _FENCE, _WARP_SYNC = range(9)
_COMMIT, _AWAIT_COPIES, _INDEX, _BARRIER, _GRID_BARRIER = range(9, 14)
HEADROOM = 4 * PAGE_BYTES * LISTS + MAX_THREADS
"""More than one event takes from any pool."""
STEPS_AT_A_TIME = 1 << 26


def _conflicts(mine: int, theirs: int) -> tuple[bool, bool]:
    """Whether two sorts of access can race, and whether only from different blocks."""
    writes = 1 << WRITE | 1 << WIDE_STORES | 1 << NARROW_STORES
    are_atomic = min(mine, theirs) >= WIDE_LOADS
    is_safe = are_atomic and max(mine, theirs) < NARROW_LOADS
    return bool((1 << mine | 1 << theirs) & writes) and not is_safe, are_atomic


def _sort_of(kind: int, is_wide: bool) -> int:
    if kind <= _COPY:
        return READS if kind == _READ else WRITE
    if kind == _LOAD:
        return WIDE_LOADS if is_wide else NARROW_LOADS
    return WIDE_STORES if is_wide else NARROW_STORES


def _note_if_unset(h: History, cell: int, thread: int, is_local: bool) -> None:
    """It is reported only if no race is, since a later write may have been meant to come first."""
    write, stores = h.cells[cell + WRITE], h.cells[cell + WIDE_STORES]
    is_set = bool(write and h.entries[write].thread == thread) if is_local else bool(write | stores)
    if not is_set and h.totals[0].first_unset < 0:
        h.totals[0]["first_unset"] = h.totals[0].event


def _access(h: History, number: int, thread: int, start: int) -> int:
    """Gives the entry that it races with, if any."""
    site, totals = h.sites[number], h.totals[0]
    kind, is_local, end = int(site.kind), bool(site.is_local), start + int(site.size)
    is_shared = not is_local and bool(totals.shared_start <= start < totals.shared_end)
    owner = 1 + thread // int(totals.block_size) if is_shared else 0
    sort, address = _sort_of(kind, bool(site.is_wide) or is_shared), start
    if _LOAD <= kind != _STORE:
        synchronising.observe(h, site, thread, start)
    clock = ~int(h.threads[thread].groups) if kind == _COPY else int(totals.nodes)
    while address < end:
        cell, grain = shadow.cell_at(h, address, end - address, owner)
        if (is_local or is_shared) and kind in (_READ, _LOAD, _UPDATE):
            _note_if_unset(h, cell, thread, is_local)
        for other in range(0 if is_local else LISTS):
            can_race, only_far = _conflicts(sort, other)
            is_due = can_race and bool(h.cells[cell + other])
            if is_due and (rival := shadow.rival_in(h, cell + other, thread, only_far=only_far)):
                return rival
        if sort == WRITE:
            if h.cells[cell + WIDE_STORES] | h.cells[cell + NARROW_STORES]:
                synchronising.end_sequence(h, address)
            for other in range(LISTS):
                shadow.clear(h, cell + other)
        if sort == WRITE or not is_local:
            shadow.add(h, cell + sort, thread, number, clock)
        address += grain
    if kind >= _STORE:
        synchronising.publish(h, site, thread, start, is_update=kind != _STORE, is_shared=is_shared)
    return 0


def _has_room(h: History) -> bool:
    totals = h.totals[0]
    left = min(len(h.nodes) - totals.nodes, len(h.rows) - totals.rows)
    return bool(min(left, len(h.cells) - totals.cells, len(h.entries) - totals.entries) >= HEADROOM)


def analyse(h: History, events: Any) -> None:
    """Goes on from `totals.event` until it meets a race, runs short of room, or has done a lot."""
    totals = h.totals[0]
    rehash(h)
    pause = totals.steps + STEPS_AT_A_TIME
    while totals.event < len(events) and totals.steps < pause and _has_room(h):
        who, address, number = events[totals.event]
        thread, at = int(who >> 32), int(who & 0xFFFFFFFF)
        site = h.sites[at]
        if site.kind <= _EXCHANGE:
            totals["rival"] = _access(h, at, thread, int(address))
            if totals.rival:
                return
        elif site.kind == _FENCE:
            synchronising.fence(h, site, thread)
        elif site.kind == _WARP_SYNC:
            synchronising.meet_in_warp(h, thread, int(number))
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
