"""Serves the callbacks of traced code on a worker thread, and passes its log to the analysis."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from fencepost.checker.analysis import Analysis
from fencepost.checker.blocks import Hang
from fencepost.checker.schedule import Schedule
from fencepost.core.abi import tracing
from fencepost.core.abi.tracing import Kind, Traced
from fencepost.runtime.cpu.loader import CpuLaunch

_KEPT_EVENTS = 1 << 22
"""The longest log that is kept for trying out fixes. A later race gets only general advice."""

_readers: dict[int, "LogReader"] = {}
"""The readers of the launches that are running, by the address of their log."""


def _flush(log: int) -> None:
    _readers[log].flush()


def _run_others(log: int, board: int, rank: int) -> None:
    _readers[log].run_others(board, rank)


_CALLBACKS = {
    tracing.FLUSH: ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_flush),
    tracing.RUN_OTHERS: ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 2, ctypes.c_int64)(_run_others),
}
IMPORTS = {name: ctypes.cast(each, ctypes.c_void_p).value or 0 for name, each in _CALLBACKS.items()}
"""The address of each host function that traced code calls, by its symbol."""


class LogReader:
    """Drains one launch's log into its analysis. It is the launch's `ScheduleObserver`.

    It stops the launch at the first race. An exception is stored in `failure`, for the launching
    thread to raise.
    """

    def __init__(
        self,
        log: Any,
        sites: Sequence[Traced | None],
        is_relevant: Sequence[bool],
        analysis: Analysis,
        running: CpuLaunch,
    ) -> None:
        """`is_relevant` says for each site whether its events need to be analysed."""
        self._log, self.analysis, self._running = log, analysis, running
        self._events = log[tracing.EVENTS :].reshape(-1, tracing.EVENT_WORDS)
        kinds = [site and site.kind for site in sites]
        self._is_relevant = np.array(is_relevant)
        self._is_atomic = np.array([kind in (Kind.LOAD, *tracing.ATOMIC_WRITES) for kind in kinds])
        self._polled: Any = np.zeros(0, np.int64)
        self._polled_before: Any = self._polled
        self._schedule: Schedule | None = None
        self.kept_events: list[Any] | None = []
        """The batches of events so far, or None once there are too many to keep."""
        self.hang: Hang | None = None
        self.failure: BaseException | None = None
        self.has_failed = running.has_stopped

    def run_schedule(self, schedule: Schedule) -> None:
        """Runs the launch until it ends, hangs or fails, and analyses the rest of its log."""
        _readers[self._log.ctypes.data], self._schedule = self, schedule
        try:
            self.hang = schedule.run(self)
            self.flush()
        except BaseException as error:
            self.failure = error
        finally:
            del _readers[self._log.ctypes.data]

    def log_barrier(self, thread: int, site: int) -> None:
        """Appends an event for the barrier at `site`, which opens for the block of `thread`."""
        count = self._log[tracing.LOGGED]
        self._events[count, 0], self._log[tracing.LOGGED] = thread << 32 | site, count + 1
        if count + 1 == tracing.LOG_EVENTS:
            self.flush()

    def polls_the_same_atomics(self) -> bool:
        """Returns whether a new sample of the atomics' addresses has only those of the last one."""
        self.flush()
        polled, before = self._polled, self._polled_before
        self._polled, self._polled_before = polled[:0], polled
        return bool(np.isin(polled, before).all())

    def run_others(self, board: int, rank: int) -> None:
        """Serves `tracing.RUN_OTHERS`, for a thread that cannot be suspended."""
        try:
            if self._schedule and not self.has_failed():
                self._schedule.run_others(board, rank)
        except BaseException as error:  # an exception cannot unwind through native code
            self.failure = error
            self._running.stop()

    def flush(self) -> None:
        """Empties the log and analyses its events. Traced code calls this when the log is full."""
        events, self._log[tracing.LOGGED] = self._events[: self._log[tracing.LOGGED]], 0
        if self.failure or self.analysis.race:
            return
        try:
            sites = events[:, 0] & 0xFFFFFFFF
            if not len(self._polled):  # one batch is enough as a sample
                self._polled = events[self._is_atomic[sites], 1]
            events = events.compress(self._is_relevant[sites], axis=0)
            if self.kept_events is not None:
                self.kept_events = (
                    [*self.kept_events, events] if self.analysis.events < _KEPT_EVENTS else None
                )
            self.analysis.take(events)
        except BaseException as error:  # an exception cannot unwind through native code
            self.failure = error
        if self.failure or self.analysis.race:
            self._running.stop()
