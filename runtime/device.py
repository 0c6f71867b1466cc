"""The small interface behind which the CPU and CUDA runtimes stand."""

from __future__ import annotations

import itertools
import struct
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..compiler.job import Artifact
from ..core import status
from ..core.targets import Target

Geometry: TypeAlias = tuple[int, int, int, int, int, int]
"""The grid's x, y and z, then the block's."""

HostBytes: TypeAlias = np.ndarray[Any, np.dtype[np.uint8]]


class Memory(NamedTuple):
    """Device memory, which lives as long as `owner` does."""

    address: int
    owner: object


_identities = itertools.count(1)


class Loaded(ABC):
    """A kernel that is ready to run on one device."""

    def __init__(self, artifact: Artifact) -> None:
        self.artifact = artifact
        self.identity = next(_identities) % (1 << 64 - status.LAUNCH_BITS)
        self.tokens = itertools.count(
            (self.identity << status.LAUNCH_BITS) + 1 + 61 * self.identity
        )
        self.packer = struct.Struct(artifact.layout.codes)

    @abstractmethod
    def launch(self, geometry: Geometry, slots: Sequence[Any], owners: object) -> None:
        """Starts the kernel. `slots` are the user's parameters, and `owners` hold their memory."""


class Device(ABC):
    """The CPU, or one GPU."""

    name: str
    model: str
    target: Target

    @abstractmethod
    def can_run(self, target: Target) -> bool: ...

    @abstractmethod
    def load(self, artifact: Artifact) -> Loaded: ...

    @abstractmethod
    def allocate(self, size: int) -> Memory:
        """Uninitialised memory, aligned to at least 16 bytes and padded to a multiple of 4."""

    @abstractmethod
    def clear(self, address: int, size: int) -> None: ...

    @abstractmethod
    def copy(self, target: int, source: int, size: int) -> None:
        """Copies within the device, between stretches that do not overlap."""

    @abstractmethod
    def write(self, address: int, data: HostBytes) -> None:
        """Copies from the host, after all the work that has been started."""

    @abstractmethod
    def read(self, address: int, data: HostBytes) -> None:
        """Waits as `synchronize` does, then copies to the host."""

    @abstractmethod
    def synchronize(self) -> None:
        """Waits for all work, prints what kernels printed, and raises what one raised."""
