"""Loads a kernel onto a GPU, and launches it."""

import ctypes
import functools
import os
import struct
from collections.abc import Sequence
from typing import Any

from ...compiler.job import Artifact
from ...core.abi import status
from ...core.abi.status import LAUNCH_BITS
from ...core.errors import LaunchError
from ...core.targets import nvjitlink
from ...core.targets.ptx_versions import newest_read_by, version_of, with_version
from ..device import DirectLaunch, Geometry, LaunchConfig, LoadedKernel
from ..interop.borrowed import require_unmoved
from . import driver
from .context import PrimaryContext
from .mailbox import Mailbox
from .ordering import StreamOrdering, common_proxy_event, stream_without_waits
from .stack import RecursionStack
from .tensor_maps import encoder_for

_CUBIN_REFUSED = (
    "CUDA_ERROR_INVALID_IMAGE",
    "CUDA_ERROR_NO_BINARY_FOR_GPU",
    "CUDA_ERROR_INVALID_SOURCE",
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
)
_LOG_BYTES = 1 << 16
_LAUNCH_CONFIG = "7IQ16x"
"""A `CUlaunchConfig`: the grid, the block, the shared bytes, the stream, and no attributes."""


class CudaKernel(LoadedKernel):
    """A loaded module, with the buffer in which each of its launches is packed."""

    def __init__(
        self,
        artifact: Artifact,
        ordinal: int,
        context: PrimaryContext,
        mailbox: Mailbox,
        ordering: StreamOrdering,
    ) -> None:
        self._ordinal, self._context = ordinal, context
        self._mailbox, self._ordering = mailbox, ordering
        self._api, self._device = driver.api(), ordering.device
        super().__init__(artifact, self._device_attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"))
        self._native_token = ctypes.c_uint64(next(self.tokens) + (1 << LAUNCH_BITS - 1))
        """Native launches count through the upper half of this kernel's tokens."""
        with context.current(), driver.relaxed_capture_mode():
            module, log = _load_cubin(artifact) or _load_ptx(artifact)
            context.release_with(self, "cuModuleUnload", module)
            self._function = driver.call("cuModuleGetFunction", module, artifact.symbol.encode())
            self._stack = RecursionStack(artifact, log) if artifact.recursive else None
            self.reserve_stack()
            self.static_shared_bytes = self._function_attribute("SHARED_SIZE_BYTES")
            self._dynamic_bytes = self._function_attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES")
            if (most := self._function_attribute("MAX_THREADS_PER_BLOCK")) < self.max_threads:
                self.max_threads = most
                self.max_threads_reason = (
                    f"since each needs {self._function_attribute('NUM_REGS')} registers\n"
                    "help: launch smaller blocks, or give `max_threads`, so that it uses fewer"
                )
        self.max_plain_threads = self._find_max_plain_threads()
        if artifact.prints:
            mailbox.prepare_for_output()
        # One `pack_into` fills in a `CUlaunchConfig`, and the parameters behind it.
        self._packer = struct.Struct(_LAUNCH_CONFIG + artifact.layout.codes)
        self._buffer = (ctypes.c_uint64 * -(-self._packer.size // 8))()
        self._bytes = memoryview(self._buffer)
        start = ctypes.addressof(self._buffer) + self._packer.size - artifact.layout.size
        maps = artifact.layout.map_offsets
        self._maps = ctypes.create_string_buffer(maps.stop - maps.start)
        self._encode = encoder_for(artifact.layout)
        addresses = [start + offset for offset in artifact.layout.offsets]
        addresses += [ctypes.addressof(self._maps) + offset - maps.start for offset in maps]
        self._pointers = (ctypes.c_void_p * len(addresses))(*addresses)
        # The arguments are converted to ctypes once, and not at each call.
        function, nothing = map(ctypes.c_void_p.from_param, (int(self._function), 0))
        self._call_driver = functools.partial(
            driver.entry_point("cuLaunchKernelEx", may_block=True),
            *(ctypes.byref(self._buffer), function, ctypes.byref(self._pointers), nothing),
        )
        self._is_cooperative = artifact.cooperative
        self._resident: dict[tuple[int, int], int] = {}

    def _device_attribute(self, name: str) -> int:
        attribute = getattr(self._api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return driver.call("cuDeviceGetAttribute", attribute, self._ordinal)

    def _function_attribute(self, name: str) -> int:
        attribute = getattr(self._api.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        return driver.call("cuFuncGetAttribute", attribute, self._function)

    def reserve_stack(self) -> None:
        if self._stack:
            self._stack.reserve()

    def _allow_shared_bytes(self, shared_bytes: int) -> None:
        """Raises the kernel's limit on dynamic shared memory, which starts at 48 KiB."""
        with self._mailbox.lock:
            if shared_bytes > self._dynamic_bytes:
                name = (
                    self._api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                )
                self._context.call("cuFuncSetAttribute", self._function, name, shared_bytes)
                self._dynamic_bytes = shared_bytes

    def encode_tensor_maps(self, slots: Sequence[Any]) -> bytes:
        return self._encode(slots)

    def max_blocks(self, threads: int, shared_bytes: int) -> int:
        shared_bytes += self.tiling.shared_bytes
        if (found := self._resident.get((threads, shared_bytes))) is None:
            self._allow_shared_bytes(shared_bytes)
            query = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
            each = self._context.call(query, self._function, threads, shared_bytes)
            found = each * self._device_attribute("MULTIPROCESSOR_COUNT")
            self._resident = {(threads, shared_bytes): found}
        return found

    def direct_launch(self) -> DirectLaunch | None:
        if self._stack or self._is_cooperative:
            return None
        launch, is_capturing = map(driver.address_of, ("cuLaunchKernel", "cuStreamIsCapturing"))
        mailbox, turnstile = self._mailbox, ctypes.addressof(self._mailbox.turnstile)
        return DirectLaunch(
            *(launch, int(self._function), is_capturing, mailbox.address, turnstile),
            ctypes.addressof(self._native_token),
            *(self._device, mailbox.launched, self.identity, self),
        )

    def launch(self, config: LaunchConfig, slots: Sequence[Any], owners: Sequence[Any]) -> None:
        geometry, stream, shared_bytes = config
        require_unmoved(owners)
        shared_bytes += self.tiling.shared_bytes
        if shared_bytes > self._dynamic_bytes:
            self._allow_shared_bytes(shared_bytes)
        if self._is_cooperative:
            owners = (*owners, self._mailbox.grid_barrier)
        elif (raw_stream := stream_without_waits(stream, owners, self._device)) is not None:
            with self._mailbox.lock:
                if self._context.is_current():
                    return self._start(geometry, shared_bytes, slots, raw_stream)
        elif stream and owners and (proxy := common_proxy_event(stream, owners)):
            with self._mailbox.lock:
                if self._context.is_current():
                    self._start(geometry, shared_bytes, slots, stream.handle)
                    return proxy.advance(stream.handle)
        work = functools.partial(self._start, geometry, shared_bytes, slots)
        self._ordering.submit(stream, owners, work, [self])

    def _start(
        self, geometry: Geometry, shared_bytes: int, slots: Sequence[Any], raw_stream: int
    ) -> None:
        """Packs and launches. The caller holds the device's lock, and has the context current."""
        mailbox, (a, b, c, x, y, z), token = self._mailbox, geometry, next(self.tokens)
        self._packer.pack_into(
            self._bytes,
            0,
            a,
            b,
            c,
            x,
            y,
            z,
            shared_bytes,
            raw_stream,
            mailbox.address,
            token,
            *slots,
        )
        if self.tiling.tensor_maps:
            self._maps.raw = self._encode(slots)
        mailbox.launched[self.identity] = self
        if self._stack:
            self._stack.reserve()
        if self._is_cooperative:
            parameters = ctypes.addressof(self._pointers)
            driver.call(
                "cuMemsetD8Async", mailbox.address + 8 * status.GRID_BARRIER, 0, 8, raw_stream
            )
            sizes = *geometry, shared_bytes
            driver.call("cuLaunchCooperativeKernel", self._function, *sizes, raw_stream, parameters)
        elif code := self._call_driver():
            raise driver.failure("cuLaunchKernelEx", code)


def _load_cubin(artifact: Artifact) -> tuple[Any, str] | None:
    """Returns the loaded module and the assembler's log.

    Returns None if there is no cubin, or if it is for another GPU or from a newer assembler.
    """
    if artifact.binary is None or driver.release()[0] < nvjitlink.MAJOR:
        return None
    try:
        return driver.call("cuModuleLoadData", artifact.binary), artifact.assembler_log
    except driver.DriverError as error:
        if error.name in _CUBIN_REFUSED:
            return None
        raise


def _load_ptx(artifact: Artifact) -> tuple[Any, str]:
    """Has the driver assemble the PTX. Returns the loaded module and the assembler's log."""
    ptx, newest = artifact.asm, newest_read_by(driver.release())
    if version_of(ptx) > newest:  # the driver then names any instruction that it lacks
        ptx = with_version(ptx, newest)
    # A random comment defeats the driver's cache, a hit in which would not log the stack frames.
    ptx += f"// {os.urandom(16).hex()}\n" * artifact.recursive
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
