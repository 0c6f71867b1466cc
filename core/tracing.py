"""The contract between the race checker and the code that is compiled for it. Units are words.

The host runs such code a step at a time, with `STEPPER(parameters, launch, board)`. A board holds
the state of one block. The threads append events to one log, and call `FLUSH(log)` when it is full.
"""

from dataclasses import replace
from enum import IntEnum, StrEnum, auto
from typing import NamedTuple

from .atomic_support import CPU_ATOMICS, ptx_atomics
from .cpu_launch import BOARD_WORDS
from .geometry import MAX_THREADS
from .memory_model import Ordering, Scope
from .types import Space

STEPPER, FLUSH = "fencepost_step", "fencepost_flush"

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
    # The rest are not logged. A thread notes where it waits, or asks whether to let others run.
    BARRIER = auto()
    GRID_BARRIER = auto()
    WAIT = auto()
    TURN = auto()


WAITS = (Kind.BARRIER, Kind.GRID_BARRIER, Kind.WAIT)
CHANGES = (Kind.WRITE, Kind.COPY, Kind.STORE, Kind.UPDATE)
"""Those that show progress. A thread may well be waiting while it exchanges."""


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

    def text(self) -> str:
        """The array's name comes last, since only that may have spaces."""
        fields = *self[:5], "x".join(map(str, self.shape)) or "-", self.itemsize, self.array
        return " ".join(map(str, fields))

    @classmethod
    def parse(cls, text: str) -> "Traced":
        kind, order, scope, size, space, shape, itemsize, array = text.split(" ", 7)
        extents = () if shape == "-" else tuple(map(int, shape.split("x")))
        ordered = Kind(kind), Ordering(order), Scope(scope)
        return cls(*ordered, int(size), Space(space), array, extents, int(itemsize))


SITE = "trace"
"""What such a site has in place of an exception."""


class Step(IntEnum):
    START = auto()
    """Makes the block's threads, and runs each to its first turn."""
    RESUME = auto()
    """Runs those of the first `RESUMED` threads of `ORDER` whose state is among `WANTED`."""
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
HANDLES = PLACES + MAX_THREADS
STATES = HANDLES + MAX_THREADS
"""A byte for each thread. `SUMMARY` is all of them, or-ed."""
TRACED_BOARD_WORDS = STATES + MAX_THREADS // 8

# The log.
LOGGED, CHANGED, RANDOM, EVENTS = range(4)
EVENT_WORDS = 3
"""The thread above 32 bits for the site; an address; and an offset, a mask or a count."""
LOG_EVENTS = 1 << 16
LOG_WORDS = EVENTS + EVENT_WORDS * LOG_EVENTS
