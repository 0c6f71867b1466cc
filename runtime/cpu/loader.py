"""Loads an object file into the process, and runs the kernel in it."""

import ctypes
import functools
import importlib
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...compiler.job import Artifact
from ...core import cpu_launch, status
from ..device import Geometry, Loaded
from ..reports import exception_from, write_output
from .pool import Pool, core_count

_WORKER_TYPE = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p)
_Status = ctypes.c_uint64 * status.STATUS_WORDS
_Record = ctypes.c_uint64 * status.RECORD_WORDS
_Launch = ctypes.c_uint64 * cpu_launch.LAUNCH_WORDS

_pool = Pool()
_linking = threading.Lock()


@functools.cache
def _jit() -> tuple[Any, Any]:
    binding: Any = importlib.import_module("llvmlite.binding")
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    # ORC raises on a missing symbol, where MCJIT would crash.
    return binding, binding.create_lljit_compiler(suppress_errors=True)


class CpuKernel(Loaded):
    def __init__(self, artifact: Artifact) -> None:
        super().__init__(artifact)
        with _linking:
            binding, jit = _jit()
            builder = (
                binding.JITLibraryBuilder().add_object_img(artifact.binary).add_current_process()
            )
            builder.export_symbol(artifact.symbol).export_symbol(cpu_launch.FRAME_SIZE)
            self._library = builder.link(jit, f"kernel{self.identity}")
        self._worker = _WORKER_TYPE(self._library[artifact.symbol])
        self._frame_size = ctypes.CFUNCTYPE(ctypes.c_int64)(self._library[cpu_launch.FRAME_SIZE])()

    def launch(self, geometry: Geometry, slots: Sequence[Any], owners: object) -> None:
        token, block, record = next(self.tokens), _Status(), _Record()
        parameters = self.packer.pack(ctypes.addressof(block), token, *slots)
        output = np.zeros(status.OUTPUT_WORDS * self.artifact.prints, np.uint64)
        block[status.RECORD_ADDRESS] = ctypes.addressof(record)
        block[status.OUTPUT_ADDRESS] = output.ctypes.data

        blocks = geometry[0] * geometry[1] * geometry[2]
        workers = min(blocks, core_count())
        # Blocks that may wait for each other have to start one by one.
        chunk = 1 if self._frame_size else max(1, min(blocks // (16 * workers), 256))
        launch = _Launch(*geometry, chunk)
        size = self._frame_size * geometry[3] * geometry[4] * geometry[5]
        frames = np.empty(workers * size + cpu_launch.FRAME_ALIGNMENT, np.uint8)
        first = frames.ctypes.data + -frames.ctypes.data % cpu_launch.FRAME_ALIGNMENT

        def work(worker: int, _alive: object = (owners, frames, block, record, output)) -> None:
            self._worker(parameters, launch, first + worker * size)

        running: list[threading.Lock] = []
        try:
            running += (_pool.submit(functools.partial(work, i), workers) for i in range(workers))
            while running:
                with running[-1]:
                    running.pop()
        except BaseException:  # Ctrl-C: the workers stop at their next block, barrier or spin
            block[status.FLAGS + token % status.FLAG_COUNT] = token
            for lock in running:
                lock.acquire()
            raise

        if wanted := block[status.OUTPUT_CURSOR]:
            write_output(output[:wanted].tolist(), wanted, lambda _: self.artifact)
        if record[status.RECORD_TOKEN]:
            raise exception_from(record[:], self.artifact)
