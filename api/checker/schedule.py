"""Runs the threads of a traced kernel on one host thread, in an order that a seed chooses.

The schedule has three levels. A *sweep* gives the running blocks one *time slice* each, in random
order. A time slice consists of rounds and barrier openings. A *round* resumes all or some of the
block's runnable threads, each until it next yields.

A block is *quiet* if all its threads were run in its last time slice and none made progress. A
sweep is quiet if it leaves every block quiet.
"""

import random
from typing import Any, NamedTuple

import numpy as np

from fencepost.checker.blocks import RUNNABLE, BlockState, Hang, waiters_in
from fencepost.checker.deadlocks import TRIES_PER_SLICE, DeadlockDetector
from fencepost.checker.stepper import Observer, Stepper, TracedCode
from fencepost.core.abi import cpu_launch, tracing
from fencepost.core.abi.cpu_launch import AT_BARRIER, DONE, IN_WARP, SPINNING
from fencepost.core.abi.tracing import StepperCommand
from fencepost.runtime.device import Geometry


class Style(NamedTuple):
    """A scheduling strategy. Each makes some faults likely that the others would seldom expose."""

    blocks: int
    """The number of blocks that run at once. More are started while all of these wait."""
    is_lockstep: bool = False
    """Whether the threads execute one atomic each in turn, which exposes check-then-act faults."""
    has_delays: bool = False
    """Whether some threads are paused for long, so that others overtake them by many atomics."""


STYLES = (
    Style(4, is_lockstep=True),
    Style(4),
    Style(4, is_lockstep=True, has_delays=True),
    Style(cpu_launch.RESIDENT_BLOCKS, is_lockstep=True),
    Style(16, has_delays=True),
)
"""A seed uses the style at `seed % len(STYLES)`."""

_ORDERS = 8
"""The number of random thread orders that are prepared for a launch. A round picks one."""
_COLD_VISITS = 64
"""About how often each thread passes a switch point before that point yields less often."""
_DELAY_CHANCE, _LONGEST_DELAY = 1 / 3, 1 << 12
"""The chance that a time slice begins a delay, and the most sweeps in its log-uniform length."""
_SWEEPS_BEFORE_MORE_BLOCKS, _SWEEPS_BEFORE_HURRY, _SWEEPS_BEFORE_DEADLOCK = 3, 32, 36
"""After how many consecutive quiet sweeps the scheduler takes each further measure.

It first starts more blocks, then *hurries* by giving each waiting thread many tries in one round,
and finally reports a deadlock if all threads are idle.
"""
_MAX_RETRYING_THREADS = 512
"""How many threads of quiet blocks retry in a sweep. More would only slow a contended lock down."""
_MAX_NESTED = 8
"""The most threads that may be on the stack at once, having called `run_others`."""


