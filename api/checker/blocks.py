"""The host's view of a running block, and of where its threads wait."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from fencepost.core.abi import tracing
from fencepost.core.abi.cpu_launch import IDLE, SPINNING

RUNNABLE = SPINNING | IDLE
"""The states of a thread that has yielded, and needs no other thread in order to be resumed."""
_RUNNING = 16
"""A state that no step asks for."""
_IDLE_AS_SPINNING = bytes.maketrans(bytes([IDLE]), bytes([SPINNING]))


class Block:
    """A board, which one block after another uses."""

    def __init__(self, threads: int) -> None:
        board = self._board = np.zeros(tracing.TRACED_BOARD_WORDS, np.int64)
        self.address, self.words = board.ctypes.data, board.data
        self.states = board[tracing.STATES :].view(np.uint8)[:threads]
        self.places = board[tracing.PLACES :][:threads]
        self.stalls = board[tracing.STALLS :][:threads]
        self.permits = board[tracing.PERMITS :][:threads]
        self.grid_barrier: int | None = None
        """The one that all its threads wait at."""
        self.is_quiet = False
        """Whether all its threads were run in its last turn, and none went on."""
        self.delay = 0
        """The sweeps for which only the `undelayed` threads run."""
        self.undelayed: tuple[int, int] = 0, 0
        """How many they are, and the address of their ranks."""

    def reset(self, first_thread: int) -> None:
        self.words[tracing.FIRST_THREAD], self.is_quiet, self.delay = first_thread, False, 0
        self._board[tracing.VISITS :][: tracing.VISIT_WORDS] = self.permits[:] = 0

    @property
    def summary(self) -> int:
        """The states of all its threads, or-ed."""
        return self.words[tracing.SUMMARY]

    def waits(self) -> bytes:
        """What each thread waits for. It is the same in the middle of a try as at its end."""
        return self.states.tobytes().translate(_IDLE_AS_SPINNING)

    @contextmanager
    def running(self, rank: int) -> Generator[None]:
        """Keeps a thread that is on the stack from being resumed."""
        state, self.states[rank] = self.states[rank], _RUNNING
        try:
            yield
        finally:
            self.states[rank] = state


class Waiter(NamedTuple):
    """The first of the threads that wait at one site."""

    site: int
    thread: int
    threads: int


class Stuck(NamedTuple):
    waiters: list[Waiter]
    at_other_barriers: bool = False
    is_certain: bool = True
    unstarted: int = 0


def waiters_in(blocks: Sequence[Block]) -> list[Waiter]:
    found: dict[int, Waiter] = {}
    for block in sorted(blocks, key=lambda block: block.words[tracing.FIRST_THREAD]):
        for rank in np.flatnonzero(block.states).tolist():
            site = int(block.places[rank])
            first = found.get(site, Waiter(site, block.words[tracing.FIRST_THREAD] + rank, 0))
            found[site] = first._replace(threads=first.threads + 1)
    return list(found.values())
