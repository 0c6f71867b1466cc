"""The host's view of a running block, and the description of threads that cannot continue."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from fencepost.core.abi import tracing
from fencepost.core.abi.cpu_launch import IDLE, SPINNING

RUNNABLE = SPINNING | IDLE
"""The states of a thread that has yielded, and can be resumed without waiting for another."""
_RUNNING = 16
"""The state of a thread that is on the stack. No step resumes threads in this state."""
_IDLE_AS_SPINNING = bytes.maketrans(bytes([IDLE]), bytes([SPINNING]))


class BlockState:
    """The scheduler's state for one running block. It is reused when that block has ended.

    Most of it is in the *board*, the words that the host shares with the traced code.
    `core/abi/tracing.py` describes them.
    """

    def __init__(self, threads: int) -> None:
        board = self._board = np.zeros(tracing.TRACED_BOARD_WORDS, np.int64)
        self.address, self.words = board.ctypes.data, board.data
        self.states = board[tracing.STATES :].view(np.uint8)[:threads]
        self.places = board[tracing.PLACES :][:threads]
        self.stalls = board[tracing.STALLS :][:threads]
        self.permits = board[tracing.PERMITS :][:threads]
        self.grid_barrier: int | None = None
        """The site of the grid barrier at which all of the block's threads wait, if they do."""
        self.is_quiet = False
        """Whether all threads were run in the block's last time slice, and none made progress."""
        self.delay = 0
        """The number of sweeps left in which only the `undelayed` threads run."""
        self.undelayed: tuple[int, int] = 0, 0
        """The number of threads that run during a delay, and the address of their ranks."""

    def reset(self, first_thread: int) -> None:
        """Prepares this state for a new block, whose first thread has the given number."""
        self.words[tracing.FIRST_THREAD], self.is_quiet, self.delay = first_thread, False, 0
        self._board[tracing.VISITS :][: tracing.VISIT_WORDS] = self.permits[:] = 0
        self.grid_barrier = None

    @property
    def summary(self) -> int:
        """The bitwise `or` of the states of all the block's threads."""
        return self.words[tracing.SUMMARY]

    def waits(self) -> bytes:
        """Returns the threads' states, to be compared before and after a round.

        `IDLE` counts as `SPINNING`, so that a thread looks the same in the middle of a waiting
        loop's iteration as at its end.
        """
        return self.states.tobytes().translate(_IDLE_AS_SPINNING)

    @contextmanager
    def running(self, rank: int) -> Generator[None]:
        """Marks a thread that is on the stack, so that a nested step does not resume it."""
        state, self.states[rank] = self.states[rank], _RUNNING
        try:
            yield
        finally:
            self.states[rank] = state


class Waiter(NamedTuple):
    """The threads that wait at one site: `thread` is the first, and `threads` is their number."""

    site: int
    thread: int
    threads: int


class Hang(NamedTuple):
    """Describes a launch that cannot finish: a deadlock, or threads at different barriers."""

    waiters: list[Waiter]
    at_other_barriers: bool = False
    is_certain: bool = True
    """False if the deadlock was inferred from a long time without progress."""
    unstarted: int = 0
    """The number of blocks that have not started."""


def waiters_in(blocks: Sequence[BlockState]) -> list[Waiter]:
    """Groups the unfinished threads of `blocks` by the site at which they wait."""
    found: dict[int, Waiter] = {}
    for block in sorted(blocks, key=lambda block: block.words[tracing.FIRST_THREAD]):
        for rank in np.flatnonzero(block.states).tolist():
            site = int(block.places[rank])
            first = found.get(site, Waiter(site, block.words[tracing.FIRST_THREAD] + rank, 0))
            found[site] = first._replace(threads=first.threads + 1)
    return list(found.values())
