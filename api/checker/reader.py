"""Answers the calls of traced code, on a worker thread, and hands its log to the analysis."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from fencepost.checker.analysis import Analysis
from fencepost.checker.blocks import Stuck
from fencepost.checker.schedule import Schedule
from fencepost.core.abi import tracing
from fencepost.core.abi.tracing import Kind, Traced
from fencepost.runtime.cpu.loader import CpuLaunch

_KEPT_EVENTS = 1 << 22
"""A longer log is not kept, so a race in it gets no advice that was tried out."""

_readers: dict[int, "Reader"] = {}
"""By the address of their log."""


def _flush(log: int) -> None:
    _readers[log].flush()


def _run_others(log: int, board: int, rank: int) -> None:
    _readers[log].run_others(board, rank)


_CALLBACKS = {
    tracing.FLUSH: ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_flush),
    tracing.RUN_OTHERS: ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 2, ctypes.c_int64)(_run_others),
}
IMPORTS = {name: ctypes.cast(each, ctypes.c_void_p).value or 0 for name, each in _CALLBACKS.items()}
"""The address of each function of the host that traced code calls."""


class Reader:
    def __init__(
        self,
        log: Any,
        sites: Sequence[Traced | None],
        matters: Sequence[bool],
        analysis: Analysis,
        running: CpuLaunch,
    ) -> None:
        """`matters` says of each site whether its events are to be analysed."""
        self._log, self.analysis, self._running = log, analysis, running
        self._events = log[tracing.EVENTS :].reshape(-1, tracing.EVENT_WORDS)
        kinds = [site and site.kind for site in sites]
        self._matters = np.array(matters)
        self._polls = np.array([kind in (Kind.LOAD, *tracing.ATOMIC_WRITES) for kind in kinds])
        self._polled: Any = np.zeros(0, np.int64)
        self._polled_before: Any = self._polled
        self._schedule: Schedule | None = None
        self.kept: list[Any] | None = []
        self.stuck: Stuck | None = None
        self.failure: BaseException | None = None
        self.has_failed = running.has_stopped

    def follow(self, schedule: Schedule) -> None:
        _readers[self._log.ctypes.data], self._schedule = self, schedule
        try:
            self.stuck = schedule.run(self)
            self.flush()
        except BaseException as error:
            self.failure = error
        finally:
            del _readers[self._log.ctypes.data]

    def note(self, thread: int, site: int) -> None:
        count = self._log[tracing.LOGGED]
        self._events[count, 0], self._log[tracing.LOGGED] = thread << 32 | site, count + 1
        if count + 1 == tracing.LOG_EVENTS:
            self.flush()

    def polls_the_same_atomics(self) -> bool:
        self.flush()
        polled, before = self._polled, self._polled_before
        self._polled, self._polled_before = polled[:0], polled
        return bool(np.isin(polled, before).all())

    def run_others(self, board: int, rank: int) -> None:
        try:
            if self._schedule and not self.has_failed():
                self._schedule.run_others(board, rank)
        except BaseException as error:  # which cannot pass through the kernel
            self.failure = error
            self._running.stop()

    def flush(self) -> None:
        events, self._log[tracing.LOGGED] = self._events[: self._log[tracing.LOGGED]], 0
        if self.failure or self.analysis.race:
            return
        try:
            sites = events[:, 0] & 0xFFFFFFFF
            if not len(self._polled):  # a sample is enough
                self._polled = events[self._polls[sites], 1]
            events = events.compress(self._matters[sites], axis=0)
            if self.kept is not None:
                self.kept = [*self.kept, events] if self.analysis.events < _KEPT_EVENTS else None
            self.analysis.take(events)
        except BaseException as error:  # which cannot pass through the kernel
            self.failure = error
        if self.failure or self.analysis.race:
            self._running.stop()
