"""Loads an object file into the process, and runs the kernel in it."""

import ctypes
import functools
import struct
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ...compiler.job import Artifact
from ...core.abi import cpu_launch, status
from ...core.errors import LaunchError
from ..cores import core_count
from ..device import LaunchConfig, LoadedKernel
from ..interop.borrowed import require_unmoved
from ..jit import link
from ..kernel_status import exception_from, write_output
from .pool import WorkerPool, WorkerTask
from .streams import submit

_WORKER_TYPE = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p)
_Status = ctypes.c_uint64 * status.STATUS_WORDS
_Record = ctypes.c_uint64 * status.RECORD_WORDS
_Launch = ctypes.c_uint64 * cpu_launch.LAUNCH_WORDS

_POLL_SECONDS = 0.1
_STOP_SECONDS = 1.0
"""How long to wait for a worker after Ctrl-C. A slower one keeps its memory alive by itself."""

_pool = WorkerPool()


class CpuKernel(LoadedKernel):
    """A kernel's object file, linked into the process.

    `imports` are the host functions that the code calls. Only the race checker's code has any.
    """

    def __init__(self, artifact: Artifact, imports: Mapping[str, int] = {}) -> None:
        super().__init__(artifact, cpu_launch.MOST_SHARED_BYTES)
        if artifact.symbol != cpu_launch.WORKER and not imports:
            raise LaunchError(
                f"`{artifact.name}` has been traced, so only the race checker can run it\n"
                "help: leave `trace-accesses` out of its pipeline, and use `with fp.check():`"
            )
        self.packer = struct.Struct(artifact.layout.codes)
        try:
            found = link(self, artifact.binary, [artifact.symbol, cpu_launch.FRAME_SIZE], imports)
        except RuntimeError as error:
            raise LaunchError(
                f"`{artifact.name}` cannot be loaded: {' '.join(str(error).split())}\n"
                "help: the bitcode of `fp.extern` may call only what it defines, or what this "
                "process has loaded"
            ) from None
        self.worker = _WORKER_TYPE(found[artifact.symbol])
        self.frame_size = ctypes.CFUNCTYPE(ctypes.c_int64)(found[cpu_launch.FRAME_SIZE])()
        """The size of each thread's coroutine frame, or 0 if threads never wait for each other."""

    def max_blocks(self, threads: int, shared_bytes: int) -> int:
        return max(core_count(), cpu_launch.RESIDENT_BLOCKS * self.artifact.cooperative)

    def launch(self, config: LaunchConfig, slots: Sequence[Any], owners: Sequence[Any]) -> None:
        self.packer.pack(0, 0, *slots)  # raises for a large int now, even inside a graph
        submit(config[1], lambda: self._run(config, slots, owners))

    def _run(self, config: LaunchConfig, slots: Sequence[Any], owners: Sequence[Any]) -> None:
        """Runs a launch to its end. Each worker thread takes blocks, a chunk at a time."""
        require_unmoved(owners)
        running, (geometry, _, shared_bytes) = CpuLaunch(self, config, slots), config
        blocks = geometry[0] * geometry[1] * geometry[2]
        workers = blocks if self.artifact.cooperative else min(blocks, core_count())
        # Blocks that may wait for each other have to start one by one.
        chunk = 1 if self.frame_size else max(1, min(blocks // (16 * workers), 256))
        running.launch[cpu_launch.CHUNK] = chunk
        shared_bytes += self.tiling.shared_bytes
        size = shared_bytes + -shared_bytes % cpu_launch.FRAME_ALIGNMENT
        size += self.frame_size * geometry[3] * geometry[4] * geometry[5]
        frames = np.empty(workers * size + cpu_launch.FRAME_ALIGNMENT, np.uint8)
        first = frames.ctypes.data + -frames.ctypes.data % cpu_launch.FRAME_ALIGNMENT
        work = functools.partial(self.worker, running.parameters, running.launch)
        tasks = [functools.partial(work, first + i * size) for i in range(workers)]
        running.run(tasks, keeping=(owners, frames))
        running.report()


class CpuLaunch:
    """One launch: its parameters, and the memory in which it leaves an exception and its output."""

    def __init__(self, kernel: CpuKernel, config: LaunchConfig, slots: Sequence[Any]) -> None:
        self._kernel, self._token, self.is_interrupted = kernel, next(kernel.tokens), False
        self._block, self._record = _Status(), _Record()
        self._flag = status.FLAGS + self._token % status.FLAG_COUNT
        self._output = np.zeros(status.OUTPUT_WORDS * kernel.artifact.prints, np.uint64)
        self._block[status.RECORD_ADDRESS] = ctypes.addressof(self._record)
        self._block[status.OUTPUT_ADDRESS] = self._output.ctypes.data
        self.parameters = kernel.packer.pack(ctypes.addressof(self._block), self._token, *slots)
        self.launch = _Launch(*config[0])
        self.launch[cpu_launch.DYNAMIC_BYTES] = config[2] + kernel.tiling.shared_bytes

    def stop(self) -> None:
        """Sets the failure flag, so that the threads stop at their next block, barrier or loop."""
        self._block[self._flag] = self._token

    def has_stopped(self) -> bool:
        return self._block[self._flag] == self._token

    def run(self, tasks: Sequence[Callable[[], object]], keeping: object) -> None:
        """Runs each task on a worker thread, and waits for all of them.

        After Ctrl-C a worker may outlive this call, so each holds on to `keeping`.
        """

        def work(task: Callable[[], object], _alive: object = (self, keeping)) -> None:
            task()

        running = [WorkerTask(functools.partial(work, task)) for task in tasks]
        try:
            for task in running:
                _pool.submit(task)
            _wait(running, self.launch)
        except BaseException:
            self.is_interrupted = True
            self.stop()
            for task in [task for task in running if not task.cancel()]:
                task.wait(_STOP_SECONDS)
            raise

    def write_output(self) -> None:
        if wanted := self._block[status.OUTPUT_CURSOR]:
            write_output(self._output[:wanted].tolist(), wanted, lambda _: self._kernel.artifact)

    def reset(self) -> None:
        """Forgets the output and any failure, so that the race checker can run the launch again."""
        self._output[: self._block[status.OUTPUT_CURSOR]] = 0
        for word in status.CLAIM, status.OUTPUT_CURSOR, self._flag:
            self._block[word] = 0
        ctypes.memset(self._record, 0, ctypes.sizeof(self._record))

    def raiser(self) -> tuple[int, ...] | None:
        """Returns the indices of the thread and the block that raised an exception, if one did."""
        places = (self._record[at : at + 3] for at in (status.RECORD_THREAD, status.RECORD_BLOCK))
        return sum(map(tuple, places), ()) if self._record[status.RECORD_TOKEN] else None

    def report(self) -> None:
        """Prints the kernel's output, and raises its exception, if it had one."""
        self.write_output()
        if self._record[status.RECORD_TOKEN]:
            raise exception_from(self._record[:], self._kernel.artifact)


def _wait(running: Sequence[WorkerTask], launch: Any) -> None:
    """Waits for the workers, and declares a deadlock if all that remain stay stalled."""
    seen, since = None, 0.0
    for task in reversed(running):
        while not task.wait(_POLL_SECONDS):
            stalled, left = launch[cpu_launch.STALLED], sum(not each.is_done for each in running)
            if stalled != seen or stalled % cpu_launch.WENT_ON < left:
                seen, since = stalled, time.monotonic()
            elif time.monotonic() - since > cpu_launch.DEADLOCK_SECONDS:
                launch[cpu_launch.DEADLOCK] = 1
