"""Runs every execution of a few threads, by a depth-first search that starts again for each.

The search does not try every interleaving, since most give the same execution. A thread runs on
until it has a choice. An access may come after any write that the analysis allows, or wait for one
that has not been made. A seq_cst fence may come next in their order, or wait for another fence. A
run in which some thread waits for ever in this way is a dead end, and not an execution.
"""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fencepost.checker.analysis import Analysis, LogEvent, Placement
from fencepost.checker.blocks import RUNNABLE, BlockState, Hang, waiters_in
from fencepost.checker.exhaustive.choices import Choices, set_bits
from fencepost.checker.exhaustive.promises import Promises
from fencepost.checker.kernels import choosing
from fencepost.checker.kernels.history import KEPT_WRITES
from fencepost.checker.stepper import Observer, Stepper, TracedCode
from fencepost.core import limits
from fencepost.core.abi import cpu_launch, tracing
from fencepost.core.abi.cpu_launch import AT_BARRIER, DONE, IN_WARP
from fencepost.core.abi.tracing import Kind, StepperCommand, Traced
from fencepost.core.errors import LaunchError
from fencepost.core.targets.memory_model import Ordering
from fencepost.runtime.device import Geometry


def too_large_to_list(what: str) -> LaunchError:
    return LaunchError(
        f"this launch is too large for an exhaustive check: {what}\n"
        "help: use fewer threads and atomics, bound the loops, or check with `seeds=` instead"
    )


class _Read(NamedTuple):
    address: int
    size: int
    bits: int
    """The low 64 bits that were read."""

    def is_current(self) -> bool:
        now = ctypes.string_at(self.address, min(self.size, 8))
        return int.from_bytes(now, "little") == self.bits % 2**64


@dataclass
class _Thread:
    """What the search knows of one thread in one run."""

    number: int
    block: BlockState
    rank: int
    waits_for_fence: int = -1
    """The number of fences there were when it last chose to wait for another."""
    has_fence: bool = False
    """Whether the fence before its announced access is in place."""
    iterations: dict[int, list[_Read]] = field(default_factory=dict[int, list[_Read]])
    """The reads of each waiting loop's present iteration, if that has changed nothing so far."""
    vain_reads: list[_Read] | None = None
    """The reads of a whole iteration that changed nothing.

    The thread then stops for good, since other runs have the same execution without that iteration.
    """

    @property
    def state(self) -> int:
        return DONE if self.vain_reads is not None else int(self.block.states[self.rank])


