"""One GPU's status block, and the host memory in which its kernels leave exceptions and output."""

import ctypes
import time
from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...core.abi import status
from ..device import LoadedKernel, Turnstile
from ..kernel_status import exception_from, write_output
from . import driver
from .context import PrimaryContext
from .ordering import LEGACY, Allocation, StreamOrdering, StreamUsage

_INBOXES, _INBOX_BYTES = 16, 256
_FEW_KERNELS = 32
"""So many kernels may stay loaded only because no `collect` has seen that they have ended."""


class Mailbox:
    """Receives exceptions and printed output from one GPU's kernels; see `core.abi.status`."""

    def __init__(self, context: PrimaryContext, ordering: StreamOrdering) -> None:
        self._context, self._ordering = context, ordering
        self.lock = ordering.lock
        """No kernel may start while the mailbox is being emptied, so a launch holds this lock."""
        self.turnstile = (ctypes.c_int64 * len(Turnstile))(0, 0, 1)
        """A native launch passes this instead, which takes less time."""
        self.launched: dict[int, LoadedKernel] = {}
        """The kernels that may still be running, by identity. This also keeps them loaded."""
        self.address = int(context.call("cuMemAlloc", 8 * status.STATUS_WORDS))
        self.grid_barrier = Allocation(StreamUsage(LEGACY, is_exclusive=True))
        """Stands for the status block's one grid barrier, so that cooperative launches take turns.
        """
        self._initial = np.zeros(status.STATUS_WORDS, np.uint64)
        self._record = self._map(status.RECORD_WORDS, status.RECORD_ADDRESS)
        self._output: Any = None
        self.exception_count = 0
        host = context.call("cuMemHostAlloc", _INBOXES * _INBOX_BYTES, 0)
        starts = range(host, host + _INBOXES * _INBOX_BYTES, _INBOX_BYTES)
        self._inboxes: list[tuple[int, Any]] = [
            (start, (ctypes.c_char * _INBOX_BYTES).from_address(start)) for start in starts
        ]
        """The pinned buffers that no thread is reading an element into, with their addresses."""
        copying = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * 4)
        self._copy_to_host = copying(driver.address_of("cuMemcpyDtoHAsync"))
        self._wait_for_all = driver.entry_point("cuCtxSynchronize", may_block=True)
        self._reset()

    def _map(self, words: int, slot: int) -> np.ndarray[Any, Any]:
        """Allocates host memory that the device can write, and puts its address in `slot`."""
        host = self._context.call(
            "cuMemHostAlloc", 8 * words, driver.api().CU_MEMHOSTALLOC_DEVICEMAP
        )
        self._initial[slot] = int(self._context.call("cuMemHostGetDevicePointer", host, 0))
        ctypes.memset(host, 0, 8 * words)
        return np.ctypeslib.as_array((ctypes.c_uint64 * words).from_address(host))

    def _reset(self, start: int = 0, end: int = status.STATUS_WORDS) -> None:
        """Copies the initial values of these words into the status block."""
        part = self._initial[start:end]
        copy = "cuMemcpyHtoDAsync", self.address + 8 * start, part.ctypes.data, part.nbytes
        self._ordering.run_on_private_stream(lambda raw_stream: driver.call(*copy, raw_stream))

    def prepare_for_output(self) -> None:
        """Allocates the output buffer, when the first kernel that prints is loaded."""
        with self.lock, self._context.current(), driver.relaxed_capture_mode():
            if self._output is None:
                self._output = self._map(status.OUTPUT_WORDS, status.OUTPUT_ADDRESS)
                self._reset(status.OUTPUT_ADDRESS, status.OUTPUT_ADDRESS + 1)

    def collect_if_written(self) -> None:
        """Collects only if a kernel has raised or printed, since that waits for the whole GPU.

        It follows a wait for one stream or event.
        """
        if self._is_written():
            self.collect()
        self._ordering.drop_finished(in_any_order=True)

    def read_after_all(self, address: int, size: int) -> bytes | None:
        """Reads a few bytes that are ready on the legacy stream, and does what `collect` does.

        It waits for the GPU only once. It returns None if the caller has to go the long way.
        """
        with self.lock:
            if size > _INBOX_BYTES or not (self._inboxes and self._context.is_current()):
                return None
            inbox = self._inboxes.pop()
        try:
            failed = self._copy_to_host(inbox[0], address, size, driver.LEGACY_STREAM)
            failed = failed or self._wait_for_all()
            data = inbox[1][:size]
        finally:
            self._inboxes.append(inbox)
        if failed:
            return None
        if self._is_written() or len(self.launched) > _FEW_KERNELS:
            self.collect()
        return data

    def wait_for_all(self) -> bool:
        """Waits for the GPU. Returns False if the caller still has to call `collect`."""
        with self.lock:
            if not self._context.is_current():
                return False
        return not (self._wait_for_all() or self._is_written() or len(self.launched) > _FEW_KERNELS)

    def _is_written(self) -> bool:
        printed = self._output is not None and self._output[0]
        return bool(self._record[status.RECORD_TOKEN] or printed)

    @contextmanager
    def _without_native_launches(self) -> Generator[None]:
        """Makes later launches take the lock, and waits for those that are in the driver."""
        was_closed = self.turnstile[Turnstile.IS_CLOSED]
        try:
            self.turnstile[Turnstile.IS_CLOSED] = True
            while self.turnstile[Turnstile.INSIDE]:
                time.sleep(0)
            yield
        finally:
            self.turnstile[Turnstile.IS_CLOSED] = was_closed

    def collect(self) -> None:
        """Waits for the GPU, prints its kernels' output, and raises the first exception of one."""
        self._context.call("cuCtxSynchronize")  # the long wait, during which others may launch
        with self.lock, self._without_native_launches():
            self._context.call("cuCtxSynchronize")
            launched: dict[int, Any] = self.launched | self._ordering.captured
            self.turnstile[Turnstile.ROUND] += 1
            self.launched.clear()
            self._ordering.drop_finished()
            words, cursor = list[int](), np.zeros(1, np.uint64)
            if self._output is not None and self._output[0]:
                address = self.address + 8 * status.OUTPUT_CURSOR
                self._context.call("cuMemcpyDtoH", cursor.ctypes.data, address, 8)
                used = self._output[: int(cursor[0])]
                words, used[:] = used.tolist(), 0
            record = self._record.tolist() if self._record[status.RECORD_TOKEN] else None
            self.exception_count += bool(record)  # before the record is cleared
            if words or record:
                self._record[:] = 0
                self._reset()

        def artifact_of(token: int) -> Any:
            return launched[token >> status.LAUNCH_BITS].artifact

        if words:
            write_output(words, int(cursor[0]), artifact_of)
        if record:
            raise exception_from(record, artifact_of(record[status.RECORD_TOKEN]))
