"""The host side of the race analysis: it owns the memory of `kernels/`, and feeds them events."""

import ctypes
import functools
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from fencepost.checker.kernels import history
from fencepost.checker.kernels.events import HEADROOM, analyse
from fencepost.checker.kernels.history import KINDS, History
from fencepost.compiler.pipeline import Pipeline
from fencepost.core import limits
from fencepost.core.abi import cpu_launch, tracing
from fencepost.core.abi.tracing import Kind, Traced
from fencepost.core.errors import LaunchError
from fencepost.core.targets.memory_model import Ordering, Scope
from fencepost.core.types.value_types import Space
from fencepost.runtime.cpu.loader import CpuKernel, CpuLaunch
from fencepost.runtime.launch.kernel import dispatcher_of, internal_kernel

_POOLS = ("nodes", "rows", "cells", "entries")
"""The arrays of `History` that the analysis allocates from. `totals` counts the use of each."""
_BASE_STEPS, _STEPS_PER_EVENT = 1 << 28, 256
"""The analysis may take a fixed number of search steps, and some more for each event."""
_LOCATIONS, _PATIENCE = 1024, 32
"""How many atomic locations keep their older writes, and how often one write may be missed."""
_ONE_THREAD = (1, 1, 1, 1, 1, 1)


class LogEvent(NamedTuple):
    """One access from the log. `offset` is in bytes, from the start of a shared or local array."""

    thread: int
    site: int
    address: int = 0
    offset: int = 0

    @classmethod
    def decode(cls, words: np.ndarray[Any, Any]) -> "LogEvent":
        who, address, offset = words.tolist()
        return cls(who >> 32, who & 0xFFFFFFFF, address, offset & 0xFFFFFFFF)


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
    is_stepped: bool = False


class Placement(Enum):
    """Where a seq_cst access has its seq_cst fence.

    NVIDIA's GPUs put it before the access and x86 after it. C++ allows both, so both are tried.
    """

    BEFORE = auto()
    AFTER = auto()
    BY_HOST = auto()
    """The host of stepped code puts each fence in itself."""


def too_large(what: str) -> LaunchError:
    """Returns the error for a launch that exceeds one of the checker's limits."""
    return LaunchError(
        f"this launch is too large to check: {what}\n"
        "help: check it on less data or fewer blocks; most races show with two or three"
    )


_analyser = internal_kernel(analyse, Pipeline.parse("validate,lower-to-llvm"))
"""It has none of our optimising passes, which would double the time of a machine's first check."""


def _site_record(event: Traced | None, placement: Placement) -> tuple[int, ...]:
    """Returns the fields of a site's `history.SITE` record. The events of None are ignored."""
    kind, order, scope, size, space = (event or Traced(Kind.WAIT))[:5]
    has_device_scope = scope in (Scope.DEVICE, Scope.SYSTEM)  # a cluster is one block
    fences = (
        kind is Kind.FENCE or placement is Placement.BEFORE,
        kind in tracing.ATOMICS and placement is Placement.AFTER,
    )
    ordering = order.acquires, order.releases, has_device_scope, space is Space.LOCAL
    return KINDS[kind], size, *ordering, *(x and order is Ordering.SEQ_CST for x in fences)


class SiteTable:
    """The sites of a kernel, as the analysis takes them."""

    def __init__(
        self, sites: Sequence[Traced | None], placement: Placement = Placement.BEFORE
    ) -> None:
        self.records = np.array([_site_record(each, placement) for each in sites], history.SITE)
        sizes = {each.size for each in sites if each and each.kind in tracing.BEFORE_ATOMICS}
        self.is_weak, self.has_mixed_sizes = bool(sizes), len(sizes) > 1


@functools.cache
def engine() -> CpuKernel:
    """Returns the loaded analysis."""
    return _bind(_new_history(Setting(1, 1, range(0)), SiteTable([None]), new_log()))[0]


def _bind(h: History) -> tuple[Any, Sequence[Any]]:
    """Returns the loaded analysis, and the slots of its arguments."""
    loaded, bound = dispatcher_of(_analyser).bind((h,), {}, _ONE_THREAD)
    return loaded, bound[1]


def new_log(events: int = tracing.LOG_EVENTS) -> np.ndarray[Any, Any]:
    return np.zeros(tracing.EVENTS + tracing.EVENT_WORDS * events, np.int64)


def _new_history(setting: Setting, sites: SiteTable, log: np.ndarray[Any, Any]) -> History:
    blocks, size = setting.threads // setting.block_size, 2 * HEADROOM
    locations = limits.EXHAUSTIVE_LOCATIONS if setting.is_stepped else _LOCATIONS
    locations = locations if sites.is_weak else 1
    h = History(
        totals=np.zeros(1, history.TOTALS),
        sites=sites.records,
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
        block_orders=np.zeros(blocks, np.int32),
        locations=np.zeros(locations, history.LOCATION),
        writes=np.zeros(locations * history.KEPT_WRITES, history.WRITE),
        requests=np.zeros(setting.threads if setting.is_stepped else 1, history.REQUEST),
        log=log,
    )
    totals, h.requests["site"] = h.totals[0], -1
    totals["block_size"], totals["is_stepped"] = setting.block_size, setting.is_stepped
    totals["shared_start"], totals["shared_end"] = setting.shared.start, setting.shared.stop
    totals["is_weak"], totals["has_mixed_sizes"] = sites.is_weak, sites.has_mixed_sizes
    totals["patience"] = 1 << 30 if setting.is_stepped else _PATIENCE
    for name in ("nodes", "rows", "entries", "hashed_rows"):
        totals[name] = 1
    totals["cells"] = history.LISTS
    totals["first_uninitialised"] = totals["forced"] = -1
    return h


