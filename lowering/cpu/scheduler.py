"""Emits the scheduler, which resumes the coroutines of a block's threads when they can run."""

from collections.abc import Callable

from xdsl.dialects import llvm
from xdsl.dialects.builtin import i1, i8, i32, i64
from xdsl.ir import SSAValue

from ...core.abi import cpu_launch
from ...core.abi.cpu_launch import (
    AT_BARRIER,
    BOARD_WORDS,
    COUNT,
    DONE,
    GIVE_UP,
    IDLE,
    IN_WARP,
    KEYS,
    MASKS,
    MEMBERS,
    PROGRESS,
    SEEN,
    SPINNING,
    TALLY,
    VALUES,
    VOTES,
)
from ...core.targets.memory_model import Ordering, Scope, Update
from ...core.types.value_types import UINT64, Space
from ..backend import Access, Backend, ThreadContext
from ..emitter import POINTER, Emitter
from ..status import launch_failed

_ROUNDS_BEFORE_YIELDING = 32
"""How many rounds of spinning a worker runs before it yields its core."""
_ROUNDS_BEFORE_STALLED = 32
"""How many rounds without progress a worker runs before it tells the host that it has stalled."""


def lanes_where(e: Emitter, size: SSAValue, test: Callable[[SSAValue], SSAValue]) -> SSAValue:
    """Returns the mask of the lanes below `size` that pass a test."""
    mask = e.stack(8, 8)
    e.store(mask, e.constant(0))
    with e.counting(size) as lane:
        bit = e.binary(llvm.ShlOp, e.resize(test(lane), i64), lane)
        e.store(mask, e.binary(llvm.OrOp, e.load(mask), bit))
    return e.load(mask)