class Schedule(Stepper):
    """The seeded scheduler of one launch."""

    def __init__(self, code: TracedCode, geometry: Geometry, log: Any, seed: int) -> None:
        super().__init__(code, geometry, log)
        self._random, shuffler = random.Random(seed), np.random.default_rng(seed)
        self._unstarted = shuffler.permutation(self._blocks).tolist()
        self._orders = np.array([shuffler.permutation(self._threads) for _ in range(_ORDERS)])
        self._order_addresses = [order.ctypes.data for order in self._orders]
        self._log[tracing.RANDOM] = self._random.getrandbits(63)
        self._style, self._nested = STYLES[seed % len(STYLES)], 0
        self._log[tracing.DECAY] = (_COLD_VISITS * self._threads - 1).bit_length()

    def run(self, observer: Observer) -> Hang | None:
        log, detector = self._log, DeadlockDetector(self._log, observer.polls_the_same_atomics)
        wanted = self._max_running if self._code.grid_barriers else self._style.blocks
        quiet_sweeps = 0
        while self._running or self._unstarted:
            while self._unstarted and len(self._running) < wanted:
                self._start(self._unstarted.pop())
            self._random.shuffle(self._running)
            changes, log[tracing.HURRY] = log[tracing.CHANGES], quiet_sweeps >= _SWEEPS_BEFORE_HURRY
            for block in self._running if quiet_sweeps else self._blocks_to_run():
                if (hang := self._run_slice(block, observer)) or observer.has_failed():
                    return hang
            if self._style.has_delays:
                self._count_down_delays(has_changed=changes != log[tracing.CHANGES])
            quiet_sweeps = quiet_sweeps + 1 if all(b.is_quiet for b in self._running) else 0
            can_start = bool(self._unstarted) and wanted < self._max_running

            if ended := [block for block in self._running if block.summary == DONE]:
                self._spare += ended
                self._running = [block for block in self._running if block.summary != DONE]
                detector.restart()
            elif detector.ends_epoch(self._running):
                if can_start and detector.is_suspicious:
                    wanted = self._max_running
                    detector.restart()
                elif detector.finds_deadlock(self._running):
                    return Hang(waiters_in(self._running), False, False, len(self._unstarted))

            if self._is_at_grid_barrier():
                if not self._pass_grid_barrier(observer):
                    return Hang(waiters_in(self._running), at_other_barriers=True)
                quiet_sweeps = 0
            elif can_start and quiet_sweeps >= _SWEEPS_BEFORE_MORE_BLOCKS:
                wanted = min(wanted + 1, self._max_running)
            elif quiet_sweeps >= _SWEEPS_BEFORE_DEADLOCK and self._are_all_idle():
                return Hang(waiters_in(self._running), False, True, len(self._unstarted))
        return None

    def _blocks_to_run(self) -> list[BlockState]:
        """Returns the blocks for a sweep: all that make progress, and a few of the quiet ones."""
        most = max(1, _MAX_RETRYING_THREADS // self._threads)
        if len(self._running) <= most:
            return self._running
        resting = {*[block for block in self._running if block.is_quiet][most:]}
        return [block for block in self._running if block not in resting]

    def _are_all_idle(self) -> bool:
        """Returns whether every runnable thread is in a loop that only another thread can end."""
        return not any(block.summary & SPINNING for block in self._running)

    def run_others(self, board: int, rank: int) -> None:
        if self._nested == _MAX_NESTED:
            return
        own = next(block for block in self._running if block.address == board)
        other = self._random.choice(self._running)
        self._nested += 1
        with own.running(rank):
            self._resume(other, RUNNABLE, self._random.randint(1, self._threads))
        self._nested -= 1
        other.is_quiet = False

    def _some_order(self) -> int:
        return self._random.choice(self._order_addresses)

    def _run_slice(self, block: BlockState, observer: Observer) -> Hang | None:
        """Runs one time slice of a block, and records whether the block is then quiet.

        Returns a `Hang` if the block's threads wait at different barriers.
        """
        was_quiet, block.is_quiet = block.is_quiet, block.grid_barrier is not None
        if self._style.has_delays and not (was_quiet or block.delay):
            self._perhaps_delay(block)
        has_progressed = False
        while block.summary and block.grid_barrier is None and not observer.has_failed():
            if has_progressed and (self._style.is_lockstep or self._random.getrandbits(1)):
                break
            if block.summary == AT_BARRIER:
                if not self._pass_barrier(block, observer):
                    return Hang(waiters_in([block]), at_other_barriers=True)
                if block.grid_barrier is not None:
                    break
            else:
                is_whole = was_quiet or self._style.is_lockstep or not self._random.getrandbits(2)
                if not self._run_round(block, is_whole=is_whole):
                    if not (is_whole or block.delay):
                        continue
                    block.is_quiet = not (has_progressed or block.delay)
                    break
            has_progressed, was_quiet = True, False
        return None

    def _run_round(self, block: BlockState, *, is_whole: bool) -> bool:
        """Resumes all or some of the runnable threads, and returns whether any made progress."""
        log, words = self._log, block.words
        before = block.waits(), log[tracing.CHANGES], log[tracing.MOVES]
        words[cpu_launch.PROGRESS] = 0
        if block.summary & RUNNABLE:
            self._resume_runnable(block, is_whole=is_whole)
        if block.summary & IN_WARP:
            self._step(block, StepperCommand.MEET)
        after = block.waits(), log[tracing.CHANGES], log[tracing.MOVES]
        return bool(words[cpu_launch.PROGRESS]) or before != after

    def _resume_runnable(self, block: BlockState, *, is_whole: bool) -> None:
        """Chooses the threads of a round, and resumes them. In a hurry, each runs repeatedly."""
        if block.delay:
            count, address = block.undelayed
            if count:
                self._resume(block, RUNNABLE, count, address)
        elif self._log[tracing.HURRY] and is_whole:
            waiting = np.flatnonzero(block.states & RUNNABLE)
            order = waiting.repeat(-(-TRIES_PER_SLICE // len(waiting)))
            self._resume(block, RUNNABLE, len(order), order.ctypes.data)
        else:
            self._resume(
                block, RUNNABLE, self._threads if is_whole else self._random_thread_count()
            )

    def _random_thread_count(self) -> int:
        """Returns a log-uniform count, since fine interleavings need rounds of very few threads."""
        return min(int((self._threads + 1) ** self._random.random()), self._threads)

    def _perhaps_delay(self, block: BlockState) -> None:
        """At random, pauses the whole block or some of its threads, wherever they are."""
        draw = self._random
        # If most blocks were delayed, there would be none to overtake them.
        is_allowed = 2 * sum(bool(each.delay) for each in self._running) < len(self._running)
        if is_allowed and draw.random() < _DELAY_CHANCE:
            block.delay = int(_LONGEST_DELAY ** draw.random())
            is_whole = self._threads == 1 or (len(self._running) > 1 and draw.getrandbits(1))
            count = 0 if is_whole else draw.randrange(1, self._threads)
            block.undelayed = count, draw.choice(self._order_addresses)

    def _count_down_delays(self, *, has_changed: bool) -> None:
        """Shortens each delay after a sweep.

        Delays shrink faster while memory does not change, since the other threads may be waiting
        for the delayed ones.
        """
        for block in self._running:
            block.delay = max(block.delay - 1, 0) if has_changed else block.delay * 3 // 4
