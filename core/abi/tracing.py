"""The contract between the race checker and the code that is compiled for it.

The host runs such code a step at a time, with `STEPPER(parameters, launch, board)`. The board holds
the state of one block (see `cpu_launch.py`). Threads append events to one log, and call
`FLUSH(log)` when it is full. A thread that cannot be suspended calls `RUN_OTHERS(log, board, rank)`
instead.

Memory holds the newest value of each location. Before an atomic access, the thread writes a
*request* in the log and calls `ANALYSE`, which chooses the write that the access comes after. If
that is not the newest, the thread puts its value in memory for the length of the access.

A *turn* is a point at which the checker may switch threads. An *epoch* is a period of the schedule,
whose length the host chooses. All offsets and sizes in the board and the log count 64-bit words.
"""

from dataclasses import replace
from enum import IntEnum, StrEnum, auto
from typing import NamedTuple

from ..targets.atomic_support import CPU_ATOMICS, AtomicSupport
from ..targets.geometry import MAX_THREADS
from ..targets.memory_model import Ordering, Scope
from ..types.value_types import Space
from .cpu_launch import BOARD_WORDS

STEPPER, FLUSH, RUN_OTHERS = "fencepost_step", "fencepost_flush", "fencepost_run_others"
ANALYSE = "fencepost_analyse"
"""The `cpu_launch.WORKER` of the analysis, which is itself a kernel."""


def checked_atomics(support: AtomicSupport) -> AtomicSupport:
    """Returns a target's atomics, as they are legalized before a kernel is traced.

    A narrow element keeps atomics of its own, as on the CPU. Those on the word around it would seem
    to race with every plain access to its neighbours.
    """
    narrow = {(update, type) for update, type in CPU_ATOMICS.operations if type.size < 4}
    return replace(
        support,
        operations=support.operations | narrow,
        compare_exchange_bits=support.compare_exchange_bits | {8, 16},
    )


class Kind(StrEnum):
    """The kind of event that a `kernel.trace` op reports to the checker."""

    READ = auto()
    WRITE = auto()
    COPY = auto()
    """The write of an asynchronous copy."""
    LOAD = auto()
    STORE = auto()
    UPDATE = auto()
    EXCHANGE = auto()
    """An exchange, or another update that changes nothing when it is repeated."""
    FENCE = auto()
    WARP_SYNC = auto()
    COMMIT = auto()
    AWAIT_COPIES = auto()
    INDEX = auto()
    """Reports which index of a `k.over(shape)` launch the thread is running."""
    ITERATION = auto()
    """In stepped code, an iteration of a waiting loop begins, or ends in the same state.

    The first word numbers the loop, and the second is 1 at the end.
    """
    # The scheduler logs these two when it opens the barrier.
    BARRIER = auto()
    GRID_BARRIER = auto()
    # These are requests. Their words are an address, and the bits that a compare-exchange expects.
    BEFORE_LOAD = auto()
    BEFORE_STORE = auto()
    BEFORE_UPDATE = auto()
    BEFORE_COMPARE = auto()
    BEFORE_FENCE = auto()
    AFTER_ACCESS = auto()
    """In stepped code, these two mark a seq_cst fence and the end of a seq_cst access."""
    # The rest are not logged. They tell the scheduler where a thread waits, and if it is stuck.
    WAIT = auto()
    TURN = auto()
    """Asks whether to yield to other threads.

    The first word is 1 inside a loop that waits. The second is the interval: on average the thread
    yields at most once in so many visits, or always if it is 0.
    """
    RUN_OTHERS = auto()
    """Lets other threads run on top of this one's stack."""
    CHANGE = auto()
    """Reports a write. Its two words say whether it may be a poll, and whether memory changed."""
    INPUT = auto()
    """The first word hashes a value from outside the thread that decides what a loop does."""
    UNKNOWN_EFFECT = auto()
    """The thread does something that may be progress, whatever its inputs were."""
    # The first word of each of these is the address of a loop's record.
    ENTER_LOOP = auto()
    BEGIN_TRY = auto()
    """An iteration begins, in a loop that waits for a bounded number of iterations."""
    REPEAT = auto()
    """An iteration has ended. The second word hashes the state that decides what the loop does."""
    END_TRY = auto()
    """The same, at every iteration, to count those whose state or inputs are new to the thread."""
    SKIP_TRIES = auto()
    """Asks whether to skip the remaining iterations, which would all repeat the last one.

    The second word is their number, or 0 if the last one changed the loop's state.
    """


QUESTIONS = (Kind.TURN, Kind.SKIP_TRIES)
"""The kinds whose op has a result."""
PLAIN_WRITES = (Kind.WRITE, Kind.COPY)
ATOMIC_WRITES = (Kind.STORE, Kind.UPDATE, Kind.EXCHANGE)
ATOMICS = (Kind.LOAD, *ATOMIC_WRITES)
BEFORE_ATOMICS = (Kind.BEFORE_LOAD, Kind.BEFORE_STORE, Kind.BEFORE_UPDATE, Kind.BEFORE_COMPARE)
REQUESTS = (*BEFORE_ATOMICS, Kind.BEFORE_FENCE, Kind.AFTER_ACCESS)


class SourceAtomic(NamedTuple):
    """An atomic access or a fence, as it was before any pass had run."""

    kind: Kind
    order: Ordering
    scope: Scope

    def text(self) -> str:
        return " ".join(self)

    @classmethod
    def parse(cls, text: str) -> "SourceAtomic":
        kind, order, scope = text.split(" ")
        return cls(Kind(kind), Ordering(order), Scope(scope))


