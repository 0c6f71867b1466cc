"""The CPU as a device."""

import ctypes
import importlib
import platform
from typing import Any

import numpy as np

from ...compiler.job import Artifact
from ...core.arrays import CPU
from ...core.targets import CPU_TARGET, Target
from ..device import Device, HostBytes, Loaded, Memory
from .loader import CpuKernel

_ALIGNMENT = 64


class CpuDevice(Device):
    def __init__(self) -> None:
        self.name = CPU
        self.model = platform.machine()
        self.target = CPU_TARGET

    def can_run(self, target: Target) -> bool:
        host: Any = importlib.import_module("...lowering.cpu.host", __package__)
        return target.family == self.target.family and target.capability <= host.level()

    def load(self, artifact: Artifact) -> Loaded:
        return CpuKernel(artifact)

    def allocate(self, size: int) -> Memory:
        owner = np.empty(size + 2 * _ALIGNMENT, np.uint8)
        return Memory(owner.ctypes.data + -owner.ctypes.data % _ALIGNMENT, owner)

    def clear(self, address: int, size: int) -> None:
        ctypes.memset(address, 0, size)

    def copy(self, target: int, source: int, size: int) -> None:
        ctypes.memmove(target, source, size)

    def write(self, address: int, data: HostBytes) -> None:
        ctypes.memmove(address, data.ctypes.data, data.size)

    def read(self, address: int, data: HostBytes) -> None:
        ctypes.memmove(data.ctypes.data, address, data.size)

    def synchronize(self) -> None:
        """A launch on the CPU has finished, or raised, when it returns."""