class Scheduler:
    """Emits the scheduling of one block. `core/abi/cpu_launch.py` describes `launch` and `board`.

    `states` and `handles` are arrays with each thread's state and its coroutine's handle.
    """

    def __init__(
        self,
        backend: Backend,
        e: Emitter,
        context: ThreadContext,
        launch: SSAValue,
        board: SSAValue,
        states: SSAValue,
        handles: SSAValue,
    ) -> None:
        self.backend, self.e, self.context = backend, e, context
        self.launch, self.board = launch, board
        self.states, self.handles = states, handles

    def _get(self, word: SSAValue | int) -> SSAValue:
        return self.e.load(self.e.word(self.board, word))

    def _set(self, word: SSAValue | int, value: SSAValue | int) -> None:
        value = value if isinstance(value, SSAValue) else self.e.constant(value)
        self.e.store(self.e.word(self.board, word), value)

    def _has(self, value: SSAValue, bits: SSAValue | int) -> SSAValue:
        return self.e.compare("ne", self.e.binary(llvm.AndOp, value, bits), 0)

    def _state(self, rank: SSAValue) -> SSAValue:
        return self.e.load(self.e.offset(self.states, rank), i8)

    def _resume(self, rank: SSAValue) -> None:
        self.e.call("llvm.coro.resume", None, self.e.load(self.e.word(self.handles, rank), POINTER))

    def _resume_all(self, count: SSAValue, states: int) -> None:
        with self.e.counting(count) as rank:
            self.resume_if(rank, states)

    def resume_if(self, rank: SSAValue, states: SSAValue | int) -> None:
        """Resumes one thread, if its state is among the bits of `states`."""
        with self.e.when(self._has(self._state(rank), states)):
            self._resume(rank)

    def _word_of_launch(self, word: int) -> Access:
        return Access(
            self.e.word(self.launch, word), UINT64, Space.GLOBAL, Ordering.RELAXED, Scope.SYSTEM
        )

    def begin_block(self) -> None:
        for word in (TALLY, GIVE_UP):
            self._set(word, 0)

    def clear_board(self) -> None:
        """Zeroes the board, since a warp operation reads every lane before it applies its mask."""
        with self.e.counting(self.e.constant(BOARD_WORDS)) as word:
            self._set(word, 0)

    def summary(self, count: SSAValue) -> SSAValue:
        """Returns the `or` of the states of the block's `count` threads."""
        e, summary = self.e, self.e.stack(1, 1)
        e.store(summary, e.constant(DONE, i8))
        with e.counting(count) as rank:
            e.store(summary, e.binary(llvm.OrOp, e.load(summary, i8), self._state(rank)))
        return e.load(summary, i8)

    def run(self, count: SSAValue, has_warps: bool) -> None:
        """Runs the threads to their end. A barrier opens once every live thread waits at it."""
        e = self.e
        idle_rounds = e.stack(8, 8)
        e.store(idle_rounds, e.constant(0))
        with e.forever() as finished:
            waiting = self.summary(count)
            with e.when(e.compare("eq", waiting, DONE)):
                self._note_progress(idle_rounds, e.compare("eq", waiting, DONE))
                e.jump(finished)
            with e.when(launch_failed(self.backend, e, self.context)):
                e.ret()
            is_open = e.compare("eq", waiting, AT_BARRIER)
            self._set(
                PROGRESS, e.resize(e.binary(llvm.OrOp, is_open, self._has(waiting, SPINNING)), i64)
            )
            with e.when(is_open):
                self._set(COUNT, self._get(TALLY))
                self._set(TALLY, 0)
                self._resume_all(count, AT_BARRIER)
            if has_warps:
                with e.when(self._has(waiting, IN_WARP)):
                    self.resume_warps(count)
                    is_stuck = e.compare("eq", self._get(PROGRESS), 0)
                    with (
                        e.when(is_stuck),
                        e.when(e.compare("eq", self._has(waiting, SPINNING | IDLE), 0)),
                    ):
                        self._set(GIVE_UP, 1)
                        self._resume_all(count, IN_WARP)
            with e.when(self._has(waiting, SPINNING | IDLE)):
                self._spin(count)
            self._note_progress(idle_rounds, e.compare("ne", self._get(PROGRESS), 0))

    def _spin(self, count: SSAValue) -> None:
        """Resumes the spinning threads, and tells them if the host has found a deadlock."""
        e = self.e
        rounds = e.stack(8, 8)
        with e.in_prologue():
            e.store(rounds, e.constant(0))
        # The thread that they wait for may be on a worker that the system has descheduled.
        e.store(rounds, e.plus(e.load(rounds), 1))
        with e.when(
            e.compare("eq", e.binary(llvm.URemOp, e.load(rounds), _ROUNDS_BEFORE_YIELDING), 0)
        ):
            self.backend.external(e, "sched_yield", i32)
        self._set(GIVE_UP, self.backend.atomic_load(e, self._word_of_launch(cpu_launch.DEADLOCK)))
        self._resume_all(count, SPINNING | IDLE)
        self._set(GIVE_UP, 0)

    def _note_progress(self, idle_rounds: SSAValue, progressed: SSAValue) -> None:
        """Tells the host, which detects deadlocks, when this block stalls and when it resumes."""
        e, stalled = self.e, self._word_of_launch(cpu_launch.STALLED)
        before = e.load(idle_rounds)
        e.store(idle_rounds, e.select(progressed, e.constant(0), e.plus(before, 1)))
        with e.when(e.compare("eq", e.load(idle_rounds), _ROUNDS_BEFORE_STALLED)):
            self.backend.atomic_rmw(e, stalled, Update.ADD, e.constant(1))
        with e.when(
            e.binary(llvm.AndOp, progressed, e.compare("uge", before, _ROUNDS_BEFORE_STALLED))
        ):
            self.backend.atomic_rmw(e, stalled, Update.ADD, e.constant(cpu_launch.WENT_ON - 1))

    def resume_warps(self, count: SSAValue) -> None:
        """Resumes each group of lanes that wait at one operation, if no live lane is missing."""
        e, lanes = self.e, self.backend.target.warp_size
        with e.counting(e.binary(llvm.UDivOp, e.plus(count, lanes - 1), lanes)) as warp:
            first = e.times(warp, lanes)
            rest = e.binary(llvm.SubOp, count, first)
            size = e.select(e.compare("ult", rest, lanes), rest, lanes)

            def state(lane: SSAValue) -> SSAValue:
                return self._state(e.plus(first, lane))

            def of(table: int, lane: SSAValue) -> SSAValue:
                return self._get(e.plus(e.plus(first, lane), table))

            pending = e.stack(8, 8)
            e.store(
                pending, lanes_where(e, size, lambda lane: e.compare("eq", state(lane), IN_WARP))
            )
            live = lanes_where(e, size, lambda lane: e.compare("ne", state(lane), DONE))
            with e.forever() as done:
                left = e.load(pending)
                with e.when(e.compare("eq", left, 0)):
                    e.jump(done)
                leader = e.call("llvm.cttz.i64", left.type, left, e.constant(0, i1))
                key = of(KEYS, leader)
                alike = lanes_where(e, size, lambda lane: e.compare("eq", of(KEYS, lane), key))
                members = e.binary(llvm.AndOp, alike, left)
                e.store(pending, e.binary(llvm.XOrOp, left, members))
                wanted = e.binary(llvm.AndOp, of(MASKS, leader), live)
                with e.when(e.compare("eq", e.binary(llvm.OrOp, wanted, members), members)):
                    votes = lanes_where(e, size, lambda lane: e.compare("ne", of(VALUES, lane), 0))
                    self._set(VOTES, e.binary(llvm.AndOp, votes, members))
                    self._set(MEMBERS, members)
                    self._set(PROGRESS, 1)
                    with e.counting(size) as lane:
                        self._set(e.plus(lane, SEEN), of(VALUES, lane))
                    with (
                        e.counting(size) as lane,
                        e.when(self._has(e.binary(llvm.LShrOp, members, lane), 1)),
                    ):
                        self._resume(e.plus(first, lane))
