"""The main loop of the analysis, which dispatches on the kind of each event in the log."""

from typing import Any

from fencepost.checker.kernels import choosing, coherence, promising, shadow, synchronising
from fencepost.checker.kernels.coherence import NO_LOCATION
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
from fencepost.checker.kernels.visibility import greatest_depth
from fencepost.core.abi import tracing
from fencepost.core.targets.geometry import MAX_THREADS

# These follow the order of `Kind`.
_READ, _WRITE, _COPY, _LOAD, _STORE, _UPDATE, _EXCHANGE, _FENCE, _WARP_SYNC = range(9)
_COMMIT, _AWAIT_COPIES, _INDEX, _ITERATION, _BARRIER, _GRID_BARRIER = range(9, 15)
HEADROOM = 4 * PAGE_BYTES * LISTS + MAX_THREADS
"""An upper bound on what one event allocates from any pool."""
JUDGED = 1 << 48
"""In the last word of a replayed event, asks whether the access could have missed its writes."""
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


def _location_of(h: History, site: Any, thread: int, address: int) -> int:
    """Returns the location of an atomic access in `coherence`."""
    if not (h.totals[0].is_weak and site.kind >= _LOAD):
        return NO_LOCATION
    owner = shadow.owner_of(h, thread, address)
    return coherence.location_of(h, address, int(site.size), owner, writes=site.kind != _LOAD)


def _begin_atomic(
    h: History, site: Any, thread: int, address: int, location: int, depth: int
) -> None:
    """Handles all of an atomic access but its write."""
    if depth:
        coherence.note_misses(h, location, depth)
    if site.kind == _LOAD and location != NO_LOCATION:
        coherence.note_reader(h, thread, location, depth)
    if site.kind != _STORE:
        promising.note_read(h, site, thread, location, depth)
    # The newest write of stepped code may have been a promise, which only `coherence` knows of.
    if site.kind != _STORE and (depth or (h.totals[0].is_stepped and location != NO_LOCATION)):
        coherence.acquire_from(h, site, thread, location, depth)
    elif site.kind != _STORE:
        synchronising.on_atomic_read(h, site, thread, address)


def _analyse_access(h: History, number: int, thread: int, start: int, last: int) -> int:
    """Checks an access by `thread` at the site `number`, and records it in shadow memory.

    `last` is its event's last word. Returns the shadow entry that it races with, or 0. Local memory
    is checked only for uninitialised reads. In shared memory every scope includes all the threads
    that can access it.
    """
    site, totals = h.sites[number], h.totals[0]
    kind, is_local, end = int(site.kind), bool(site.is_local), start + int(site.size)
    owner = 0 if is_local else shadow.owner_of(h, thread, start)
    is_shared = owner > 0
    category, address = _category_of(kind, bool(site.has_device_scope) or is_shared), start
    location = _location_of(h, site, thread, start)
    # A replay may have forgotten a write that the launch still knew.
    most = 0 if location == NO_LOCATION else int(h.locations[location].count) - 1
    depth = min(last % JUDGED >> 32, most)
    if kind >= _LOAD:
        if site.orders_before:  # a replay has no request, which would have done this
            synchronising.order_sequentially(h, site, thread)
        if depth and last >= JUDGED:
            totals["is_ruled_out"] |= depth > greatest_depth(h, thread, location)
        _begin_atomic(h, site, thread, start, location, depth)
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
        released = synchronising.release(h, site, thread, is_shared=is_shared)
        is_update = kind != _STORE
        if not depth:
            synchronising.on_atomic_write(h, thread, start, released, is_update=is_update)
        if depth and promising.own_promise(h, thread, location) == depth - 1:
            promising.keep(h, clock, location, depth - 1, released, is_update)
            synchronising.note_write_seen(h, thread)
        elif location != NO_LOCATION:
            coherence.add_write(h, thread, clock, location, depth, released, is_update=is_update)
    if site.orders_after:
        synchronising.order_sequentially(h, site, thread)
    return 0


def _has_room(h: History) -> bool:
    """Returns whether every pool has room for one more event."""
    totals = h.totals[0]
    left = min(len(h.nodes) - totals.nodes, len(h.rows) - totals.rows)
    return bool(min(left, len(h.cells) - totals.cells, len(h.entries) - totals.entries) >= HEADROOM)


def analyse(h: History) -> None:
    """Analyses the logged events from `totals.event` on, and then answers any request.

    It returns early at a race, when a pool is nearly full, or after `_STEPS_PER_CALL` steps.
    """
    totals = h.totals[0]
    rehash(h)
    pause = totals.steps + _STEPS_PER_CALL
    while totals.steps < pause and not totals.racing and _has_room(h):
        if totals.event == h.log[tracing.LOGGED]:
            if h.log[tracing.IS_ASKING]:
                choosing.answer(h)
            return
        first = tracing.EVENTS + tracing.EVENT_WORDS * int(totals.event)
        who, address, number = h.log[first], h.log[first + 1], h.log[first + 2]
        thread, at = int(who >> 32), int(who & 0xFFFFFFFF)
        site = h.sites[at]
        if site.kind <= _EXCHANGE:
            totals["racing"] = _analyse_access(h, at, thread, int(address), int(number))
            if totals.racing:
                return
        elif site.kind == _FENCE:
            promising.note_acquire(h, site, thread)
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
