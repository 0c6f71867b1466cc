"""What happens before what, as a graph that grows by a node or so for each synchronisation.

A thread *knows* one node, and with it all that the node reaches. A node may hold a *fact*: all that
one thread, or one block, did before the node was made. Nodes are numbered as they are made, so
their count is the clock. Vector clocks would take time in the number of threads at every atomic.
Here only two accesses that conflict cost a search, which goes on from the last one where it can.
"""

import numpy as np

from fencepost.checker.kernels.history import History
from fencepost.language.memory import local

NO_FACT = -1
_GLANCE, _LOOK = 6, 64
"""The steps of a search that is only worth making if it is short."""


def new_node(h: History, fact: int, first: int, second: int) -> int:
    at = int(h.totals[0].nodes)
    h.totals[0]["nodes"] = at + 1
    h.nodes[at] = fact, first, second, 0
    return at


def fact_of_block(h: History, block: int) -> int:
    return len(h.threads) + block


def _soon_reaches(h: History, start: int, goal: int, steps: int) -> bool:
    pending, size = local(_LOOK + 2, np.int32), 1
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
    """A node that knows what both do."""
    newer, older = max(a, b), min(a, b)
    if older in (0, newer) or _soon_reaches(h, newer, older, _GLANCE):
        return newer
    return new_node(h, NO_FACT, a, b)


def _discover(h: History, at: int) -> None:
    """Notes the node's fact, and puts it in the frontier: a heap that has the newest on top."""
    totals, node = h.totals[0], h.nodes[at]
    if not at or node.search == totals.search:
        return
    node["search"] = totals.search
    if node.fact != NO_FACT:
        fact = h.facts[node.fact]
        fact["node"] = max(at, fact.node) if fact.search == totals.search else at
        fact["search"] = totals.search
    place = int(totals.frontier)
    totals["frontier"] = place + 1
    while place and h.frontier[above := (place - 1) // 2] < at:
        h.frontier[place], place = h.frontier[above], above
    h.frontier[place] = at


def _take_newest(h: History) -> int:
    size, newest, place = int(h.totals[0].frontier) - 1, int(h.frontier[0]), 0
    h.totals[0]["frontier"], last = size, h.frontier[size]
    while (below := 2 * place + 1) < size:
        below += int(below + 1 < size and bool(h.frontier[below + 1] > h.frontier[below]))
        if h.frontier[below] <= last:
            break
        h.frontier[place], place = h.frontier[below], below
    h.frontier[place] = last
    return newest


def _has_found(h: History, fact: int, clock: int) -> bool:
    return bool(h.facts[fact].search == h.totals[0].search and h.facts[fact].node >= clock)


def knows_of(h: History, root: int, thread: int, clock: int) -> bool:
    """Whether a node comes after what `thread` did at `clock`."""
    totals = h.totals[0]
    if root < clock:
        return False
    if root != totals.root:
        if not (0 < totals.root < root and _soon_reaches(h, root, int(totals.root), _LOOK)):
            totals["search"], totals["frontier"] = totals.search + 1, 0
        totals["root"] = root
        _discover(h, root)
    block = fact_of_block(h, thread // int(totals.block_size))
    while not (_has_found(h, thread, clock) or _has_found(h, block, clock)):
        if not totals.frontier or h.frontier[0] < clock:
            return False
        totals["steps"] += 1
        node = h.nodes[_take_newest(h)]
        _discover(h, int(node.first))
        _discover(h, int(node.second))
    return True
