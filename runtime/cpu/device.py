"""The CPU as a device."""

import ctypes
import platform
from collections.abc import Callable
from typing import Any

import numpy as np

from ...compiler.job import Artifact
from ...core.forking import lazy_import
from ...core.targets.target import CPU_TARGET, Target
from ...core.types.arrays import CPU
from ..current_stream import DeviceGraph, DeviceStream
from ..device import Device, DeviceEvent, HostBytes, LoadedKernel, Memory
from ..interop.borrowed import require_unmoved
from .loader import CpuKernel
from .streams import CpuEvent, CpuGraph, submit

_ALIGNMENT = 64


class _Allocation(np.ndarray[Any, Any]):
    """The `owner` of our memory on the host."""

    is_shared = False
    __eq__: Any = object.__eq__  # so that it can be the key of a dict
    __hash__: Any = object.__hash__


class CpuDevice(Device):
    def __init__(self) -> None:
        self.name = CPU
        self.model = platform.machine()
        self.target = CPU_TARGET

    def can_run(self, target: Target) -> bool:
        host: Any = lazy_import("...lowering.cpu.host", __package__)
        return target.family == self.target.family and target.capability <= host.level()

    def load(self, artifact: Artifact) -> LoadedKernel:
        return CpuKernel(artifact)

    def allocate(self, size: int) -> Memory:
        owner = _Allocation(size + 2 * _ALIGNMENT, np.uint8)
        return Memory(owner.ctypes.data + -owner.ctypes.data % _ALIGNMENT, owner)

    def allocate_pinned(self, size: int) -> HostBytes:
        return np.empty(size, np.uint8)

    def fill(self, memory: Memory, size: int, pattern: bytes) -> bool:
        def work() -> None:
            require_unmoved([memory.owner])
            ctypes.memset(memory.address, pattern[0], size)

        if is_one_byte := len(set(pattern)) == 1:
            submit(None, work)
        return is_one_byte

    def copy(
        self, target: Memory, source: Memory, size: int, stream: DeviceStream | None = None
    ) -> None:
        def work() -> None:
            require_unmoved([target.owner, source.owner])
            ctypes.memmove(target.address, source.address, size)

        submit(stream, work)

    def write(self, memory: Memory, data: HostBytes) -> None:
        ctypes.memmove(memory.address, data.ctypes.data, data.size)

    def read(self, address: int, data: HostBytes) -> None:
        ctypes.memmove(data.ctypes.data, address, data.size)

    def run_on_host(self, work: Callable[[], None]) -> None:
        submit(None, work)

    def share(self, memory: Memory, raw_stream: int | None) -> None:
        """There is no pending work to wait for."""
        if type(memory.owner) is _Allocation:
            memory.owner.is_shared = True

    def is_private(self, owner: Any) -> bool:
        return type(owner) is _Allocation and not owner.is_shared

    def synchronize(self, stream: DeviceStream | None = None) -> None:
        """A launch on the CPU has finished, or raised, when it returns."""

    def new_stream(self) -> DeviceStream:
        return DeviceStream(0, device=CPU)

    def new_event(self) -> DeviceEvent:
        return CpuEvent()

    def new_graph(self) -> DeviceGraph:
        return CpuGraph()
