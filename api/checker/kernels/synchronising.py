"""Adds the happens-before edges of atomics, fences and barriers, by the memory model of PTX.

A release synchronises with acquires in its own block, and with those in other blocks if both have
device scope. So an atomic location has one row of the hash table for all blocks, and one for each
block that has released there. A row's `value` is the node that an acquire obtains from the current
release sequence.
"""

from typing import Any

from fencepost.checker.kernels.happens_before import NO_ACTOR, actor_of_block, join, new_node
from fencepost.checker.kernels.history import History, find, find_or_add
from fencepost.core.targets.geometry import WARP_SIZE

_DEVICE = -2
"""The tag of a location's row for all blocks. A block's own row has the block as its tag.

Its `version` numbers the release sequences, and a block's row is valid only if it has the same
version. Its `owner` is 1 + the thread whose stores continue the sequence, or 0.
"""


def on_atomic_read(h: History, site: Any, thread: int, address: int) -> None:
    """Acquires the location's release sequence, or saves it for a later fence if relaxed."""
    if not (at := find(h, address, _DEVICE)):
        return
    own, row = h.threads[thread], h.rows[at]
    block_row = h.rows[find(h, address, thread // int(h.totals[0].block_size))]
    block_release = int(block_row.value) if block_row.version == row.version else 0
    device_release = int(row.value) if site.has_device_scope else 0
    if site.acquires:
        own["node"] = join(h, join(h, int(own.node), device_release), block_release)
    else:
        own["block_seen"] = join(h, int(own.block_seen), block_release)
        own["device_seen"] = join(h, int(own.device_seen), device_release)


def end_release_sequence(h: History, address: int) -> None:
    """Ends the release sequence at `address`, so that later reads acquire nothing from it."""
    if at := find(h, address, _DEVICE):
        h.rows[at]["value"], h.rows[at]["version"] = 0, h.rows[at].version + 1


def on_atomic_write(
    h: History, site: Any, thread: int, address: int, *, is_update: bool, is_shared: bool
) -> None:
    """Adds the write's release, or the thread's latest release fence, to the release sequence.

    A sequence continues through read-modify-writes, and through stores by the thread that began it
    as long as no other thread has written. Any other store begins a new sequence.
    """
    own = h.threads[thread]
    block_release = new_node(h, thread, int(own.node), 0) if site.releases else int(own.block_fence)
    device_release = (
        0
        if is_shared or not site.has_device_scope
        else block_release
        if site.releases
        else int(own.device_fence)
    )
    if not (at := find_or_add(h, address, _DEVICE) if block_release else find(h, address, _DEVICE)):
        return
    row = h.rows[at]
    if row.owner != thread + 1 and not is_update:
        end_release_sequence(h, address)
    row["owner"] = 0 if is_update and row.version and row.owner != thread + 1 else thread + 1
    row["value"], row["version"] = join(h, int(row.value), device_release), max(row.version, 1)
    if block_release:
        block_row = h.rows[find_or_add(h, address, thread // int(h.totals[0].block_size))]
        earlier = int(block_row.value) if block_row.version == row.version else 0
        block_row["value"], block_row["version"] = join(h, earlier, block_release), row.version


def fence(h: History, site: Any, thread: int) -> None:
    """Acquires what earlier relaxed reads observed, and prepares a release for later writes."""
    own = h.threads[thread]
    if site.acquires:
        seen = join(h, int(own.block_seen), int(own.device_seen) if site.has_device_scope else 0)
        own["node"] = join(h, int(own.node), seen)
    if site.releases:
        own["block_fence"] = new_node(h, thread, int(own.node), 0)
        if site.has_device_scope:
            own["device_fence"] = own.block_fence


def open_barrier(h: History, block: int) -> None:
    """Orders a block's earlier accesses before its later ones, those of returned threads too."""
    size, earlier, acquired = int(h.totals[0].block_size), int(h.barriers[block]), 0
    members = h.threads[block * size : (block + 1) * size]
    for member in members:
        if member.node != earlier:
            acquired = join(h, acquired, int(member.node))
    h.barriers[block] = node = new_node(h, actor_of_block(h, block), earlier, acquired)
    for member in members:
        member["node"] = node


def open_grid_barrier(h: History) -> None:
    """Records the time of a grid barrier. It orders all earlier accesses, so needs no edges."""
    h.totals[0]["grid_barrier"] = new_node(h, NO_ACTOR, 0, 0)


def sync_warp(h: History, thread: int, mask: int) -> None:
    """Orders the lanes in `mask` with each other.

    Every lane logs the warp barrier when it is resumed. The first of those events handles them all.
    """
    if not h.threads[thread].has_synced:
        size, node = int(h.totals[0].block_size), 0
        first = thread - thread % size % WARP_SIZE
        lanes = range(first, min(first + WARP_SIZE, (thread // size + 1) * size))
        for other in lanes:
            if mask >> other - first & 1:
                node = new_node(h, other, int(h.threads[other].node), node)
        for other in lanes:
            if mask >> other - first & 1:
                h.threads[other]["node"], h.threads[other]["has_synced"] = node, 1
    h.threads[thread]["has_synced"] = 0


def await_copies(h: History, thread: int, pending: int) -> None:
    """Records the completion time of the thread's groups of copies, except the last `pending`."""
    own = h.threads[thread]
    while own.awaited < own.groups - pending:
        h.rows[find_or_add(h, ~int(own.awaited), thread)]["value"] = h.totals[0].nodes
        own["awaited"] += 1


def clock_of_copy(h: History, thread: int, group: int) -> int:
    """Returns the time at which the thread waited for a group of copies, or 0 if it has not."""
    return int(h.rows[find(h, ~group, thread)].value)
