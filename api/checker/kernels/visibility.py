"""Finds the newest write of a location that a thread cannot miss.

That is one which the thread has made or read, or whose making or reading happens before the
thread's next access. Here, each seq_cst fence also happens before the later ones.
"""

from typing import Any

import numpy as np

from fencepost.checker.kernels.coherence import write_at
from fencepost.checker.kernels.happens_before import NO_ACTOR, actor_of_block
from fencepost.checker.kernels.history import History
from fencepost.language.memory import local

_MOST_VISITED = 1024
"""The most nodes that one visit takes. After that, the thread is assumed to see every write."""


def _visit(h: History, root: int, oldest: int) -> bool:
    """Marks the actors that `root` reaches, down to the node `oldest`. Returns if it finished."""
    totals = h.totals[0]
    totals["visit"] += 1
    pending, size = local(2 * _MOST_VISITED + 3, np.int32), int(root >= oldest)
    pending[0] = root
    for _ in range(_MOST_VISITED):
        if not size:
            return True
        size -= 1
        at = int(pending[size])
        node = h.nodes[at]
        if node.actor != NO_ACTOR:
            actor = h.actors[node.actor]
            is_known = actor.visit == totals.visit
            actor["visited_node"] = max(at, actor.visited_node) if is_known else at
            actor["visit"] = totals.visit
        for parent in (node.first, node.second, node.fences):
            if parent >= oldest and h.nodes[parent].visit != totals.visit:
                h.nodes[parent]["visit"], pending[size], size = totals.visit, parent, size + 1
    return False


def _was_visited(h: History, thread: int, clock: int) -> bool:
    """Returns whether the latest visit has passed what `thread` did at `clock`."""
    totals = h.totals[0]
    for at in (thread, actor_of_block(h, thread // int(totals.block_size))):
        if h.actors[at].visit == totals.visit and h.actors[at].visited_node >= clock:
            return True
    return False


def _is_made(h: History, write: Any) -> bool:
    return bool(write.serial != h.totals[0].promise)


def _is_plainly_seen(h: History, write: Any, thread: int) -> bool:
    if _is_made(h, write) and (write.thread == thread or write.clock <= h.totals[0].grid_barrier):
        return True
    if write.is_settled:
        return True
    for at in range(int(write.readers)):  # noqa: SIM110
        if write.reader_threads[at] == thread:
            return True
    return False


def greatest_depth(h: History, thread: int, location: int) -> int:
    """Returns how many of the location's newest writes the thread's next access may miss."""
    depth, oldest = 0, int(h.totals[0].nodes)
    while depth < h.locations[location].count - 1:
        if _is_plainly_seen(h, write := write_at(h, location, depth), thread):
            break
        # A write that was promised has been read before it was made.
        first_use = int(write.reader_clocks[0] if write.readers else write.clock)
        depth, oldest = depth + 1, min(oldest, int(write.clock), first_use)
    if depth and not _visit(h, int(h.threads[thread].node), oldest):
        h.totals[0]["has_forgotten"] = 1
        return 0
    for at in range(depth):
        write = write_at(h, location, at)
        if _is_made(h, write) and _was_visited(h, int(write.thread), int(write.clock)):
            return at
        for reader in range(int(write.readers)):
            if _was_visited(h, int(write.reader_threads[reader]), int(write.reader_clocks[reader])):
                return at
    return depth
