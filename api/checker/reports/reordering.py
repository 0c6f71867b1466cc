"""Finds an access that no interleaving of the threads could have made.

Most loads that miss a write are harmless, since they might as well have run earlier. An execution
needs weak memory only if the order of its accesses has a cycle. The edges are each thread's own
order, barriers, and *communication* at one location: from a write to its readers and to the next
write, and from a reader to the write after the one that it read.
"""

import heapq
from collections.abc import Collection, Hashable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fencepost.checker.analysis import LogEvent, Setting
from fencepost.core.abi import tracing
from fencepost.core.abi.tracing import Kind, Traced
from fencepost.core.targets.geometry import WARP_SIZE

_ORDERING = (*tracing.ATOMICS, Kind.FENCE, Kind.BARRIER, Kind.GRID_BARRIER, Kind.WARP_SYNC)
_LATEST_EVENTS, _MOST_SEARCHES = 1 << 17, 32
"""How many of the last atomics and barriers are considered, and how many cycles are compared."""
_EARLIER = -1
"""Stands for a location's writes before the first that is considered."""


class Reordering(NamedTuple):
    """An access that came before a write which had already run, and closed a cycle by that."""

    positions: list[int]
    """The positions in the log of the cycle's accesses that missed a write. This one is last."""
    access: LogEvent
    missed: LogEvent
    seen: LogEvent | None
    """The older write that it came after, if that was an atomic of this launch."""
    communicating: frozenset[int]
    """The sites of the accesses by which the cycle passes from one thread to another."""
    leading: frozenset[int]
    following: frozenset[int]
    """The sites of its events that come before another of the same thread, and after another."""


class _Graph:
    """The order of some events, which are numbered by their position among those."""

    def __init__(self, setting: Setting, sites: Sequence[Traced | None], events: Any) -> None:
        self._setting = setting
        self.following: list[list[int]] = [[] for _ in events]
        self.communication: list[list[int]] = [[] for _ in events]
        self.misses: dict[int, tuple[int, int]] = {}
        """For each access that missed writes, the one that it came after and the next."""
        self._last: dict[int, int] = {}
        self._writes: dict[Hashable, list[int]] = {}
        self._readers: dict[tuple[Hashable, int], list[int]] = {}
        for at, (who, address, third) in enumerate(events.tolist()):
            thread, kind = int(who >> 32), (sites[int(who) & 0xFFFFFFFF] or Traced(Kind.FENCE)).kind
            for member in self._members(kind, thread, third):
                if member in self._last:
                    self.following[self._last[member]].append(at)
                self._last[member] = at
            if kind in tracing.ATOMICS:
                owner = thread // setting.block_size if address in setting.shared else None
                self._add_access(at, kind, (address, owner), third >> 32)
        for location, writes in self._writes.items():
            for write in writes[1:]:
                self.communication[write] += self._readers.get((location, write), [])
            for write, later in pairwise(writes):
                for source in (write, *self._readers.get((location, write), [])):
                    if source != _EARLIER:
                        self.communication[source].append(later)

    def _members(self, kind: Kind, thread: int, mask: int) -> Sequence[int]:
        """Returns the threads that take part in an event."""
        size = self._setting.block_size
        if kind is Kind.GRID_BARRIER:
            return range(self._setting.threads)
        if kind is Kind.BARRIER:
            return range(thread, thread + size)
        if kind is Kind.WARP_SYNC:
            first = thread - thread % size % WARP_SIZE
            lanes = range(min(WARP_SIZE, size - first % size))
            return [first + lane for lane in lanes if mask >> lane & 1]
        return [thread]

    def _add_access(self, at: int, kind: Kind, location: Hashable, depth: int) -> None:
        writes = self._writes.setdefault(location, [_EARLIER])
        place = max(len(writes) - depth, 1)
        if place < len(writes):
            self.misses[at] = writes[place - 1], writes[place]
        if kind is Kind.LOAD:
            self._readers.setdefault((location, writes[place - 1]), []).append(at)
        else:
            writes.insert(place, at)

    def near_cycles(self) -> set[int]:
        """Returns the events that are on a cycle or after one."""
        edges = [a + b for a, b in zip(self.following, self.communication, strict=True)]
        waiting = np.bincount([x for each in edges for x in each] or [0], minlength=len(edges))
        counts = waiting.tolist()
        free = [at for at, count in enumerate(counts) if not count]
        while free:
            for later in edges[free.pop()]:
                counts[later] -= 1
                free += [later] * (not counts[later])
        return {at for at, count in enumerate(counts) if count}

    def path(self, start: int, goal: int) -> list[int]:
        """Returns the shortest of the paths with the least communication, if there is a path."""
        sources: dict[int, int] = {}
        pending = [(0, 0, start, start)]
        while pending and goal not in sources:
            hops, steps, at, source = heapq.heappop(pending)
            if at not in sources and at <= goal:
                sources[at] = source
                for more, edges in enumerate((self.following, self.communication)):
                    for later in edges[at]:
                        heapq.heappush(pending, (hops + more, steps + 1, later, at))
        found = [goal] * (goal in sources)
        while found and found[-1] != start:
            found.append(sources[found[-1]])
        return found[::-1]


def find_reordering(
    setting: Setting, sites: Sequence[Traced | None], events: Any, threads: Collection[int]
) -> Reordering | None:
    """Returns the latest access that closes a cycle, preferably through one of `threads`."""
    is_ordering = np.array([bool(site and site.kind in _ORDERING) for site in sites])
    is_atomic = np.array([bool(site and site.kind in tracing.ATOMICS) for site in sites])
    numbers = events[:, 0] & 0xFFFFFFFF
    if not len(misses := np.flatnonzero(is_atomic[numbers] & (events[:, 2] >> 32 > 0))):
        return None
    positions = np.flatnonzero(is_ordering[numbers[: misses[-1] + 1]])[-_LATEST_EVENTS:]
    graph, found = _Graph(setting, sites, events[positions]), list[Reordering]()

    def event(at: int) -> LogEvent:
        return LogEvent.decode(events[positions[at]])

    suspects = sorted(graph.near_cycles() & graph.misses.keys(), reverse=True)
    # The latest that close no cycle may be many, but the search from each of them is short.
    for at in suspects[: _MOST_SEARCHES**2]:
        seen, missed = graph.misses[at]
        if not (path := graph.path(missed, at)):
            continue
        own = [(a, b) for a, b in pairwise(path) if b in graph.following[a]]
        ends = [at, missed, *(x for step in {*pairwise(path)} - {*own} for x in step)]
        groups = ends, [a for a, _ in own], [b for _, b in own]
        sites_on = [frozenset(event(x).site for x in some) for some in groups]
        older = None if seen == _EARLIER else event(seen)
        missing = positions[sorted(graph.misses.keys() & path)].tolist()
        found.append(Reordering(missing, event(at), event(missed), older, *sites_on))
        if not threads or any(event(x).thread in threads for x in path):
            return found[-1]
        if len(found) == _MOST_SEARCHES:
            break
    return found[0] if found else None