class Traced(NamedTuple):
    """Describes one `kernel.trace` op. Its text form is stored as the `help` of the op's site."""

    kind: Kind
    order: Ordering = Ordering.RELAXED
    scope: Scope = Scope.DEVICE
    size: int = 0
    space: Space = Space.GLOBAL
    array: str = ""
    """The name of the parameter, shared array or local array that is accessed, if it is known."""
    shape: tuple[int, ...] = ()
    itemsize: int = 0
    """With `shape`, describes a shared or local array. An event then has the offset into it."""
    source: SourceAtomic | None = None
    """The atomic that the user wrote here, if passes have rewritten it."""

    def text(self) -> str:
        """Returns the text form. The array's name comes last, since only it may contain spaces."""
        fields = *self[:5], "x".join(map(str, self.shape)) or "-", self.itemsize, self.array
        return (f"({self.source.text()}) " if self.source else "") + " ".join(map(str, fields))

    @classmethod
    def parse(cls, text: str) -> "Traced":
        source = None
        if text.startswith("("):
            first, text = text[1:].split(") ", 1)
            source = SourceAtomic.parse(first)
        kind, order, scope, size, space, shape, itemsize, array = text.split(" ", 7)
        extents = () if shape == "-" else tuple(map(int, shape.split("x")))
        ordered = Kind(kind), Ordering(order), Scope(scope)
        return cls(*ordered, int(size), Space(space), array, extents, int(itemsize), source)


SITE = "trace"
"""What the site of a `kernel.trace` holds in place of an exception's name."""


class StepperCommand(IntEnum):
    """What one call of `STEPPER` does."""

    START = auto()
    """Creates the block's threads, and runs each to its first turn."""
    RESUME = auto()
    """Resumes those of the first `RESUMED` threads in `ORDER` whose state is among `WANTED`.

    `RESUMED` has to be at least 1.
    """
    MEET = auto()
    """Resumes each group of lanes that have all arrived at one warp operation."""


# Indices into the board, after those of a launch that is not checked.
STEP, WANTED, RESUMED, SUMMARY, LOG, FIRST_THREAD, SHARED, DYNAMIC, FRAMES, POSITION = range(
    BOARD_WORDS, BOARD_WORDS + 10
)
ORDER = POSITION + 3
"""The address of an array of the threads' ranks, in shuffled order."""
PLACES = ORDER + 1
"""For each thread, the site where it last waited."""
STALLS = PLACES + MAX_THREADS
"""For each thread, whether it has made progress in this epoch.

It is 0 if the thread has not run, and `HAS_RUN` if it may be making progress. A larger number
counts the remaining iterations of a loop that repeats without effect, and is `FOREVER` if that loop
has no bound.
"""
HAS_RUN, FOREVER = 1, 1 << 62
PERMITS = STALLS + MAX_THREADS
"""For each thread, about how many iterations the host allows it to skip, once; or 0."""
INPUTS = PERMITS + MAX_THREADS
"""For each thread, a hash of its inputs since an iteration last ended."""
VISITS, VISIT_WORDS = INPUTS + MAX_THREADS, 256
"""How often the block has passed each turn, by its site modulo `VISIT_WORDS`."""
HANDLES = VISITS + VISIT_WORDS
STATES = HANDLES + MAX_THREADS
"""A byte for each thread's coroutine state. `SUMMARY` is the `or` of them all."""
TRACED_BOARD_WORDS = STATES + MAX_THREADS // 8

# Indices into a loop's record, which each thread keeps in its local memory.
ENTERED = 0
"""The epoch in which the thread entered the loop."""
CHECKPOINT, CHECKPOINT_EPOCH = 1, 2
"""The hash of an earlier state of the loop, and the epoch in which it was taken."""
WRITES_BEFORE = 3
"""The count of all changes to memory when the present iteration began."""
LOOP_WORDS = 4

# Indices into the log. The threads update these words:
LOGGED = 0
"""The number of events in the log."""
CHANGES, POLL_CHANGES = 1, 2
"""The number of writes that changed memory. Those that may be polls are counted separately."""
MOVES = 3
"""The number of turns passed outside loops that wait."""
TICKS = 4
"""The number of all turns, waits and fences passed."""
RANDOM = 5
"""The state of the random generator that decides whether a turn yields."""
NOVELTIES = 6
"""The number of iterations whose state and inputs were not yet among `TRIES`."""
# The host steers the threads with these:
DECAY = 7
"""A turn's interval grows by 1 for every `2**DECAY` visits."""
HURRY = 8
"""If set, atomics inside loops that wait do not yield."""
EPOCH = 9
STILL_SINCE = 10
"""The first epoch since memory last changed in a way that could end a wait."""
ANALYSIS_PARAMETERS, ANALYSIS_LAUNCH = 11, 12
"""The addresses that `ANALYSE` takes."""
# A thread makes a request with these:
IS_ASKING, WHO, ADDRESS, EXPECTED = range(13, 17)
"""The analysis clears `IS_ASKING` when it has answered. `WHO` is as in an event."""
DEPTH = 17
"""The answer: how many newer writes of the location the access comes before."""
NEWEST, CHOSEN, WRITTEN = 18, 20, 22
"""Two words each: the bits in memory, those that the access is to find, and those that it left."""
TRIES, TRY_WORDS = 24, 1 << 17
"""A set of bits, indexed by the hash of an iteration's thread, state and inputs."""
EVENTS = TRIES + TRY_WORDS
"""Where the events start."""
EVENT_WORDS = 3
"""An event is `thread << 32 | site`, then an address, then an offset, a mask or a count.

An atomic access has its `DEPTH` above the 32 bits of its offset.
"""
LOG_EVENTS = 1 << 16
