"""Tells a deadlock from a long computation, where threads keep running but memory stays the same.

Time is cut into epochs. In each, a thread reports whether one of its loops has come back to a state
that it had before. A deadlock needs that evidence from every thread that runs, so a thread that is
making progress on private state is never taken for one that waits.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fencepost.checker.blocks import RUNNABLE, Block
from fencepost.core.abi import tracing

TRIES = 256
"""The tries that cost about as much as one turn of a block."""
_EPOCH_TRIES, _LONGEST_EPOCH = 1 << 20, 1 << 25
"""The length of an epoch. It doubles while memory stays the same, so that long cycles fit in it."""
_STILL_EPOCHS = 3
"""In a row, before the reports count. A loop reports only once it has run for a whole epoch."""
_LONG_WAIT = 64
"""Epochs in which no block ends. Threads that write as they wait may need more blocks too."""
_ENDLESS = 1 << 36
"""A bound with so many tries left counts as none, since they would take a GPU many hours."""


class DeadlockDetector:
    def __init__(self, log: Any, polls_the_same_atomics: Callable[[], bool]) -> None:
        self._log, self._polls_the_same_atomics = log, polls_the_same_atomics
        self._turns = self._ticks = self._changes = 0
        self._length, self._still, self._epochs = _EPOCH_TRIES, 0, 0
        self._stalls: Any = None

    def restart(self) -> None:
        """Forgets what it has seen, since the running blocks are others now."""
        self._turns, self._ticks = 0, self._log[tracing.TICKS]
        self._length, self._still, self._epochs = _EPOCH_TRIES, 0, 0

    def ends_epoch(self, blocks: Sequence[Block]) -> bool:
        """Counts a sweep over the blocks. If the epoch is then over, it begins the next."""
        log = self._log
        self._turns += len(blocks)
        if log[tracing.TICKS] - self._ticks + TRIES * self._turns < self._length:
            return False
        is_still = self._polls_the_same_atomics() and log[tracing.CHANGES] == self._changes
        self._turns, self._ticks, self._changes = 0, log[tracing.TICKS], log[tracing.CHANGES]
        self._epochs += 1
        log[tracing.EPOCH] += 1
        if is_still:
            self._length, self._still = min(2 * self._length, _LONGEST_EPOCH), self._still + 1
        else:
            self._length, self._still = _EPOCH_TRIES, 0
            log[tracing.STILL_SINCE] = log[tracing.EPOCH]
        self._stalls = np.array([block.stalls for block in blocks])
        for block in blocks:
            block.stalls[:] = block.permits[:] = 0
        return True

    @property
    def is_suspicious(self) -> bool:
        """Whether the threads may be waiting for a block that has not started."""
        return self._still > 0 or self._epochs >= _LONG_WAIT

    def finds_deadlock(self, blocks: Sequence[Block]) -> bool:
        """Judges the epoch that has just ended.

        If all threads wait but some have a bound, those that would give up first may skip to it.
        """
        stalls = self._stalls
        is_runnable = np.array([block.states & RUNNABLE for block in blocks]) != 0
        is_stalled = stalls > tracing.HAS_RUN
        may_go_on = ~is_stalled & (is_runnable | (stalls == tracing.HAS_RUN))
        if self._still < _STILL_EPOCHS or may_go_on.any() or not is_stalled.any():
            return False
        if (fewest := int(stalls[is_stalled].min())) >= _ENDLESS:
            return True
        # Threads with one bound have had different numbers of tries, and give up together.
        for block, tries in zip(blocks, stalls, strict=True):
            block.permits[:] = np.where(tries <= fewest + fewest // 8, tries, 0)
        self._length = _EPOCH_TRIES
        return False
