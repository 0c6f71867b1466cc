"""The compiled side of `core.abi.tracing`: it runs a block step by step, and reports progress."""

from collections.abc import Sequence

from xdsl.dialects import llvm
from xdsl.dialects.builtin import i1, i8, i64
from xdsl.ir import Attribute, SSAValue

from ...core.abi import tracing
from ...core.abi.layout import Layout
from ...core.abi.tracing import Kind, StepperCommand, Traced
from ..backend import Backend
from ..emitter import POINTER, Emitter
from .event_log import report
from .scheduler import Scheduler
from .worker import Worker

_TURN, _END_TRY = "fencepost.turn", "fencepost.end_try"
_MULTIPLIER, _INCREMENT = 6364136223846793005, 1442695040888963407
"""Knuth's constants for a linear congruential generator."""
_MOST_DECAY = 128
"""The largest factor by which a frequently passed turn yields less often than a new one."""


def define_stepper(
    backend: Backend, thread: Emitter, layout: Layout, slots: Sequence[Attribute]
) -> str:
    """Defines `tracing.STEPPER` around the function `thread`, and returns its symbol."""
    worker = Worker(tracing.STEPPER, backend, thread, layout, slots)
    e, board = worker.e, worker.memory

    def get(word: int, type: Attribute = i64) -> SSAValue:
        return e.load(e.word(board, word), type)

    threads = e.word(board, tracing.STATES), e.word(board, tracing.HANDLES)
    scheduler = Scheduler(backend, e, worker.context, worker.launch, board, *threads)
    with e.when(e.compare("eq", get(tracing.STEP), StepperCommand.START)):
        memory = (get(word, POINTER) for word in (tracing.SHARED, tracing.DYNAMIC, tracing.FRAMES))
        worker.start_block(scheduler, [get(tracing.POSITION + i) for i in range(3)], *memory)
    with e.when(e.compare("eq", get(tracing.STEP), StepperCommand.RESUME)):
        wanted, order = e.resize(get(tracing.WANTED), i8), get(tracing.ORDER, POINTER)
        with e.counting(get(tracing.RESUMED)) as turn:
            scheduler.resume_if(e.load(e.word(order, turn)), wanted)
    with e.when(e.compare("eq", get(tracing.STEP), StepperCommand.MEET)):
        scheduler.resume_warps(worker.threads)
    e.store(e.word(board, tracing.SUMMARY), e.resize(scheduler.summary(worker.threads), i64))
    return worker.finish()


def trace(
    backend: Backend,
    e: Emitter,
    board: SSAValue,
    rank: SSAValue,
    event: Traced,
    site: int,
    words: Sequence[SSAValue],
) -> SSAValue | None:
    """Lowers one `kernel.trace`, and returns its result if it has one."""
    thread = _Thread(e, board, rank)
    match event.kind:
        case Kind.BARRIER | Kind.GRID_BARRIER | Kind.WAIT:
            thread.note_place(e.constant(site))
            thread.tick()
        case Kind.TURN:
            if _TURN not in backend.symbols:
                _define_turn(backend)
            return e.call(_TURN, i1, board, rank, e.constant(site), *words)
        case Kind.RUN_OTHERS:
            backend.external(e, tracing.RUN_OTHERS, None, thread.log, board, rank)
        case Kind.CHANGE:
            is_poll = e.compare("ne", words[0], 0)
            counter = e.select(is_poll, e.constant(tracing.POLL_CHANGES), tracing.CHANGES)
            thread.count(counter, words[1])
        case Kind.ENTER_LOOP:
            thread.enter_loop(words[0])
        case Kind.BEGIN_TRY:
            e.store(thread.of_loop(words[0], tracing.WRITES_BEFORE), thread.all_changes())
        case Kind.REPEAT:
            thread.repeat(*words)
        case Kind.SKIP_TRIES:
            return thread.should_skip(*words)
        case Kind.INPUT:
            thread.note_input(words[0])
        case Kind.END_TRY:
            if _END_TRY not in backend.symbols:
                _define_end_try(backend)
            e.call(_END_TRY, None, board, rank, words[0], e.plus(words[1], site))
        case Kind.UNKNOWN_EFFECT:
            thread.count(tracing.NOVELTIES, 1)
        case _:
            if event.kind in tracing.PLAIN_WRITES:
                thread.count(tracing.CHANGES, 1)
            elif event.kind is Kind.FENCE:  # a back-off may spend all its time on these
                thread.tick()
            number = e.plus(e.load(e.word(board, tracing.FIRST_THREAD)), rank)
            who = e.plus(e.binary(llvm.ShlOp, number, 32), site)
            report(backend, e, event, thread.log, who, words)
    return None


