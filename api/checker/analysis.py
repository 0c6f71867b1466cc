"""The host side of the race analysis: it owns the memory of `kernels/`, and feeds them events."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fencepost.checker.kernels import history
from fencepost.checker.kernels.events import HEADROOM, KINDS, analyse
from fencepost.checker.kernels.history import History
from fencepost.core import limits
from fencepost.core.abi.tracing import Traced
from fencepost.core.errors import LaunchError
from fencepost.core.targets.memory_model import Scope
from fencepost.core.types.value_types import Space
from fencepost.runtime.launch.kernel import internal_kernel

_POOLS = ("nodes", "rows", "cells", "entries")
"""The arrays of `History` that the analysis allocates from. `totals` counts the use of each."""
_BASE_STEPS, _STEPS_PER_EVENT = 1 << 28, 256
"""The analysis may take a fixed number of search steps, and some more for each event."""


class LogEvent(NamedTuple):
    """One access from the log. `offset` is in bytes, from the start of a shared or local array."""

    thread: int
    site: int
    address: int = 0
    offset: int = 0


class Race(NamedTuple):
    """Two conflicting accesses, neither of which happens before the other.

    Only the thread and the site of `earlier` are known, since shadow memory keeps no more.
    """

    earlier: LogEvent
    later: LogEvent


class Setting(NamedTuple):
    """The facts about a launch that the analysis needs besides its events."""

    threads: int
    block_size: int
    shared: range
    """The range of addresses that holds the shared memory of all running blocks."""


def too_large(what: str) -> LaunchError:
    """Returns the error for a launch that exceeds one of the checker's limits."""
    return LaunchError(
        f"this launch is too large to check: {what}\n"
        "help: check it on less data or fewer blocks; most races show with two or three"
    )


_analyser = internal_kernel(analyse)


def _site_record(event: Traced | None) -> tuple[int, ...]:
    """Returns the fields of a site's `history.SITE` record, or zeros if it logs no events."""
    if event is None:
        return (0,) * len(history.SITE.names or ())
    has_device_scope = event.scope in (Scope.DEVICE, Scope.SYSTEM)  # a cluster is one block
    ordering = event.order.acquires, event.order.releases, has_device_scope
    return KINDS[event.kind], event.size, *ordering, event.space is Space.LOCAL


class Analysis:
    """Finds the first data race and the first uninitialised read in the events of one launch."""

    def __init__(self, setting: Setting, sites: Sequence[Traced | None]) -> None:
        self.race: Race | None = None
        self.uninitialised_read: LogEvent | None = None
        """The first read of shared or local memory that had not been written."""
        self.events = 0
        """The number of events analysed. If there is a race, the next event is its later access."""
        blocks, size = setting.threads // setting.block_size, 2 * HEADROOM
        self._history = History(
            totals=np.zeros(1, history.TOTALS),
            sites=np.array([*map(_site_record, sites)], history.SITE),
            threads=np.zeros(setting.threads, history.THREAD),
            barriers=np.zeros(blocks, np.int32),
            actors=np.zeros(setting.threads + blocks, history.ACTOR),
            nodes=np.zeros(size, history.NODE),
            frontier=np.zeros(size, np.int32),
            rows=np.zeros(size, history.ROW),
            buckets=np.zeros(1 << size.bit_length(), np.int32),
            cells=np.zeros(size, np.int32),
            entries=np.zeros(size, history.ENTRY),
            recent=np.zeros(1 << 16, np.int32),
            verdicts=np.zeros(1 << 12, history.VERDICT),
        )
        totals = self._totals = self._history.totals[0]
        totals["block_size"] = setting.block_size
        totals["shared_start"], totals["shared_end"] = setting.shared.start, setting.shared.stop
        for name in ("nodes", "rows", "entries", "hashed_rows"):
            totals[name] = 1
        totals["cells"] = history.LISTS

    def index_of(self, thread: int) -> int:
        """Returns the flat index, in C order, that a thread runs in a launch over a shape."""
        return int(self._history.threads[thread]["index"])

    def take(self, events: np.ndarray[Any, Any]) -> None:
        """Analyses the next batch of events. It stops at a race, and ignores all later batches."""
        totals = self._totals
        totals["event"], totals["first_uninitialised"] = 0, -1
        while totals["event"] < len(events) and not self.race:
            self._grow_pools()
            if totals["steps"] > _BASE_STEPS + _STEPS_PER_EVENT * self.events:
                raise too_large(
                    "its threads are ordered through chains that are too long to follow"
                )
            _analyser[1, 1](self._history, events)
            if totals["first_uninitialised"] >= 0 and not self.uninitialised_read:
                self.uninitialised_read = _decode_event(events[totals["first_uninitialised"]])
            if totals["racing"]:
                entry = self._history.entries[totals["racing"]]
                earlier = LogEvent(int(entry["thread"]), int(entry["site"]))
                self.race = Race(earlier, _decode_event(events[totals["event"]]))
        self.events += int(totals["event"])
        if self.events > limits.CHECKED_EVENTS:
            raise too_large(f"it makes more than {limits.CHECKED_EVENTS:,} accesses")

    def _grow_pools(self) -> None:
        """Doubles each pool with less than `HEADROOM` free, and the arrays sized to match it."""
        h, totals = self._history, self._totals
        short = [name for name in _POOLS if len(getattr(h, name)) - totals[name] < HEADROOM]
        short += ["frontier"] * ("nodes" in short)
        if (
            sum(array.nbytes for array in (*h, *(getattr(h, n) for n in short)))
            > limits.CHECKED_BYTES
        ):
            raise too_large(f"its history takes more than {limits.CHECKED_BYTES >> 30} GiB")
        for name in short:
            old = getattr(h, name)
            new = np.zeros(2 * len(old), old.dtype)
            new.view(np.uint8)[: old.nbytes] = old.view(np.uint8)
            h = h._replace(**{name: new})
        if "rows" in short:
            h, totals["hashed_rows"] = h._replace(buckets=np.zeros(2 * len(h.buckets), np.int32)), 1
        self._history = h


def _decode_event(words: np.ndarray[Any, Any]) -> LogEvent:
    who, address, offset = words.tolist()
    return LogEvent(who >> 32, who & 0xFFFFFFFF, address, offset)
