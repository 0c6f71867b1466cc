"""Serves the callbacks of traced code on a worker thread, and passes its log to the analysis."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from fencepost.checker.analysis import Analysis
from fencepost.checker.blocks import Hang
from fencepost.checker.stepper import Stepper
from fencepost.core.abi import tracing
from fencepost.core.abi.tracing import Traced
from fencepost.runtime.cpu.loader import CpuKernel, CpuLaunch

_KEPT_EVENTS = 1 << 22
"""The longest log that is kept for trying out fixes. A later race gets only general advice."""

_readers: dict[int, "LogReader"] = {}
"""The readers of the launches that are running, by the address of their log."""


def _flush(log: int) -> None:
    _readers[log].serve()


def _run_others(log: int, board: int, rank: int) -> None:
    _readers[log].run_others(board, rank)


_CALLBACKS = {
    tracing.FLUSH: ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_flush),
    tracing.RUN_OTHERS: ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 2, ctypes.c_int64)(_run_others),
}


def imports(engine: CpuKernel) -> dict[str, int]:
    """Returns the address of each function that traced code calls, by its symbol."""
    functions = _CALLBACKS | {tracing.ANALYSE: engine.worker}
    return {name: ctypes.cast(x, ctypes.c_void_p).value or 0 for name, x in functions.items()}


class LogReader:
    """Drains one launch's log into its analysis. It is the launch's `Observer`.

    It stops the launch at the first race. An exception is stored in `failure`, for the launching
    thread to raise.
    """

    def __init__(
        self,
        log: Any,
        sites: Sequence[Traced | None],
        is_atomic: np.ndarray[Any, Any],
        analysis: Analysis,
        running: CpuLaunch,
    ) -> None:
        """A site is None if its events need not be analysed."""
        self._log, self.analysis, self._running = log, analysis, running
        self._events = log[tracing.EVENTS :].reshape(-1, tracing.EVENT_WORDS)
        self._is_relevant = np.array([site is not None for site in sites])
        self._is_atomic = is_atomic
        self._polled: Any = np.zeros(0, np.int64)
        self._polled_before: Any = self._polled
        self._schedule: Stepper | None = None
        self._kept: list[Any] = []
        self._kept_count, self._has_raced, self.has_kept_all = 0, False, True
        self.hang: Hang | None = None
        self.failure: BaseException | None = None
        self.has_failed = running.has_stopped

    def run_schedule(self, schedule: Stepper) -> None:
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

    def serve(self) -> None:
        """Serves `tracing.FLUSH`, for a full log or a request that the analysis has left."""
        self.flush(empties=self._log[tracing.LOGGED] == tracing.LOG_EVENTS)

    def flush(self, *, empties: bool = True) -> None:
        """Analyses the logged events, and by default empties the log."""
        analysis = self.analysis
        if not (self.failure or self._has_raced):
            try:
                analysis.catch_up()
                if empties or analysis.race:
                    self._keep(self._events[: analysis.totals["event"] + bool(analysis.race)])
                    analysis.empty_log()
                    self._has_raced = bool(analysis.race)
            except BaseException as error:  # an exception cannot unwind through native code
                self.failure = error
        if self.failure or analysis.race:
            self._running.stop()
            self._log[tracing.LOGGED] = 0
            analysis.totals["racing"] = 1  # so that the threads' requests analyse no more

    def _keep(self, events: np.ndarray[Any, Any]) -> None:
        sites = events[:, 0] & 0xFFFFFFFF
        if not len(self._polled):  # one batch is enough as a sample
            self._polled = events[self._is_atomic[sites], 1]
        if self._kept_count < _KEPT_EVENTS:
            self._kept.append(events.compress(self._is_relevant[sites], axis=0))
            self._kept_count += len(self._kept[-1])
        else:
            self.has_kept_all = False

    def kept_events(self) -> np.ndarray[Any, Any]:
        """Returns the first events. If it `has_kept_all`, they end with any race."""
        return np.concatenate([self._events[:0], *self._kept])
