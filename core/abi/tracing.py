"""The contract between the race checker and the code that is compiled for it.

The host runs such code a step at a time, with `STEPPER(parameters, launch, board)`. The board holds
the state of one block (see `cpu_launch.py`). Threads append events to one log, and call
`FLUSH(log)` when it is full. A thread that cannot be suspended calls `RUN_OTHERS(log, board, rank)`
instead.

A *turn* is a point at which the checker may switch threads. An *epoch* is a period of the schedule,
whose length the host chooses. All offsets and sizes in the board and the log count 64-bit words.
"""

from dataclasses import replace
from enum import IntEnum, StrEnum, auto
from typing import NamedTuple

from ..targets.atomic_support import CPU_ATOMICS, ptx_atomics
from ..targets.geometry import MAX_THREADS
from ..targets.memory_model import Ordering, Scope
from ..types.value_types import Space
from .cpu_launch import BOARD_WORDS

STEPPER, FLUSH, RUN_OTHERS = "fencepost_step", "fencepost_flush", "fencepost_run_others"

_GPU = ptx_atomics(90)
CHECKED_ATOMICS = replace(
    _GPU, operations=CPU_ATOMICS.operations, compare_exchange_bits=CPU_ATOMICS.compare_exchange_bits
)
"""The atomics that are native while a user's pass is being checked.

The scopes and fences are those of a GPU, since the CPU widens every scope, which would hide races.
The operations are those of the CPU, which never touch a narrow element's neighbours.
"""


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
    # The rest are not logged. They tell the scheduler where a thread waits, and if it is stuck.
    BARRIER = auto()
    GRID_BARRIER = auto()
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
    # The first word of each of these is the address of a loop's record.
    ENTER_LOOP = auto()
    BEGIN_TRY = auto()
    """An iteration begins, in a loop that waits for a bounded number of iterations."""
    REPEAT = auto()
    """An iteration has ended. The second word hashes the state that decides what the loop does."""
    SKIP_TRIES = auto()
    """Asks whether to skip the remaining iterations, which would all repeat the last one.

    The second word is their number, or 0 if the last one changed the loop's state.
    """


WAITS = (Kind.BARRIER, Kind.GRID_BARRIER, Kind.WAIT)
QUESTIONS = (Kind.TURN, Kind.SKIP_TRIES)
"""The kinds whose op has a result."""
PLAIN_WRITES = (Kind.WRITE, Kind.COPY)
ATOMIC_WRITES = (Kind.STORE, Kind.UPDATE, Kind.EXCHANGE)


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
VISITS, VISIT_WORDS = PERMITS + MAX_THREADS, 256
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
"""The number of all turns and waits passed."""
RANDOM = 5
"""The state of the random generator that decides whether a turn yields."""
# The host steers the threads with these:
DECAY = 6
"""A turn's interval grows by 1 for every `2**DECAY` visits."""
HURRY = 7
"""If set, atomics inside loops that wait do not yield."""
EPOCH = 8
STILL_SINCE = 9
"""The first epoch since memory last changed."""
EVENTS = 10
"""Where the events start."""
EVENT_WORDS = 3
"""An event is `thread << 32 | site`, then an address, then an offset, a mask or a count."""
LOG_EVENTS = 1 << 16
LOG_WORDS = EVENTS + EVENT_WORDS * LOG_EVENTS
