"""The worker threads. They are our own, since kernels need a large stack of a known size."""

import os
import threading
from collections.abc import Callable
from queue import SimpleQueue

from ...core.cpu_launch import STACK_BYTES


def core_count() -> int:
    """The cores that this process may use."""
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


class Pool:
    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._tasks = SimpleQueue[tuple[Callable[[], None], threading.Lock]]()
        self._idle = threading.Semaphore(0)
        self._growing = threading.Lock()

    def submit(self, task: Callable[[], None]) -> threading.Lock:
        """Starts `task` at once, since others may wait for it. The lock is held until it ends."""
        if not self._idle.acquire(blocking=False):
            self._grow()
        running = threading.Lock()
        running.acquire()
        self._tasks.put((task, running))
        return running

    def _grow(self) -> None:
        with self._growing:
            usual = threading.stack_size(STACK_BYTES)
            try:
                threading.Thread(target=self._work, name="fencepost-cpu", daemon=True).start()
            finally:
                threading.stack_size(usual)

    def _work(self) -> None:
        while True:
            task, running = self._tasks.get()
            task()
            del task  # it keeps the launch's arrays alive
            self._idle.release()
            running.release()
