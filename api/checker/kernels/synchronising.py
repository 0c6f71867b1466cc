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
version. Its `owner` is 1 + the thread whose stores continue the sequence, or 0. Its `releases`
joins the sequence's releases of every scope.
"""
_IN_BLOCK, _IN_DEVICE = 1, 2
"""The bits of a thread's `unordered`."""


def on_atomic_read(h: History, site: Any, thread: int, address: int) -> None:
    """Handles a read of the location's newest write."""
    if not (at := find(h, address, _DEVICE)):
        return
    row = h.rows[at]
    block_row = h.rows[find(h, address, thread // int(h.totals[0].block_size))]
    block_release = int(block_row.value) if block_row.version == row.version else 0
    acquire(h, site, thread, block_release, int(row.value))


def releases_at(h: History, address: int) -> tuple[int, int]:
    """Returns the current sequence's releases of device scope, and those of every scope."""
    row = h.rows[find(h, address, _DEVICE)]
    return int(row.value), int(row.releases)


def acquire(h: History, site: Any, thread: int, block_release: int, device_release: int) -> None:
    """Acquires the releases that a read has found, or saves them for a later fence if relaxed."""
    own, device_release = h.threads[thread], device_release if site.has_device_scope else 0
    if site.acquires:
        own["node"] = join(h, join(h, int(own.node), device_release), block_release)
    else:
        own["block_seen"] = join(h, int(own.block_seen), block_release)
        own["device_seen"] = join(h, int(own.device_seen), device_release)


def end_release_sequence(h: History, address: int) -> None:
    """Ends the release sequence at `address`, so that later reads acquire nothing from it."""
    if at := find(h, address, _DEVICE):
        h.rows[at]["value"], h.rows[at]["version"] = 0, h.rows[at].version + 1
        h.rows[at]["releases"] = 0


def release(h: History, site: Any, thread: int, *, is_shared: bool) -> tuple[int, int]:
    """Returns the nodes that a write releases to its block and to the device, or zeros.

    A relaxed write releases what its thread's latest release fence did.
    """
    own = h.threads[thread]
    to_block = new_node(h, thread, int(own.node), 0) if site.releases else int(own.block_fence)
    if is_shared or not site.has_device_scope:
        return to_block, 0
    return to_block, to_block if site.releases else int(own.device_fence)


def on_atomic_write(
    h: History, thread: int, address: int, released: tuple[int, int], *, is_update: bool
) -> None:
    """Adds what the location's newest write has released to the release sequence.

    A sequence continues through read-modify-writes, and through stores by the thread that began it
    as long as no other thread has written. Any other store begins a new sequence.
    """
    block_release, device_release = released
    if not (at := find_or_add(h, address, _DEVICE) if block_release else find(h, address, _DEVICE)):
        return
    row = h.rows[at]
    if row.owner != thread + 1 and not is_update:
        end_release_sequence(h, address)
    row["owner"] = 0 if is_update and row.version and row.owner != thread + 1 else thread + 1
    row["value"], row["version"] = join(h, int(row.value), device_release), max(row.version, 1)
    if block_release:
        if h.totals[0].is_weak:
            row["releases"] = join(h, int(row.releases), block_release)
        block_row = h.rows[find_or_add(h, address, thread // int(h.totals[0].block_size))]
        earlier = int(block_row.value) if block_row.version == row.version else 0
        block_row["value"], block_row["version"] = join(h, earlier, block_release), row.version


def fence(h: History, site: Any, thread: int) -> None:
    """Acquires what earlier relaxed reads observed, and prepares a release for later writes."""
    own = h.threads[thread]
    if site.acquires:
        seen = join(h, int(own.block_seen), int(own.device_seen) if site.has_device_scope else 0)
        own["node"] = join(h, int(own.node), seen)
    if site.orders_before:
        order_sequentially(h, site, thread)
    if site.releases:
        own["block_fence"] = new_node(h, thread, int(own.node), 0)
        if site.has_device_scope:
            own["device_fence"] = own.block_fence


def note_write_seen(h: History, thread: int) -> None:
    """Notes that the thread has made or seen a write, which its next seq_cst fence has to order."""
    h.threads[thread]["unordered"] = _IN_BLOCK | _IN_DEVICE


def needs_ordering(h: History, site: Any, thread: int) -> bool:
    """Returns whether a seq_cst fence here orders anything that the thread's last one did not."""
    own = h.threads[thread]
    if own.node != own.ordered_node:
        note_write_seen(h, thread)
    return bool(own.unordered & (_IN_DEVICE if site.has_device_scope else _IN_BLOCK))


def order_sequentially(h: History, site: Any, thread: int) -> None:
    """Puts a seq_cst fence after all so far whose scope and its own include each other's threads.

    A fence that orders nothing new counts as next to the thread's last, where it has no effect.
    """
    if not (h.totals[0].is_weak and needs_ordering(h, site, thread)):
        return
    own, totals = h.threads[thread], h.totals[0]
    block = thread // int(totals.block_size)
    in_device = int(totals.device_order) if site.has_device_scope else 0
    earlier = join(h, int(h.block_orders[block]), in_device)
    node = new_node(h, thread, int(own.node), 0)
    h.nodes[node]["fences"] = earlier
    own["node"] = own["ordered_node"] = h.block_orders[block] = node
    own["unordered"] = 0 if site.has_device_scope else own.unordered & _IN_DEVICE
    if site.has_device_scope:
        totals["device_order"] = node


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
