"""One GPU."""

import atexit
import sys

from ...compiler.building import getting_ready
from ...compiler.job import Artifact
from ...core.errors import LaunchError
from ...core.targets import Target, nvidia_target
from ..device import Device, HostBytes, Loaded, Memory
from . import driver
from .context import Context
from .loader import CudaKernel
from .mailbox import Mailbox


class _Allocation:
    """Its memory is freed when it is collected. `cuMemFree` first waits for running kernels."""


class CudaDevice(Device):
    def __init__(self, ordinal: int) -> None:
        handle, attributes = driver.call("cuDeviceGet", ordinal), driver.api().CUdevice_attribute
        self.name = sys.intern(f"cuda:{ordinal}")
        self.model = driver.call("cuDeviceGetName", 256, handle).partition(b"\0")[0].decode()
        major, minor = (
            driver.call("cuDeviceGetAttribute", attribute, handle)
            for attribute in (
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        target = nvidia_target(10 * major + minor)
        if target is None:
            raise LaunchError(
                f"the {self.model} is sm_{major}{minor}, and the oldest target is sm_50"
            )
        self.target = target
        with getting_ready():
            self._context = Context(handle)
        self._mailbox = Mailbox(self._context)
        atexit.register(self._collect_at_exit)

    def _collect_at_exit(self) -> None:
        """Shows the output and the exception of a launch that nothing waited for."""
        if self._mailbox.launched and not driver.in_forked_child():
            self.synchronize()

    def can_run(self, target: Target) -> bool:
        return target.family == self.target.family and target.capability <= self.target.capability

    def load(self, artifact: Artifact) -> Loaded:
        return CudaKernel(artifact, self._context, self._mailbox)

    def allocate(self, size: int) -> Memory:
        address, owner = self._context.call("cuMemAlloc", max(4, size + -size % 4)), _Allocation()
        self._context.release_with(owner, "cuMemFree", address)
        return Memory(int(address), owner)

    def clear(self, address: int, size: int) -> None:
        self._context.call("cuMemsetD8", address, 0, size)

    def copy(self, target: int, source: int, size: int) -> None:
        self._context.call("cuMemcpyDtoD", target, source, size)

    def write(self, address: int, data: HostBytes) -> None:
        if data.size:
            self._context.call("cuMemcpyHtoD", address, data.ctypes.data, data.size)

    def read(self, address: int, data: HostBytes) -> None:
        self.synchronize()
        if data.size:
            self._context.call("cuMemcpyDtoH", data.ctypes.data, address, data.size)

    def synchronize(self) -> None:
        self._mailbox.collect()
