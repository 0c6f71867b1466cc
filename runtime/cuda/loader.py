"""Loads a kernel onto a GPU, and launches it."""

import ctypes
import functools
import os
import re
from collections.abc import Sequence
from typing import Any

from ...compiler.job import Artifact
from ...core import status
from ...core.errors import LaunchError
from ..device import Config, Geometry, Loaded, current
from . import driver
from .context import Context
from .mailbox import Mailbox
from .ordering import Ordering, Owner

_CUBIN_REFUSED = (
    "CUDA_ERROR_INVALID_IMAGE",
    "CUDA_ERROR_NO_BINARY_FOR_GPU",
    "CUDA_ERROR_INVALID_SOURCE",
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
)
_MOST_STACK_BYTES = 500 * 1024
_LOG_BYTES = 1 << 16


class CudaKernel(Loaded):
    def __init__(
        self,
        artifact: Artifact,
        ordinal: int,
        context: Context,
        mailbox: Mailbox,
        ordering: Ordering,
    ) -> None:
        self._ordinal, self._context = ordinal, context
        self._mailbox, self._ordering = mailbox, ordering
        self._api = driver.api()
        super().__init__(artifact, self._of_device("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"))
        with context.current(), driver.outside_any_capture():
            module, log = _load_cubin(artifact) or _load_ptx(artifact)
            context.release_with(self, "cuModuleUnload", module)
            self._function = driver.call("cuModuleGetFunction", module, artifact.symbol.encode())
            if artifact.recursive:
                _reserve_stack(artifact, log)
            self.static_shared_bytes = self._of_function("SHARED_SIZE_BYTES")
            self._dynamic_bytes = self._of_function("MAX_DYNAMIC_SHARED_SIZE_BYTES")
            if (most := self._of_function("MAX_THREADS_PER_BLOCK")) < self.most_threads:
                self.most_threads = most
                self.why_most_threads = (
                    f"since each needs {self._of_function('NUM_REGS')} registers\n"
                    "help: launch smaller blocks, or give `max_threads`, so that it uses fewer"
                )
        if artifact.prints:
            mailbox.prepare_for_output()
        self._parameters = ctypes.create_string_buffer(artifact.layout.size)
        start, offsets = ctypes.addressof(self._parameters), artifact.layout.offsets
        self._pointers = (ctypes.c_void_p * len(offsets))(*(start + offset for offset in offsets))
        self._pointers_address = ctypes.addressof(self._pointers)
        self._legacy = self._api.CUstream(0)

    def _of_device(self, name: str) -> int:
        attribute = getattr(self._api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return driver.call("cuDeviceGetAttribute", attribute, self._ordinal)

    def _of_function(self, name: str) -> int:
        attribute = getattr(self._api.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        return driver.call("cuFuncGetAttribute", attribute, self._function)

    def _allow(self, shared_bytes: int) -> None:
        """A kernel has to ask for more than 48 KiB."""
        with self._mailbox.lock:
            if shared_bytes > self._dynamic_bytes:
                name = (
                    self._api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                )
                self._context.call("cuFuncSetAttribute", self._function, name, shared_bytes)
                self._dynamic_bytes = shared_bytes

    def max_blocks(self, threads: int, shared_bytes: int) -> int:
        self._allow(shared_bytes)
        query = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
        each = self._context.call(query, self._function, threads, shared_bytes)
        return each * self._of_device("MULTIPROCESSOR_COUNT")

    def launch(self, config: Config, slots: Sequence[Any], owners: Sequence[Any]) -> None:
        geometry, queue, shared_bytes = config
        if shared_bytes > self._dynamic_bytes:
            self._allow(shared_bytes)
        if self.artifact.cooperative:
            owners = (*owners, self._mailbox.grid_barrier)
        elif not (queue or current.queue):
            for owner in owners:
                if type(owner) is not Owner or owner.usage.last:
                    break
            else:  # the usual case, in which there is nothing to order
                code, context = self._api.cuCtxGetCurrent()
                if not code and int(context) == self._context.address:
                    with self._mailbox.lock:
                        self._start(geometry, shared_bytes, slots, self._legacy)
                    return
        work = functools.partial(self._start, geometry, shared_bytes, slots)
        self._ordering.submit(queue, owners, work, [self])

    def _start(
        self, geometry: Geometry, shared_bytes: int, slots: Sequence[Any], stream: Any
    ) -> None:
        mailbox, function, parameters = self._mailbox, self._function, self._pointers_address
        self.packer.pack_into(self._parameters, 0, mailbox.address, next(self.tokens), *slots)
        mailbox.launched[self.identity] = self
        if self.artifact.cooperative:
            driver.call("cuMemsetD8Async", mailbox.address + 8 * status.GRID_BARRIER, 0, 8, stream)
            driver.call(
                "cuLaunchCooperativeKernel", function, *geometry, shared_bytes, stream, parameters
            )
            return
        (code,) = self._api.cuLaunchKernel(function, *geometry, shared_bytes, stream, parameters, 0)
        if code:
            raise driver.failure("cuLaunchKernel", code)


def _load_cubin(artifact: Artifact) -> tuple[Any, str] | None:
    """None if there is none, or if it is for another GPU or from a newer assembler."""
    if artifact.binary is None:
        return None
    try:
        return driver.call("cuModuleLoadData", artifact.binary), artifact.assembler_log
    except driver.DriverError as error:
        if error.name in _CUBIN_REFUSED:
            return None
        raise


def _load_ptx(artifact: Artifact) -> tuple[Any, str]:
    # The driver reports stack frames only for PTX that its own cache does not hold.
    ptx = artifact.asm + f"// {os.urandom(16).hex()}\n" * artifact.recursive
    info, errors, option = bytearray(_LOG_BYTES), bytearray(_LOG_BYTES), driver.api().CUjit_option
    options = {
        option.CU_JIT_INFO_LOG_BUFFER: info,
        option.CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES: _LOG_BYTES,
        option.CU_JIT_ERROR_LOG_BUFFER: errors,
        option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES: _LOG_BYTES,
        option.CU_JIT_LOG_VERBOSE: 1,
    }
    try:
        image = ptx.encode() + b"\0"
        module = driver.call(
            "cuModuleLoadDataEx", image, len(options), [*options], [*options.values()]
        )
    except driver.DriverError as error:
        raise LaunchError(
            f"the driver cannot load `{artifact.name}` for {artifact.target.name}: {error}\n"
            f"{_text(errors)}\nhelp: update the NVIDIA driver, or compile for an older target"
        ) from None
    return module, _text(info)


def _text(log: bytearray) -> str:
    return log.partition(b"\0")[0].decode(errors="replace")


def _reserve_stack(artifact: Artifact, log: str) -> None:
    """Makes every thread's stack large enough for the deepest recursion that is allowed."""
    frames = [int(size) for size in re.findall(r"(\d+) bytes stack frame", log)]
    if not frames:
        raise LaunchError(f"the assembler did not say how much stack `{artifact.name}` needs")
    depth = artifact.options.max_depth
    needed = sum(frames) + depth * max(frames)
    limit = driver.api().CUlimit.CU_LIMIT_STACK_SIZE
    advice = f"lower `max_depth`, which is {depth}; each level takes {max(frames)} bytes"
    if needed > _MOST_STACK_BYTES:
        raise LaunchError(
            f"`{artifact.name}` needs {needed:,} bytes of stack for each thread, and the limit is "
            f"{_MOST_STACK_BYTES:,}\nhelp: {advice}"
        )
    if needed > driver.call("cuCtxGetLimit", limit):
        try:
            driver.call("cuCtxSetLimit", limit, needed)
        except MemoryError as error:
            error.add_note(f"it was reserving stacks for `{artifact.name}`\nhelp: {advice}")
            raise
