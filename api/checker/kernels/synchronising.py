"""How threads come to know of each other's work, by the memory model of PTX.

A release reaches the threads of its own block, which are *near*, and with a wide enough scope also
those that are *far*. So a location has a row for all blocks, and one for each that released there.
"""

from typing import Any

from fencepost.checker.kernels.history import History, find, find_or_add
from fencepost.checker.kernels.knowledge import NO_FACT, fact_of_block, join, new_node
from fencepost.core.targets.geometry import WARP_SIZE

_FAR = -2
"""The tag of a location's row for all blocks. Its `version` counts the release sequences."""


def observe(h: History, site: Any, thread: int, address: int) -> None:
    """An atomic read. If it is relaxed, a later fence may acquire what it saw."""
    if not (at := find(h, address, _FAR)):
        return
    own, row = h.threads[thread], h.rows[at]
    block_row = h.rows[find(h, address, thread // int(h.totals[0].block_size))]
    near = int(block_row.value) if block_row.version == row.version else 0
    far = int(row.value) if site.is_wide else 0
    if site.acquires:
        own["knows"] = join(h, join(h, int(own.knows), far), near)
    else:
        own["near_seen"] = join(h, int(own.near_seen), near)
        own["far_seen"] = join(h, int(own.far_seen), far)


def end_sequence(h: History, address: int) -> None:
    if at := find(h, address, _FAR):
        h.rows[at]["value"], h.rows[at]["version"] = 0, h.rows[at].version + 1


def publish(
    h: History, site: Any, thread: int, address: int, *, is_update: bool, is_shared: bool
) -> None:
    """An atomic write. A release sequence goes on through updates, and its own thread's stores."""
    own = h.threads[thread]
    near = new_node(h, thread, int(own.knows), 0) if site.releases else int(own.near_fence)
    far = 0 if is_shared or not site.is_wide else near if site.releases else int(own.far_fence)
    if not (at := find_or_add(h, address, _FAR) if near else find(h, address, _FAR)):
        return
    row = h.rows[at]
    if row.owner != thread + 1 and not is_update:
        end_sequence(h, address)
    row["owner"] = 0 if is_update and row.version and row.owner != thread + 1 else thread + 1
    row["value"], row["version"] = join(h, int(row.value), far), max(row.version, 1)
    if near:
        block_row = h.rows[find_or_add(h, address, thread // int(h.totals[0].block_size))]
        earlier = int(block_row.value) if block_row.version == row.version else 0
        block_row["value"], block_row["version"] = join(h, earlier, near), row.version


def fence(h: History, site: Any, thread: int) -> None:
    own = h.threads[thread]
    if site.acquires:
        seen = join(h, int(own.near_seen), int(own.far_seen) if site.is_wide else 0)
        own["knows"] = join(h, int(own.knows), seen)
    if site.releases:
        own["near_fence"] = new_node(h, thread, int(own.knows), 0)
        if site.is_wide:
            own["far_fence"] = own.near_fence


def open_barrier(h: History, block: int) -> None:
    """A thread that has returned counts as arrived."""
    size, earlier, news = int(h.totals[0].block_size), int(h.barriers[block]), 0
    members = h.threads[block * size : (block + 1) * size]
    for member in members:
        if member.knows != earlier:
            news = join(h, news, int(member.knows))
    h.barriers[block] = node = new_node(h, fact_of_block(h, block), earlier, news)
    for member in members:
        member["knows"] = node


def open_grid_barrier(h: History) -> None:
    h.totals[0]["grid_barrier"] = new_node(h, NO_FACT, 0, 0)


def meet_in_warp(h: History, thread: int, mask: int) -> None:
    """Every lane logs this once it is let through. The first does the work for all."""
    if not h.threads[thread].has_met:
        size, node = int(h.totals[0].block_size), 0
        first = thread - thread % size % WARP_SIZE
        lanes = range(first, min(first + WARP_SIZE, (thread // size + 1) * size))
        for other in lanes:
            if mask >> other - first & 1:
                node = new_node(h, other, int(h.threads[other].knows), node)
        for other in lanes:
            if mask >> other - first & 1:
                h.threads[other]["knows"], h.threads[other]["has_met"] = node, 1
    h.threads[thread]["has_met"] = 0


def await_copies(h: History, thread: int, pending: int) -> None:
    own = h.threads[thread]
    while own.awaited < own.groups - pending:
        h.rows[find_or_add(h, ~int(own.awaited), thread)]["value"] = h.totals[0].nodes
        own["awaited"] += 1


def clock_of_copy(h: History, thread: int, group: int) -> int:
    """When it was waited for; 0 if it has not been."""
    return int(h.rows[find(h, ~group, thread)].value)