class _Thread:
    """Emits one thread's reads and writes of the board and of the log's counters."""

    def __init__(self, e: Emitter, board: SSAValue, rank: SSAValue) -> None:
        self._e, self._board, self._rank = e, board, rank
        self.log = e.load(e.word(board, tracing.LOG), POINTER)

    def _own(self, table: int) -> SSAValue:
        """Returns the address of this thread's entry in a table on the board."""
        return self._e.word(self._board, self._e.plus(self._rank, table))

    def _read(self, word: int) -> SSAValue:
        return self._e.load(self._e.word(self.log, word))

    def _both(self, a: SSAValue, b: SSAValue) -> SSAValue:
        return self._e.binary(llvm.AndOp, a, b)

    def of_loop(self, record: SSAValue, word: int) -> SSAValue:
        """Returns the address of a word in a loop's record."""
        return self._e.word(self._e.make(llvm.IntToPtrOp, POINTER, record), word)

    def count(self, word: SSAValue | int, amount: SSAValue | int) -> None:
        """Adds `amount` to one of the log's counters."""
        address = self._e.word(self.log, word)
        self._e.store(address, self._e.plus(self._e.load(address), amount))

    def all_changes(self) -> SSAValue:
        return self._e.plus(self._read(tracing.CHANGES), self._read(tracing.POLL_CHANGES))

    def note_place(self, site: SSAValue) -> None:
        self._e.store(self._own(tracing.PLACES), site)

    def tick(self) -> None:
        """Notes that the thread has run in this epoch."""
        e, stall = self._e, self._own(tracing.STALLS)
        e.store(stall, e.binary(llvm.OrOp, e.load(stall), tracing.HAS_RUN))
        self.count(tracing.TICKS, 1)

    def should_yield(self, site: SSAValue, in_wait: SSAValue, interval: SSAValue) -> SSAValue:
        """Returns whether to yield, at random. Hot turns yield less, so that loops stay fast."""
        e = self._e
        with e.when(e.compare("eq", in_wait, 0)):  # inside a wait, a report names the loop
            self.note_place(site)
            self.count(tracing.MOVES, 1)
        slot = e.binary(llvm.URemOp, site, tracing.VISIT_WORDS)
        visits = e.word(self._board, e.plus(slot, tracing.VISITS))
        e.store(visits, e.plus(e.load(visits), 1))
        decay = e.binary(llvm.LShrOp, e.load(visits), self._read(tracing.DECAY))
        once_in = e.plus(interval, decay)
        most = e.times(interval, _MOST_DECAY)
        once_in = e.select(e.compare("ult", once_in, most), once_in, most)
        random = e.plus(e.times(self._read(tracing.RANDOM), _MULTIPLIER), _INCREMENT)
        e.store(e.word(self.log, tracing.RANDOM), random)
        is_drawn = e.compare("ult", e.times(e.binary(llvm.LShrOp, random, 32), once_in), 1 << 32)
        # When the host hurries, only an atomic's turn is skipped. A loop's turn, which has a longer
        # interval, has to stay, or the thread might never yield.
        is_spared = self._both(e.compare("ne", in_wait, 0), e.compare("eq", interval, 1))
        is_hurried = self._both(is_spared, e.compare("ne", self._read(tracing.HURRY), 0))
        return self._both(is_drawn, e.compare("eq", is_hurried, 0))

    def _note_stall(self, is_stalled: SSAValue, tries: SSAValue) -> None:
        """Records the tries left in a stalled loop. Of nested ones, the longest counts."""
        e, stall = self._e, self._own(tracing.STALLS)
        with e.when(self._both(is_stalled, e.compare("ugt", tries, e.load(stall)))):
            e.store(stall, tries)

    def note_input(self, value: SSAValue) -> None:
        e, inputs = self._e, self._own(tracing.INPUTS)
        mixed = e.times(e.plus(e.load(inputs), e.plus(value, _INCREMENT)), _MULTIPLIER)
        e.store(inputs, e.binary(llvm.XOrOp, mixed, e.binary(llvm.LShrOp, mixed, 32)))

    def end_try(self, record: SSAValue, state: SSAValue) -> None:
        """Counts the iteration as novel, unless its state and inputs have been seen before."""
        e, inputs = self._e, self._own(tracing.INPUTS)
        # A long loop may make progress through the same values as an earlier one did.
        entered = e.select(
            self._has_lasted(record), e.load(self.of_loop(record, tracing.ENTERED)), -1
        )
        for value in (
            e.load(e.word(self._board, tracing.FIRST_THREAD)),
            self._rank,
            entered,
            state,
        ):
            self.note_input(value)
        number = e.binary(
            llvm.LShrOp, e.load(inputs), 64 - (64 * tracing.TRY_WORDS - 1).bit_length()
        )
        e.store(inputs, e.constant(0))
        word = e.word(self.log, e.plus(e.binary(llvm.LShrOp, number, 6), tracing.TRIES))
        bit = e.binary(llvm.ShlOp, e.constant(1), e.binary(llvm.AndOp, number, 63))
        with e.when(e.compare("eq", self._both(e.load(word), bit), 0)):
            e.store(word, e.binary(llvm.OrOp, e.load(word), bit))
            self.count(tracing.NOVELTIES, 1)

    def enter_loop(self, record: SSAValue) -> None:
        e = self._e
        e.store(self.of_loop(record, tracing.ENTERED), self._read(tracing.EPOCH))
        for word in (tracing.CHECKPOINT, tracing.CHECKPOINT_EPOCH):
            e.store(self.of_loop(record, word), e.constant(-1))

    def _has_lasted(self, record: SSAValue) -> SSAValue:
        """Returns whether the thread has been inside the loop for all of the last epoch."""
        e = self._e
        entered = e.load(self.of_loop(record, tracing.ENTERED))
        return e.compare("slt", e.plus(entered, 1), self._read(tracing.EPOCH))

    def repeat(self, record: SSAValue, state: SSAValue) -> None:
        """Notes a stall if the loop is in a cycle, which Brent's algorithm detects.

        A state that recurs while memory stays the same will recur for ever.
        """
        e, epoch = self._e, self._read(tracing.EPOCH)
        checkpoint = self.of_loop(record, tracing.CHECKPOINT)
        taken = self.of_loop(record, tracing.CHECKPOINT_EPOCH)
        is_valid = e.compare("sge", e.load(taken), self._read(tracing.STILL_SINCE))
        recurs = self._both(is_valid, e.compare("eq", e.load(checkpoint), state))
        self._note_stall(self._both(recurs, self._has_lasted(record)), e.constant(tracing.FOREVER))
        with e.when(e.compare("ne", e.load(taken), epoch)):
            e.store(checkpoint, state)
            e.store(taken, epoch)

    def should_skip(self, record: SSAValue, tries: SSAValue) -> SSAValue:
        """Returns whether to skip the remaining `tries` of a bounded wait.

        Skipping changes no result, since an iteration that changed nothing would only repeat.
        """
        e, permit = self._e, self._own(tracing.PERMITS)
        before = e.load(self.of_loop(record, tracing.WRITES_BEFORE))
        is_vain = self._both(e.compare("eq", before, self.all_changes()), e.compare("ne", tries, 0))
        is_vain = self._both(is_vain, self._has_lasted(record))
        tries = e.select(e.compare("ult", tries, tracing.FOREVER), tries, tracing.FOREVER)
        self._note_stall(is_vain, tries)
        # The permit is for the longest of the thread's loops, and not for a short one inside that.
        allowed = e.load(permit)
        is_long = e.compare("uge", tries, e.binary(llvm.LShrOp, allowed, 1))
        skips = self._both(is_vain, self._both(is_long, e.compare("ule", tries, allowed)))
        with e.when(skips):
            e.store(permit, e.constant(0))
        return skips


def _define_turn(backend: Backend) -> None:
    """Defines the code of a turn as one function, since a kernel may have thousands of atomics."""
    e = Emitter(_TURN, [POINTER, *[i64] * 4], i1)
    board, rank, *words = e.arguments
    thread = _Thread(e, board, rank)
    thread.tick()
    e.ret(thread.should_yield(*words))
    backend.define(e, "noinline")


def _define_end_try(backend: Backend) -> None:
    e = Emitter(_END_TRY, [POINTER, i64, i64, i64], None)
    board, rank, *words = e.arguments
    _Thread(e, board, rank).end_try(*words)
    e.ret()
    backend.define(e, "noinline")
