"""Loads a kernel onto a GPU, and launches it."""

import ctypes
import os
import re
from collections.abc import Sequence
from typing import Any

from ...compiler.job import Artifact
from ...core.errors import LaunchError
from ..device import Geometry, Loaded
from . import driver
from .context import Context
from .mailbox import Mailbox

_CUBIN_REFUSED = (
    "CUDA_ERROR_INVALID_IMAGE",
    "CUDA_ERROR_NO_BINARY_FOR_GPU",
    "CUDA_ERROR_INVALID_SOURCE",
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
)
_MOST_STACK_BYTES = 500 * 1024
_LOG_BYTES = 1 << 16


class CudaKernel(Loaded):
    def __init__(self, artifact: Artifact, context: Context, mailbox: Mailbox) -> None:
        super().__init__(artifact)
        self._context, self._mailbox = context, mailbox
        with context.current():
            module, log = _load_cubin(artifact) or _load_ptx(artifact)
            context.release_with(self, "cuModuleUnload", module)
            self._function = driver.call("cuModuleGetFunction", module, artifact.symbol.encode())
            self._max_threads = self._attribute("MAX_THREADS_PER_BLOCK")
            if artifact.recursive:
                _reserve_stack(artifact, log)
        if artifact.prints:
            mailbox.prepare_for_output()
        self._parameters = ctypes.create_string_buffer(artifact.layout.size)
        start, offsets = ctypes.addressof(self._parameters), artifact.layout.offsets
        self._pointers = (ctypes.c_void_p * len(offsets))(*(start + offset for offset in offsets))
        self._pointers_address = ctypes.addressof(self._pointers)
        self._api = driver.api()
        self._stream = self._api.CUstream(0)

    def _attribute(self, name: str) -> int:
        attribute = getattr(driver.api().CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        return self._context.call("cuFuncGetAttribute", attribute, self._function)

    def launch(self, geometry: Geometry, slots: Sequence[Any], owners: object) -> None:
        if (threads := geometry[3] * geometry[4] * geometry[5]) > self._max_threads:
            raise LaunchError(
                f"the block has {threads} threads, and the limit for `{self.artifact.name}` is "
                f"{self._max_threads}, since each needs {self._attribute('NUM_REGS')} registers"
            )
        code, current = self._api.cuCtxGetCurrent()
        if code or int(current) != self._context.address:
            with self._context.current():
                return self.launch(geometry, slots, owners)
        mailbox = self._mailbox
        with mailbox.lock:
            self.packer.pack_into(self._parameters, 0, mailbox.address, next(self.tokens), *slots)
            mailbox.launched[self.identity] = self
            (code,) = self._api.cuLaunchKernel(
                self._function, *geometry, 0, self._stream, self._pointers_address, 0
            )
        if code:
            raise driver.failure("cuLaunchKernel", code)
        return None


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
