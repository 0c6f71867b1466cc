"""Distinguishes a deadlock from a long computation, when threads run but see nothing new.

Time is divided into *epochs*, measured in *tries*: iterations of a loop that waits. In each epoch,
a thread reports whether one of its loops has returned to an earlier state. A deadlock needs that
evidence from every thread that runs, so a thread that makes progress on private state is never
mistaken for one that waits.

An epoch is *still* if the threads polled no new atomic location, and either memory did not change,
or no loop began an iteration in a new state or read new deciding values in one.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fencepost.checker.blocks import RUNNABLE, BlockState
from fencepost.core.abi import tracing

TRIES_PER_SLICE = 256
"""The number of tries that take about as long as scheduling one time slice of a block."""
_EPOCH_TRIES, _LONGEST_EPOCH = 1 << 20, 1 << 25
"""The first and the greatest length of an epoch.

The length doubles after each still epoch, so that a loop with a long cycle repeats within one.
"""
_STILL_EPOCHS = 3
"""How many consecutive still epochs are needed before the threads' reports are believed.

A loop reports only once it has run for a whole epoch.
"""
_LONG_WAIT = 64
"""After this many epochs in which no block ends, more blocks start even if memory is changing.

Threads that write while they wait may also be waiting for a block that has not started.
"""
_MOST_NOVELTIES = 8 * tracing.TRY_WORDS
"""This many fill an eighth of the set of tries."""
_ENDLESS = 1 << 36
"""A loop with this many tries left counts as unbounded, since they would take a GPU many hours."""


class DeadlockDetector:
    """Divides one launch into epochs, and judges the threads' reports at the end of each."""

    def __init__(self, log: Any, polls_the_same_atomics: Callable[[], bool]) -> None:
        self._log, self._polls_the_same_atomics = log, polls_the_same_atomics
        self._slices = self._ticks = self._changes = 0
        self._length, self._still, self._epochs = _EPOCH_TRIES, 0, 0
        self._stalls: Any = None
        self._novelties = self._novelties_before_clearing = 0

    def restart(self) -> None:
        """Starts counting again, after the set of running blocks has changed."""
        self._slices, self._ticks = 0, self._log[tracing.TICKS]
        self._length, self._still, self._epochs = _EPOCH_TRIES, 0, 0

    def ends_epoch(self, blocks: Sequence[BlockState]) -> bool:
        """Counts one sweep, and returns whether it ended the epoch. If so, the next one begins."""
        log = self._log
        self._slices += len(blocks)
        if log[tracing.TICKS] - self._ticks + TRIES_PER_SLICE * self._slices < self._length:
            return False
        is_unchanged = not self._has_novelties() or log[tracing.CHANGES] == self._changes
        is_still = self._polls_the_same_atomics() and is_unchanged
        self._slices, self._ticks, self._changes = 0, log[tracing.TICKS], log[tracing.CHANGES]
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

    def _has_novelties(self) -> bool:
        """Returns whether the epoch had any. It clears their set before that can hide new ones."""
        before, self._novelties = self._novelties, self._log[tracing.NOVELTIES]
        if self._novelties - self._novelties_before_clearing > _MOST_NOVELTIES:
            np.asarray(self._log)[tracing.TRIES :][: tracing.TRY_WORDS] = 0
            self._novelties_before_clearing = self._novelties
        return before != self._novelties

    @property
    def is_suspicious(self) -> bool:
        """Whether the threads may be waiting for a block that has not started."""
        return self._still > 0 or self._epochs >= _LONG_WAIT

    def finds_deadlock(self, blocks: Sequence[BlockState]) -> bool:
        """Returns whether the epoch that has just ended shows a deadlock.

        If all threads wait but some of their loops are bounded, there is no deadlock yet. The
        threads that are nearest to their bound are then permitted to skip to it.
        """
        stalls = self._stalls
        is_runnable = np.array([block.states & RUNNABLE for block in blocks]) != 0
        is_stalled = stalls > tracing.HAS_RUN
        may_progress = ~is_stalled & (is_runnable | (stalls == tracing.HAS_RUN))
        if self._still < _STILL_EPOCHS or may_progress.any() or not is_stalled.any():
            return False
        if (fewest := int(stalls[is_stalled].min())) >= _ENDLESS:
            return True
        # Threads that share a bound have made different numbers of tries. The margin of an eighth
        # lets them give up together.
        for block, tries in zip(blocks, stalls, strict=True):
            block.permits[:] = np.where(tries <= fewest + fewest // 8, tries, 0)
        self._length = _EPOCH_TRIES
        return False