class Search(Stepper):
    """Makes the runs of one launch of stepped code, one for each call of `run`."""

    analysis: Analysis
    """A new analysis, which the caller sets before each run."""

    def __init__(
        self, code: TracedCode, geometry: Geometry, log: Any, sites: Sequence[Traced | None]
    ) -> None:
        super().__init__(code, geometry, log)
        self._sites, self._events = sites, log[tracing.EVENTS :].reshape(-1, tracing.EVENT_WORDS)
        self._ranks = np.arange(self._threads)
        self._ranks_address = self._ranks.ctypes.data
        self._choices, self._runs = Choices(), 0
        has_seq_cst = any(site and site.kind is Kind.AFTER_ACCESS for site in sites)
        self._all_placements = [Placement.BEFORE, Placement.AFTER][: 1 + has_seq_cst]
        self._placements = [*self._all_placements]
        self._may_promise = self._has_had_offers = False
        self.is_complete = False
        """Whether all threads ended in the last run."""

    def advance(self) -> bool:
        """Chooses the next run, and returns whether there is one.

        Promises come in a second search, so that they are not blamed for a fault that needs none.
        """
        if not self._choices.advance():
            del self._placements[0]
        if not self._placements and self._has_had_offers and not self._may_promise:
            self._placements, self._may_promise = [*self._all_placements], True
        return bool(self._placements)

    def _some_order(self) -> int:
        return self._ranks_address

    def run_others(self, board: int, rank: int) -> None:
        """Does nothing, since stepped code has no atomics where it cannot be suspended."""

    def run(self, observer: Observer) -> Hang | None:
        self._runs += 1
        if self._runs > limits.EXHAUSTIVE_RUNS:
            raise too_large_to_list(f"it takes more than {limits.EXHAUSTIVE_RUNS:,} runs")
        # Each block gets the same shared memory in every run.
        self._spare = sorted(self._spare + self._running, key=lambda x: -x.words[tracing.SHARED])
        self._running, self.is_complete = [], False
        self.promises = Promises(self.analysis, self._log)
        self._fences = self._followed = self._changes = self._current = 0
        for number in range(self._blocks):
            self._start(number)
        blocks = enumerate(x for x in self._running for _ in range(self._threads))
        team = self._team = [_Thread(at, block, at % self._threads) for at, block in blocks]
        for _ in range(limits.EXHAUSTIVE_STEPS):
            if observer.has_failed() or self.analysis.totals["is_broken"]:
                return None
            # Twice around, since a thread that begins to wait may offer an earlier one a promise.
            rotation = 2 * (team[self._current :] + team[: self._current])
            if found := self._cooperate(observer):
                self.promises.note_step(-1)
            found = found or any(map(self._advance, rotation))
            if isinstance(found, Hang):
                return found
            if not found:
                return self._conclude()
            self._follow_events()
        if not self.promises.are_kept:
            return None
        raise too_large_to_list(f"a run takes more than {limits.EXHAUSTIVE_STEPS:,} steps")

    def _cooperate(self, observer: Observer) -> Hang | bool:
        """Passes a barrier or a warp operation if it can, and returns whether it has."""
        for block in self._running:
            if block.summary == AT_BARRIER and block.grid_barrier is None:
                return self._pass_barrier(block, observer) or Hang(waiters_in([block]), True)
            if block.summary & IN_WARP:
                block.words[cpu_launch.PROGRESS] = 0
                self._step(block, StepperCommand.MEET)
                if block.words[cpu_launch.PROGRESS]:
                    return True
        if self._code.grid_barriers:
            self._spare += [block for block in self._running if block.summary == DONE]
            self._running = [block for block in self._running if block.summary != DONE]
            if self._is_at_grid_barrier():
                return self._pass_grid_barrier(observer) or Hang(waiters_in(self._running), True)
        return False

    def _conclude(self) -> Hang | None:
        """Judges a run in which no thread can advance: it is complete, stuck, or a dead end."""
        if self.analysis.totals["has_forgotten"]:
            raise too_large_to_list(
                f"it writes a location {KEPT_WRITES} times, or by atomics of different sizes, or "
                f"it writes more than {limits.EXHAUSTIVE_LOCATIONS} locations by atomics"
            )
        if any(thread.state & RUNNABLE for thread in self._team):
            return None
        self.is_complete = all(block.summary == DONE for block in self._running)
        reads = (read for thread in self._team for read in thread.vain_reads or ())
        is_stuck = not self.is_complete and all(read.is_current() for read in reads)
        return Hang(waiters_in(self._running)) if is_stuck else None

    def _advance(self, thread: _Thread) -> bool:
        """Takes the thread's next step, unless it waits. Returns whether it has taken one."""
        if not thread.state & RUNNABLE or self.analysis.totals["is_broken"]:
            return False
        analysis, request = self.analysis, self.analysis.requests[thread.number]
        announced = self._sites[int(request["site"])] if request["site"] >= 0 else None
        if announced:
            analysis.ask(choosing.SURVEY, thread.number)
            if analysis.race:
                return False
            if self._has_fence(announced) and request["needs_ordering"] and not thread.has_fence:
                if not self._takes_next_place(thread):
                    return False
                if announced.kind is not Kind.BEFORE_FENCE:  # a real fence is in the code
                    analysis.ask(choosing.ORDER, thread.number)
                    analysis.ask(choosing.SURVEY, thread.number)
            if announced.kind in tracing.BEFORE_ATOMICS and not self._chooses_write(
                thread, announced.kind
            ):
                return False
            request["site"], thread.has_fence = -1, False
        # A thread in a loop that announces nothing must not starve the others.
        self._current, self._changes = thread.number + (not announced), self._all_changes()
        self._resume(thread.block, RUNNABLE, 1, self._ranks_address + 8 * thread.rank)
        return True

    def _has_fence(self, announced: Traced) -> bool:
        """Returns whether a seq_cst fence comes at this announcement."""
        side = Placement.AFTER if announced.kind is Kind.AFTER_ACCESS else Placement.BEFORE
        is_placed_here = announced.order is Ordering.SEQ_CST and side is self._placements[0]
        return is_placed_here or announced.kind is Kind.BEFORE_FENCE

    def _can_wait(self, thread: _Thread) -> bool:
        return any(other.state != DONE for other in self._team if other is not thread)

    def _takes_next_place(self, thread: _Thread) -> bool:
        """Chooses whether the thread's fence comes next, or after one that is yet to come."""
        is_waiting = thread.waits_for_fence == self._fences
        if is_waiting or self._choices.choose(1 + self._can_wait(thread)).taken:
            thread.waits_for_fence = self._fences
            return False
        self._fences, thread.has_fence = self._fences + 1, True
        return True

    def _chooses_write(self, thread: _Thread, kind: Kind) -> bool:
        """Chooses the write that the thread's access comes after, or waits for a new one."""
        totals, request = self.analysis.totals, self.analysis.requests[thread.number]
        depths, address = set_bits(int(request["depths"])), int(request["address"])
        # A store need not wait, since the writes that are made later can go before it.
        can_wait = kind is not Kind.BEFORE_STORE and self._can_wait(thread)
        offers = [*self.promises.offers(thread.number, address)] if can_wait else []
        self._has_had_offers |= bool(offers)
        offers = offers if self._may_promise else []
        if not (depths or offers):
            return False
        choice = self._choices.choose(len(depths) + len(offers) + can_wait)
        if choice.taken == len(depths) + len(offers):
            request["since"] = totals["writes"] + 1
            self.promises.note_wait(thread.number, choice)
            return False
        self.promises.note_step(thread.number)
        if choice.taken < len(depths):
            self.promises.note_read(choice, address)
            totals["forced"] = depths[choice.taken]
            return True
        self.promises.make(offer := offers[choice.taken - len(depths)], thread.number)
        self.analysis.ask(choosing.SURVEY, thread.number)
        totals["forced"], totals["is_broken"] = offer.depth, not request["depths"]
        return not totals["is_broken"]

    def _all_changes(self) -> int:
        return self._log[tracing.CHANGES] + self._log[tracing.POLL_CHANGES]

    def _follow_events(self) -> None:
        """Reads the last step's events, and stops a thread whose iteration has changed nothing."""
        logged = self._log[tracing.LOGGED]
        if self.analysis.events >= tracing.LOG_EVENTS:
            raise too_large_to_list(f"a run makes {tracing.LOG_EVENTS:,} accesses")
        events, self._followed = self._events[self._followed : logged].tolist(), logged
        for who, first, second in events:
            thread, site = self._team[int(who) >> 32], self._sites[int(who) & 0xFFFFFFFF]
            if not site or thread.vain_reads is not None:
                continue
            if site.kind in tracing.ATOMIC_WRITES:
                event = LogEvent(thread.number, who & 0xFFFFFFFF, first, second & 0xFFFFFFFF)
                self.promises.note_write(event, second >> 32, site.size)
            if site.kind is Kind.ITERATION and second:
                thread.vain_reads = thread.iterations.get(first)
            elif site.kind is Kind.ITERATION:
                thread.iterations[first] = []
            elif site.kind in (*tracing.PLAIN_WRITES, Kind.STORE) or (
                site.kind in tracing.ATOMIC_WRITES and self._changes != self._all_changes()
            ):
                thread.iterations.clear()
            elif site.kind in tracing.ATOMICS:
                bits = int(self.analysis.requests[thread.number]["seen"])
                for reads in thread.iterations.values():
                    reads.append(_Read(first, site.size, bits))
