"""Runs the blocks of a traced kernel a step at a time, in an order that a seed chooses."""

import math
import random
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from fencepost.checker.blocks import RUNNABLE, Block, Stuck, waiters_in
from fencepost.checker.deadlocks import TRIES, DeadlockDetector
from fencepost.checker.kernels.shadow import PAGE_BYTES
from fencepost.core.abi import cpu_launch, tracing
from fencepost.core.abi.cpu_launch import AT_BARRIER, DONE, IN_WARP, SPINNING
from fencepost.core.abi.tracing import Step
from fencepost.runtime.device import Geometry


class Style(NamedTuple):
    """A way to schedule. Each makes some faults likely that the others would seldom meet."""

    blocks: int
    """How many take turns. More are started while all of these wait."""
    is_lockstep: bool = False
    """Whether all threads take one atomic each in turn. Those that check and then act collide."""
    has_delays: bool = False
    """Whether threads are held up for long, so that others pass them by many atomics."""


STYLES = (
    Style(4, is_lockstep=True),
    Style(4),
    Style(4, is_lockstep=True, has_delays=True),
    Style(cpu_launch.RESIDENT_BLOCKS, is_lockstep=True),
    Style(16, has_delays=True),
)
"""Seeds go through these in turn."""

_ORDERS = 8
_COLD_VISITS = 64
"""How often each thread may pass a turn before that yields less often."""
_DELAY_CHANCE, _LONGEST_DELAY = 1 / 3, 1 << 12
"""The chance that a turn begins a delay, whose length in sweeps is log-uniform up to the limit."""
_BEFORE_MORE_BLOCKS, _BEFORE_HURRY, _BEFORE_DEADLOCK = 3, 32, 36
"""Sweeps in a row in which no thread went on. In a hurry, a thread gets many tries at once."""
_CROWD = 512
"""The waiting threads that try again in a sweep. More would only slow a contended lock down."""
_MOST_NESTED = 8
"""Threads that have let others run on top of their stacks."""


class Code(NamedTuple):
    step: Callable[[int], None]
    """Takes the address of a board."""
    frame_bytes: int
    shared_bytes: int
    grid_barriers: frozenset[int]


class Watcher(Protocol):
    def note(self, thread: int, site: int) -> None:
        """Logs that a barrier opens."""

    def has_failed(self) -> bool: ...

    def polls_the_same_atomics(self) -> bool:
        """Whether, since it was last asked, threads have used only the same atomics as before."""
        ...


def _padded(size: int) -> int:
    return size + -size % PAGE_BYTES