class Analysis:
    """Finds the first data race and the first uninitialised read in the events of one log.

    The threads that write the log also run the analysis themselves, whenever they make a request.
    """

    def __init__(self, setting: Setting, sites: SiteTable, log: np.ndarray[Any, Any]) -> None:
        self.race: Race | None = None
        self.uninitialised_read: LogEvent | None = None
        """The first read of shared or local memory that had not been written."""
        self._earlier_events, self._log = 0, log.data
        self._events = log[tracing.EVENTS :].reshape(-1, tracing.EVENT_WORDS)
        self._use(h := _new_history(setting, sites, log))
        self.totals, self.requests = h.totals[0], h.requests

    @classmethod
    def replay(cls, setting: Setting, sites: SiteTable, events: np.ndarray[Any, Any]) -> "Analysis":
        """Analyses recorded events, with other sites than they were recorded with."""
        log = new_log(len(events))
        log[tracing.EVENTS :], log[tracing.LOGGED] = events.ravel(), len(events)
        analysis = cls(setting._replace(is_stepped=False), sites, log)
        analysis.catch_up()
        return analysis

    def _use(self, h: History) -> None:
        """Prepares the launch of the analysis, and tells the threads where that is."""
        self._history = h
        launch = self._launch = CpuLaunch(engine(), (_ONE_THREAD, None, 0), _bind(h)[1])
        launch.launch[cpu_launch.CHUNK] = 1
        parameters = ctypes.cast(ctypes.c_char_p(launch.parameters), ctypes.c_void_p)
        self._log[tracing.ANALYSIS_PARAMETERS] = parameters.value or 0
        self._log[tracing.ANALYSIS_LAUNCH] = ctypes.addressof(launch.launch)

    @property
    def events(self) -> int:
        """The number of events analysed. If there is a race, the next event is its later access."""
        return self._earlier_events + int(self.totals["event"])

    def index_of(self, thread: int) -> int:
        """Returns the flat index, in C order, that a thread runs in a launch over a shape."""
        return int(self._history.threads[thread]["index"])

    def ask(self, question: int, thread: int, site: int = 0) -> None:
        """Makes a request of `choosing` for a thread of stepped code."""
        self._log[tracing.IS_ASKING], self._log[tracing.WHO] = question, thread << 32 | site
        self._run_engine()
        if self._log[tracing.IS_ASKING]:
            self.catch_up()

    def _run_engine(self) -> None:
        launch = self._launch
        launch.launch[cpu_launch.NEXT_BLOCK] = 0
        engine().worker(launch.parameters, launch.launch, None)

    def catch_up(self) -> None:
        """Analyses the rest of the log and answers any request. It stops for good at a race."""
        totals, log = self.totals, self._log
        while not totals["racing"] and (
            totals["event"] < log[tracing.LOGGED] or log[tracing.IS_ASKING]
        ):
            self._grow_pools()
            self._require_within_limits()
            self._run_engine()
            self._launch.report()
        if totals["first_uninitialised"] >= 0 and not self.uninitialised_read:
            self.uninitialised_read = LogEvent.decode(self._events[totals["first_uninitialised"]])
        if totals["racing"] and not self.race:
            entry = self._history.entries[totals["racing"]]
            earlier = LogEvent(int(entry["thread"]), int(entry["site"]))
            self.race = Race(earlier, LogEvent.decode(self._events[totals["event"]]))

    def empty_log(self) -> None:
        """Makes room in the log, once `catch_up` has been called."""
        self._earlier_events, self.totals["event"], self._log[tracing.LOGGED] = self.events, 0, 0
        self._require_within_limits()

    def _require_within_limits(self) -> None:
        if self.events > limits.CHECKED_EVENTS:
            raise too_large(f"it makes more than {limits.CHECKED_EVENTS:,} accesses")
        if self.totals["steps"] > _BASE_STEPS + _STEPS_PER_EVENT * self.events:
            raise too_large("its threads are ordered through chains that are too long to follow")

    def _grow_pools(self) -> None:
        """Doubles each pool with less than `HEADROOM` free, and the arrays sized to match it."""
        h, totals = self._history, self.totals
        short = [name for name in _POOLS if len(getattr(h, name)) - totals[name] < HEADROOM]
        if not short:
            return
        short += ["frontier"] * ("nodes" in short)
        arrays = (*h._replace(log=h.totals), *(getattr(h, name) for name in short))
        if sum(array.nbytes for array in arrays) > limits.CHECKED_BYTES:
            raise too_large(f"its history takes more than {limits.CHECKED_BYTES >> 30} GiB")
        for name in short:
            old = getattr(h, name)
            new = np.zeros(2 * len(old), old.dtype)
            new.view(np.uint8)[: old.nbytes] = old.view(np.uint8)
            h = h._replace(**{name: new})
        if "rows" in short:
            h, totals["hashed_rows"] = h._replace(buckets=np.zeros(2 * len(h.buckets), np.int32)), 1
        self._use(h)
