"""The worker threads. They are our own, since kernels need a large stack of a known size.

Ctrl-C can interrupt the launching thread between any two calls. So that thread changes the state
that it shares with the workers only by single calls into C, and never through `threading.Semaphore`
or the like.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from queue import SimpleQueue

from ...core.abi.cpu_launch import STACK_BYTES


class WorkerTask:
    """A function for a worker to call, which can be cancelled until it starts."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work = [work]
        """A worker and `cancel` race to pop this, and only one of them can win."""
        self.is_done = False
        self._ended = threading.Lock()
        self._ended.acquire()

    def cancel(self) -> bool:
        """Keeps the task from starting. Returns False if it has started already."""
        return self._take() is not None

    def _take(self) -> Callable[[], None] | None:
        try:
            return self._work.pop()
        except IndexError:
            return None

    def run(self) -> None:
        if work := self._take():
            work()

    def end(self) -> None:
        self.is_done = True
        self._ended.release()

    def wait(self, seconds: float) -> bool:
        """Returns whether the task has ended. It is safe to call again, even after an interrupt."""
        return self.is_done or self._ended.acquire(timeout=seconds)


class WorkerPool:
    """Daemon threads that are reused. The pool grows whenever none is idle."""

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._idle: list[SimpleQueue[WorkerTask]] = []
        """The inbox of each worker that has nothing to do."""
        self._growing = threading.Lock()

    def submit(self, task: WorkerTask) -> None:
        """Starts `task` at once, and never queues it, since running tasks may be waiting for it."""
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = self._grow()
        inbox.put(task)

    def _grow(self) -> SimpleQueue[WorkerTask]:
        """Starts a worker, and returns its inbox."""
        inbox = SimpleQueue[WorkerTask]()
        thread = threading.Thread(
            target=self._work, args=[inbox], name="fencepost-cpu", daemon=True
        )
        with self._growing:
            usual = threading.stack_size(STACK_BYTES)
            try:
                thread.start()
            finally:
                threading.stack_size(usual)
        return inbox

    def _work(self, inbox: SimpleQueue[WorkerTask]) -> None:
        _reset_floating_point_modes()
        while True:
            task = inbox.get()
            task.run()
            self._idle.append(inbox)
            task.end()


def _reset_floating_point_modes() -> None:
    """A thread inherits its parent's modes, which `torch.set_flush_denormal` may have changed."""
    if sys.platform == "linux" and (set_modes := getattr(ctypes.CDLL(None), "fesetenv", None)):
        set_modes(ctypes.c_void_p(-1))  # `FE_DFL_ENV`, in glibc and in musl
