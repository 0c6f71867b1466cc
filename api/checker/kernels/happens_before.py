"""The happens-before relation, as a graph that grows by about one node for each synchronisation.

Each thread is at one node, and everything that this node reaches happens before the thread's next
access. A node may name an *actor*, which is a thread or a block. It then stands for all that the
actor did before the node was made. Nodes are numbered in order of creation, so their count serves
as a global clock.

Vector clocks would cost time proportional to the number of threads at every atomic. Here only a
pair of conflicting accesses costs a search, and that continues the previous search where it can.
"""

import numpy as np

from fencepost.checker.kernels.history import History
from fencepost.language.memory import local

NO_ACTOR = -1
_JOIN_STEPS, _REUSE_STEPS = 6, 64
"""The step limits of two optional searches: to save a node in `join`, and to reuse a search."""


def new_node(h: History, actor: int, first: int, second: int) -> int:
    """Adds a node with up to two predecessors, and returns its number."""
    at = int(h.totals[0].nodes)
    h.totals[0]["nodes"] = at + 1
    h.nodes[at] = actor, first, second, 0, 0, 0
    return at


def actor_of_block(h: History, block: int) -> int:
    """Returns a block's number as an actor. Blocks are numbered after all the threads."""
    return len(h.threads) + block


def _reaches_within(h: History, start: int, goal: int, steps: int) -> bool:
    """Returns whether a depth-first search from `start` finds `goal` within `steps` steps."""
    pending, size = local(_REUSE_STEPS + 2, np.int32), 1
    pending[0] = start
    while size and steps:
        size, steps = size - 1, steps - 1
        node = h.nodes[pending[size]]
        for parent in (node.first, node.second):
            if parent == goal:
                return True
            if parent > goal:
                pending[size], size = parent, size + 1
    return False


def join(h: History, a: int, b: int) -> int:
    """Returns a node that reaches both `a` and `b`. It is one of them if a short search allows."""
    newer, older = max(a, b), min(a, b)
    if older in (0, newer) or _reaches_within(h, newer, older, _JOIN_STEPS):
        return newer
    return new_node(h, NO_ACTOR, a, b)


def _discover(h: History, at: int) -> None:
    """Adds a node to the frontier, unless this search has seen it, and updates its actor."""
    totals, node = h.totals[0], h.nodes[at]
    if not at or node.search == totals.search:
        return
    node["search"] = totals.search
    if node.actor != NO_ACTOR:
        actor = h.actors[node.actor]
        actor["node"] = max(at, actor.node) if actor.search == totals.search else at
        actor["search"] = totals.search
    place = int(totals.frontier)
    totals["frontier"] = place + 1
    while place and h.frontier[above := (place - 1) // 2] < at:
        h.frontier[place], place = h.frontier[above], above
    h.frontier[place] = at


def _pop_newest(h: History) -> int:
    """Removes the newest node from the frontier, and returns it."""
    size, newest, place = int(h.totals[0].frontier) - 1, int(h.frontier[0]), 0
    h.totals[0]["frontier"], last = size, h.frontier[size]
    while (below := 2 * place + 1) < size:
        below += int(below + 1 < size and bool(h.frontier[below + 1] > h.frontier[below]))
        if h.frontier[below] <= last:
            break
        h.frontier[place], place = h.frontier[below], below
    h.frontier[place] = last
    return newest


def _has_found(h: History, actor: int, clock: int) -> bool:
    """Returns whether this search has found a node that covers the actor's accesses at `clock`."""
    return bool(h.actors[actor].search == h.totals[0].search and h.actors[actor].node >= clock)


def happens_after(h: History, root: int, thread: int, clock: int) -> bool:
    """Returns whether the node `root` happens after the access that `thread` made at `clock`.

    It searches backwards from `root`, newest node first, and stops at nodes older than `clock`. The
    previous search is continued if `root` is its root, or is quickly seen to reach its root.
    """
    totals = h.totals[0]
    if root < clock:
        return False
    if root != totals.root:
        if not (
            0 < totals.root < root and _reaches_within(h, root, int(totals.root), _REUSE_STEPS)
        ):
            totals["search"], totals["frontier"] = totals.search + 1, 0
        totals["root"] = root
        _discover(h, root)
    block = actor_of_block(h, thread // int(totals.block_size))
    while not (_has_found(h, thread, clock) or _has_found(h, block, clock)):
        if not totals.frontier or h.frontier[0] < clock:
            return False
        totals["steps"] += 1
        node = h.nodes[_pop_newest(h)]
        _discover(h, int(node.first))
        _discover(h, int(node.second))
    return True
