"""The contract between the race checker and the code that is compiled for it. Units are words.

The host runs such code a step at a time, with `STEPPER(parameters, launch, board)`. A board holds
the state of one block. The threads append events to one log, and call `FLUSH(log)` when it is full.
A thread that cannot be suspended calls `RUN_OTHERS(log, board, rank)` instead.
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
"""What atomics are legalized to for a user's pass that the checker has to judge.

The scopes and fences are those of a GPU, since the CPU widens every scope, which would hide races.
The operations are those of the CPU, which never touch a narrow element's neighbours.
"""


class Kind(StrEnum):
    """What a `kernel.trace` tells the checker."""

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
    """Which index of a shape the thread has."""
    # The rest are not logged. They tell the scheduler where a thread waits, and whether in vain.
    BARRIER = auto()
    GRID_BARRIER = auto()
    WAIT = auto()
    TURN = auto()
    """Asks whether to let other threads run.

    Its words are 1 inside a loop that waits, and its interval: the least mean number of visits for
    one yield, or 0 to yield always.
    """
    RUN_OTHERS = auto()
    """Lets other threads run on top of this one's stack."""
    CHANGE = auto()
    """An op has had an effect. Its words are 1 if it may be a poll, and 1 if anything changed."""
    # The first word of each of these is the address of a loop's record.
    ENTER_LOOP = auto()
    BEGIN_TRY = auto()
    """An iteration of a wait with a bound begins."""
    REPEAT = auto()
    """An iteration has ended. The number is a hash of the state that decides what the loop does."""
    SKIP_TRIES = auto()
    """Asks whether to skip the remaining iterations, which would all be like the last one.

    The number is how many there are, or 0 if the last one changed the loop's state.
    """


WAITS = (Kind.BARRIER, Kind.GRID_BARRIER, Kind.WAIT)
QUESTIONS = (Kind.TURN, Kind.SKIP_TRIES)
"""The kinds that have a result."""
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
    """One `kernel.trace`. Its text is the `help` of its site."""

    kind: Kind
    order: Ordering = Ordering.RELAXED
    scope: Scope = Scope.DEVICE
    size: int = 0
    space: Space = Space.GLOBAL
    array: str = ""
    """The parameter, or the shared or local array, that is accessed; if that is known."""
    shape: tuple[int, ...] = ()
    itemsize: int = 0
    """Of that shared or local array, into which an event then has the offset."""
    source: SourceAtomic | None = None
    """What the source has at this place, if passes have made something else of it."""

    def text(self) -> str:
        """The array's name comes last, since only that may have spaces."""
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
"""What such a site has in place of an exception."""


class Step(IntEnum):
    START = auto()
    """Makes the block's threads, and runs each to its first turn."""
    RESUME = auto()
    """Runs those of the first `RESUMED` threads of `ORDER` whose state is among `WANTED`.

    `RESUMED` has to be at least 1.
    """
    MEET = auto()
    """Lets through the lanes that have met."""


# The board goes on where that of a plain launch ends.
STEP, WANTED, RESUMED, SUMMARY, LOG, FIRST_THREAD, SHARED, DYNAMIC, FRAMES, POSITION = range(
    BOARD_WORDS, BOARD_WORDS + 10
)
ORDER = POSITION + 3
"""The address of the threads' ranks, shuffled."""
PLACES = ORDER + 1
"""For each thread, the site where it last waited."""
STALLS = PLACES + MAX_THREADS
"""For each thread, what it has done in this epoch, which is a period that the host chooses.

It is 0 if the thread has not run, and `HAS_RUN` if it may be getting on. A larger number counts the
iterations that are left of a loop which it repeats in vain, and is `FOREVER` if that has no bound.
"""
HAS_RUN, FOREVER = 1, 1 << 62
PERMITS = STALLS + MAX_THREADS
"""For each thread, about how many iterations it may skip once; or 0."""
VISITS, VISIT_WORDS = PERMITS + MAX_THREADS, 256
"""How often the block has passed each turn, by its site modulo `VISIT_WORDS`."""
HANDLES = VISITS + VISIT_WORDS
STATES = HANDLES + MAX_THREADS
"""A byte for each thread. `SUMMARY` is all of them, or-ed."""
TRACED_BOARD_WORDS = STATES + MAX_THREADS // 8

# A loop's record, which each thread has in its local memory.
ENTERED, CHECKPOINT, CHECKPOINT_EPOCH, WRITES_BEFORE, LOOP_WORDS = range(5)
"""The epoch in which the thread entered the loop; a hash of an earlier state, and its epoch; and
the count of all changes to memory when the present iteration began."""

# The log. The threads count in its first words, and the host steers them with the next.
LOGGED, CHANGES, POLL_CHANGES, MOVES, TICKS, RANDOM = range(6)
"""The events in the log; the writes that changed memory, with those that may be polls apart; the
turns passed outside loops that wait; all turns and waits passed; and a generator's state."""
DECAY, HURRY, EPOCH, STILL_SINCE, EVENTS = range(6, 11)
"""The binary logarithm of the visits that add 1 to a turn's interval; whether atomics in waits have
stopped yielding; this epoch; and the first epoch since memory last changed."""
EVENT_WORDS = 3
"""The thread above 32 bits for the site; an address; and an offset, a mask or a count."""
LOG_EVENTS = 1 << 16
LOG_WORDS = EVENTS + EVENT_WORDS * LOG_EVENTS