class Schedule:
    def __init__(
        self, code: Code, geometry: Geometry, dynamic_bytes: int, log: Any, seed: int
    ) -> None:
        self._code, self._grid, self._log = code, geometry[:3], log.data
        self._threads, blocks = math.prod(geometry[3:]), math.prod(geometry[:3])
        self._random, shuffler = random.Random(seed), np.random.default_rng(seed)
        self._unstarted = shuffler.permutation(blocks).tolist()
        self._orders = np.array([shuffler.permutation(self._threads) for _ in range(_ORDERS)])
        self._order_addresses = [order.ctypes.data for order in self._orders]
        self._log[tracing.RANDOM], self._log_address = self._random.getrandbits(63), log.ctypes.data
        self._most = blocks if code.grid_barriers else min(blocks, cpu_launch.RESIDENT_BLOCKS)
        self._sizes = [
            _padded(n) for n in (code.shared_bytes, dynamic_bytes, code.frame_bytes * self._threads)
        ]
        self._memory = np.zeros(self._most * sum(self._sizes) + PAGE_BYTES, np.uint8)
        start = _padded(self._memory.ctypes.data)
        self.addresses = range(start, start + self._most * sum(self._sizes))
        self._running: list[Block] = []
        self._spare: list[Block] = []
        self._style, self._nested = STYLES[seed % len(STYLES)], 0
        self._log[tracing.DECAY] = (_COLD_VISITS * self._threads - 1).bit_length()

    def run(self, watcher: Watcher) -> Stuck | None:
        """Sweeps over the running blocks until all have ended, or cannot."""
        log, detector = self._log, DeadlockDetector(self._log, watcher.polls_the_same_atomics)
        wanted = self._most if self._code.grid_barriers else self._style.blocks
        quiet_sweeps = 0
        while self._running or self._unstarted:
            while self._unstarted and len(self._running) < wanted:
                self._start(self._unstarted.pop())
            self._random.shuffle(self._running)
            changes, log[tracing.HURRY] = log[tracing.CHANGES], quiet_sweeps >= _BEFORE_HURRY
            for block in self._running if quiet_sweeps else self._due_blocks():
                if (stuck := self._take_turn(block, watcher)) or watcher.has_failed():
                    return stuck
            if self._style.has_delays:
                self._count_down_delays(has_changed=changes != log[tracing.CHANGES])
            quiet_sweeps = quiet_sweeps + 1 if all(b.is_quiet for b in self._running) else 0
            can_start = bool(self._unstarted) and wanted < self._most

            if ended := [block for block in self._running if block.summary == DONE]:
                self._spare += ended
                self._running = [block for block in self._running if block.summary != DONE]
                detector.restart()
            elif detector.ends_epoch(self._running):
                if can_start and detector.is_suspicious:
                    wanted = self._most
                    detector.restart()
                elif detector.finds_deadlock(self._running):
                    return Stuck(waiters_in(self._running), False, False, len(self._unstarted))

            sites = {block.grid_barrier for block in self._running}
            if sites and None not in sites:
                if len(sites) > 1:
                    return Stuck(waiters_in(self._running), at_other_barriers=True)
                watcher.note(0, sites.pop() or 0)
                for block in self._running:
                    self._open_barrier(block)
                quiet_sweeps = 0
            elif can_start and quiet_sweeps >= _BEFORE_MORE_BLOCKS:
                wanted = min(wanted + 1, self._most)
            elif quiet_sweeps >= _BEFORE_DEADLOCK and self._are_all_idle():
                return Stuck(waiters_in(self._running), False, True, len(self._unstarted))
        return None

    def _due_blocks(self) -> list[Block]:
        """While some blocks get on, only some of a crowd of waiting ones need to try again."""
        most = max(1, _CROWD // self._threads)
        if len(self._running) <= most:
            return self._running
        resting = {*[block for block in self._running if block.is_quiet][most:]}
        return [block for block in self._running if block not in resting]

    def _are_all_idle(self) -> bool:
        """Whether every thread that can run is in a wait that has no state, and so no way out."""
        return not any(block.summary & SPINNING for block in self._running)

    def run_others(self, board: int, rank: int) -> None:
        """Stands in for a yield where a thread cannot be suspended, as inside recursion."""
        if self._nested == _MOST_NESTED:
            return
        own = next(block for block in self._running if block.address == board)
        other = self._random.choice(self._running)
        self._nested += 1
        with own.running(rank):
            self._resume(other, RUNNABLE, self._random.randint(1, self._threads))
        self._nested -= 1
        other.is_quiet = False

    def _start(self, number: int) -> None:
        if self._spare:
            block = self._spare.pop()
        else:
            block, at = Block(self._threads), self.addresses[len(self._running) * sum(self._sizes)]
            for word, size in zip(
                (tracing.SHARED, tracing.DYNAMIC, tracing.FRAMES), self._sizes, strict=True
            ):
                block.words[word], at = at, at + size
            block.words[tracing.LOG] = self._log_address
        width, height, _ = self._grid
        for axis, position in enumerate(
            (number % width, number // width % height, number // width // height)
        ):
            block.words[tracing.POSITION + axis] = position
        block.reset(first_thread=number * self._threads)
        self._running.append(block)
        self._step(block, Step.START)

    def _step(self, block: Block, step: Step) -> None:
        block.words[tracing.STEP] = step
        self._code.step(block.address)

    def _resume(self, block: Block, states: int, count: int, order: int | None = None) -> None:
        """Runs those of the first `count` threads at the address `order` that are in `states`."""
        words = block.words
        words[tracing.WANTED], words[tracing.RESUMED] = states, count
        words[tracing.ORDER] = order or self._random.choice(self._order_addresses)
        self._step(block, Step.RESUME)

    def _open_barrier(self, block: Block) -> None:
        words, block.grid_barrier, block.is_quiet = block.words, None, False
        words[cpu_launch.COUNT], words[cpu_launch.TALLY] = words[cpu_launch.TALLY], 0
        self._resume(block, AT_BARRIER, self._threads)

    def _take_turn(self, block: Block, watcher: Watcher) -> Stuck | None:
        """Some rounds. The block is then quiet if all of its threads were run, and none went on."""
        was_quiet, block.is_quiet = block.is_quiet, block.grid_barrier is not None
        if self._style.has_delays and not (was_quiet or block.delay):
            self._perhaps_delay(block)
        has_moved = False
        while block.summary and block.grid_barrier is None and not watcher.has_failed():
            if has_moved and (self._style.is_lockstep or self._random.getrandbits(1)):
                break
            if block.summary == AT_BARRIER:
                sites = block.places[block.states != DONE]
                if (site := int(sites[0])) != sites.min() or site != sites.max():
                    return Stuck(waiters_in([block]), at_other_barriers=True)
                if site in self._code.grid_barriers:
                    block.grid_barrier = site
                    break
                watcher.note(block.words[tracing.FIRST_THREAD], site)
                self._open_barrier(block)
            else:
                is_whole = was_quiet or self._style.is_lockstep or not self._random.getrandbits(2)
                if not self._run_round(block, is_whole=is_whole):
                    if not (is_whole or block.delay):
                        continue
                    block.is_quiet = not (has_moved or block.delay)
                    break
            has_moved, was_quiet = True, False
        return None

    def _run_round(self, block: Block, *, is_whole: bool) -> bool:
        """Resumes all or some of the threads that can run, and says whether any went on."""
        log, words = self._log, block.words
        before = block.waits(), log[tracing.CHANGES], log[tracing.MOVES]
        words[cpu_launch.PROGRESS] = 0
        if block.summary & RUNNABLE:
            self._resume_runnable(block, is_whole=is_whole)
        if block.summary & IN_WARP:
            self._step(block, Step.MEET)
        after = block.waits(), log[tracing.CHANGES], log[tracing.MOVES]
        return bool(words[cpu_launch.PROGRESS]) or before != after

    def _resume_runnable(self, block: Block, *, is_whole: bool) -> None:
        if block.delay:
            count, address = block.undelayed
            if count:
                self._resume(block, RUNNABLE, count, address)
        elif self._log[tracing.HURRY] and is_whole:
            waiting = np.flatnonzero(block.states & RUNNABLE)
            order = waiting.repeat(-(-TRIES // len(waiting)))
            self._resume(block, RUNNABLE, len(order), order.ctypes.data)
        else:
            self._resume(block, RUNNABLE, self._threads if is_whole else self._some_threads())

    def _some_threads(self) -> int:
        """A log-uniform count, since fine interleavings need rounds of very few."""
        return min(int((self._threads + 1) ** self._random.random()), self._threads)

    def _perhaps_delay(self, block: Block) -> None:
        """Holds up the whole block, or some of its threads, wherever they are."""
        draw = self._random
        # If most were delayed, none would be overtaken.
        is_allowed = 2 * sum(bool(each.delay) for each in self._running) < len(self._running)
        if is_allowed and draw.random() < _DELAY_CHANCE:
            block.delay = int(_LONGEST_DELAY ** draw.random())
            is_whole = self._threads == 1 or (len(self._running) > 1 and draw.getrandbits(1))
            count = 0 if is_whole else draw.randrange(1, self._threads)
            block.undelayed = count, draw.choice(self._order_addresses)

    def _count_down_delays(self, *, has_changed: bool) -> None:
        """While memory stays the same, the others may be waiting for these, so time runs faster."""
        for block in self._running:
            block.delay = max(block.delay - 1, 0) if has_changed else block.delay * 3 // 4
