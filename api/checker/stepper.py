"""Starts and resumes the blocks of a traced kernel. A subclass decides in which order."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from fencepost.checker.blocks import BlockState, Hang
from fencepost.checker.kernels.shadow import PAGE_BYTES
from fencepost.core.abi import cpu_launch, tracing
from fencepost.core.abi.cpu_launch import AT_BARRIER, DONE
from fencepost.core.abi.tracing import StepperCommand
from fencepost.runtime.device import Geometry


class TracedCode(NamedTuple):
    """What the scheduler needs to know about a compiled kernel."""

    step: Callable[[int], None]
    """Runs one step of the block whose board is at the given address."""
    frame_bytes: int
    """The size of one thread's coroutine frame."""
    shared_bytes: int
    dynamic_bytes: int
    grid_barriers: frozenset[int]
    """The sites of the kernel's grid barriers."""


class Observer(Protocol):
    """What the scheduler needs from the reader of the log."""

    def log_barrier(self, thread: int, site: int) -> None:
        """Logs that the barrier at `site` opens for the block of `thread`, or for the grid."""

    def has_failed(self) -> bool: ...

    def polls_the_same_atomics(self) -> bool:
        """Returns whether the threads have used no new atomic location since the last call."""
        ...


def _padded(size: int) -> int:
    """Rounds up to whole pages of shadow memory, so that no two blocks share a page."""
    return size + -size % PAGE_BYTES


class Stepper(ABC):
    """Runs one launch on one host thread. It owns the blocks' shared memory and frames."""

    def __init__(self, code: TracedCode, geometry: Geometry, log: Any) -> None:
        self._code, self._grid, self._log = code, geometry[:3], log.data
        self._log_address = log.ctypes.data
        self._threads, self._blocks = math.prod(geometry[3:]), math.prod(geometry[:3])
        most = self._blocks if code.grid_barriers else cpu_launch.RESIDENT_BLOCKS
        self._max_running = min(self._blocks, most)
        sizes = code.shared_bytes, code.dynamic_bytes, code.frame_bytes * self._threads
        self._sizes = [*map(_padded, sizes)]
        self._memory = np.zeros(self._max_running * sum(self._sizes) + PAGE_BYTES, np.uint8)
        start = _padded(self._memory.ctypes.data)
        self.addresses = range(start, start + self._max_running * sum(self._sizes))
        self._running: list[BlockState] = []
        self._spare: list[BlockState] = []

    @abstractmethod
    def run(self, observer: Observer) -> Hang | None:
        """Runs until all blocks have ended or the launch fails. Returns the hang, if it hangs."""

    @abstractmethod
    def run_others(self, board: int, rank: int) -> None:
        """Runs other threads on top of one that cannot be suspended, as inside recursion."""

    @abstractmethod
    def _some_order(self) -> int:
        """Returns the address of an array with each rank of a block once."""

    def _start(self, number: int) -> None:
        """Starts the block with this flat index, reusing the state of an ended block if it can."""
        if self._spare:
            block = self._spare.pop()
        else:
            block, at = (
                BlockState(self._threads),
                self.addresses[len(self._running) * sum(self._sizes)],
            )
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
        self._step(block, StepperCommand.START)

    def _step(self, block: BlockState, step: StepperCommand) -> None:
        block.words[tracing.STEP] = step
        self._code.step(block.address)

    def _resume(self, block: BlockState, states: int, count: int, order: int | None = None) -> None:
        """Resumes the threads that are in one of `states`, among the first `count` of an order.

        `order` is the address of an array of ranks. By default it is `_some_order()`.
        """
        words = block.words
        words[tracing.WANTED], words[tracing.RESUMED] = states, count
        words[tracing.ORDER] = order or self._some_order()
        self._step(block, StepperCommand.RESUME)

    def _open_barrier(self, block: BlockState) -> None:
        """Publishes the count of a counting barrier, and resumes the threads that wait at it."""
        words, block.grid_barrier, block.is_quiet = block.words, None, False
        words[cpu_launch.COUNT], words[cpu_launch.TALLY] = words[cpu_launch.TALLY], 0
        self._resume(block, AT_BARRIER, self._threads)

    def _pass_barrier(self, block: BlockState, observer: Observer) -> bool:
        """Opens the barrier that a whole block waits at, or notes that it is the grid's.

        Returns False if the block's threads wait at different barriers.
        """
        sites = block.places[block.states != DONE]
        if (site := int(sites[0])) != sites.min() or site != sites.max():
            return False
        if site in self._code.grid_barriers:
            block.grid_barrier = site
        else:
            observer.log_barrier(block.words[tracing.FIRST_THREAD], site)
            self._open_barrier(block)
        return True

    def _is_at_grid_barrier(self) -> bool:
        return bool(self._running) and all(x.grid_barrier is not None for x in self._running)

    def _pass_grid_barrier(self, observer: Observer) -> bool:
        """Opens the grid's barrier. Returns False if the blocks wait at different ones."""
        site, *others = {block.grid_barrier for block in self._running}
        if not others:
            observer.log_barrier(0, site or 0)
            for block in self._running:
                self._open_barrier(block)
        return not others
