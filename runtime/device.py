"""The abstract device, event and loaded kernel that each back end implements."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from enum import IntEnum
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from ..compiler.job import Artifact
from ..core.abi import status
from ..core.errors import LaunchError
from ..core.forking import cached_property
from ..core.host.guards import array_finder
from ..core.targets.geometry import MAX_THREADS
from ..core.targets.target import Target
from .current_stream import (
    DeviceGraph,
    DeviceStream,
    chosen_stream,
    using_stream,
)

Geometry: TypeAlias = tuple[int, int, int, int, int, int]
"""The grid's x, y and z, then the block's."""

HostBytes: TypeAlias = np.ndarray[Any, np.dtype[np.uint8]]


class Memory(NamedTuple):
    """An address on a device. The memory stays allocated as long as `owner` lives."""

    address: int
    owner: Any


LaunchConfig: TypeAlias = tuple[Geometry, DeviceStream | None, int]
"""What `k[...]` was given: the geometry, the stream, and the bytes of dynamic shared memory."""

Launch: TypeAlias = Callable[..., None]
"""What `k[...]` returns: a function of the kernel's arguments."""


class Gate(Protocol):
    """Admits some launches to one loaded kernel, by the values of their arguments and sizes."""

    def admit(self, slots: Sequence[Any], sizes: Sequence[int] | None) -> tuple[int, ...] | None:
        """Returns the values of the kernel's computed slots, or None to refuse the launch."""
        ...

    def condition(self, when_outdated: Callable[[], None]) -> str:
        """Returns an expression that is true only for launches that `admit` takes.

        It is in the form of `core.abi.assumptions`, with `and` and `or`.
        """
        ...


class LastUse:
    """The part of a back end's record of an allocation that the native launcher reads."""

    __slots__ = ("last",)
    last: int
    """The handle of the stream that used the memory most recently."""


class Turnstile(IntEnum):
    """The words by which native launches keep clear of a collection, without the device's lock.

    They are changed only under the GIL.
    """

    IS_CLOSED = 0
    INSIDE = 1
    """How many native launches are in the driver."""
    ROUND = 2
    """Counts the times that `launched` has been emptied, from 1."""


class DirectLaunch(NamedTuple):
    """What the native launcher needs in order to call a GPU's driver by itself."""

    launch: int
    """The address of `cuLaunchKernel`."""
    function: int
    is_capturing: int
    """The address of `cuStreamIsCapturing`."""
    status: int
    """The address of the status block."""
    turnstile: int
    """The address of the words of a `Turnstile`."""
    token: int
    """The address of the last token that a native launch of this kernel had."""
    device: str
    launched: dict[int, Any]
    """The dict in which `identity` has to map to `loaded` before the kernel starts."""
    identity: int
    loaded: LoadedKernel


class DeviceEvent(ABC):
    """A point in a stream's work. It is the back end's side of `fp.Event`."""

    @abstractmethod
    def record(self, stream: DeviceStream | None) -> None:
        """Moves the event to the end of the work that is on `stream`, or on the default stream."""

    @abstractmethod
    def make_wait(self, stream: DeviceStream) -> None:
        """Makes the stream's later work wait for this event."""

    @abstractmethod
    def is_done(self) -> bool: ...

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def seconds_since(self, start: Any) -> float:
        """Returns the time since another event of this device. Both have to be done."""


_identities = itertools.count(1)


class LoadedKernel(ABC):
    """A kernel that is ready to run on one device."""

    def __init__(self, artifact: Artifact, max_shared_bytes: int) -> None:
        self.artifact, self.walk, self.tiling = artifact, artifact.walk, artifact.layout.tiling
        self.identity = next(_identities) % (1 << 64 - status.LAUNCH_BITS)
        """Tells loaded kernels apart in a device's status block and output buffer."""
        self.tokens = itertools.count(
            (self.identity << status.LAUNCH_BITS) + 1 + 61 * self.identity
        )
        """Yields a token for each launch. A token's high bits are `identity`."""
        self.max_threads = artifact.options.max_threads or MAX_THREADS
        self.max_threads_reason = "which is its `max_threads`"
        """Completes the error message for a block that is too large."""
        self.max_shared_bytes = max_shared_bytes
        self.static_shared_bytes = artifact.shared_bytes
        self.max_plain_threads = self._find_max_plain_threads()
        """A block of at most this many threads and no dynamic shared memory needs no `check`."""
        self.gate: Gate | None = None
        """Decides which launches this code serves. With None, it serves all of the right types."""
        self.slow_launches = 0
        """How many launches have taken the slow path since the native launcher was loaded."""
        self.table: bytearray | None = None
        """The table of its latest plan. The plan itself would refer back to this object."""

    @cached_property
    def find_arrays(self) -> Callable[..., dict[int, Any] | None]:
        """See `core.host.guards.array_finder`."""
        return array_finder(self.artifact.interface)

    def _find_max_plain_threads(self) -> int:
        is_special = self.artifact.cooperative or self.artifact.walk or self.tiling.threads
        fits = self.static_shared_bytes <= self.max_shared_bytes
        return self.max_threads if fits and not is_special else 0

    def check_block(self, threads: int, shared_bytes: int) -> None:
        """Raises `LaunchError` if a block has too many threads or too much shared memory."""
        name, static = self.artifact.name, self.static_shared_bytes + self.tiling.shared_bytes
        if threads > self.max_threads:
            raise LaunchError(
                f"the block has {threads} threads, and the limit for `{name}` is "
                f"{self.max_threads}, {self.max_threads_reason}"
            )
        if static + shared_bytes > self.max_shared_bytes:
            raise LaunchError(
                f"`{name}` would have {shared_bytes:,} bytes of dynamic shared memory and "
                f"{static:,} of its own, and the limit for both is {self.max_shared_bytes:,}"
            )

    def check(self, geometry: Geometry, shared_bytes: int) -> None:
        """Raises `LaunchError` if the kernel cannot run with this grid and block."""
        if self.artifact.walk:
            raise LaunchError(
                f"`{self.artifact.name}` was compiled for a shape, and not for a grid and a block\n"
                "help: launch it with `.over(shape)(...)`"
            )
        threads = geometry[3] * geometry[4] * geometry[5]
        if not self.tiling.suits(threads):
            raise LaunchError(
                f"the tiles of `{self.artifact.name}` were laid out for blocks of "
                f"{self.tiling.threads} threads, and this one has {threads}\nhelp: launch the "
                f"kernel itself, or compile it with `k.options(max_threads={threads})`"
            )
        self.check_block(threads, shared_bytes)
        if self.artifact.cooperative:
            blocks = geometry[0] * geometry[1] * geometry[2]
            if blocks > (most := self.max_blocks(threads, shared_bytes)):
                raise LaunchError(
                    f"the grid has {blocks} blocks, and the limit is {most}, since "
                    f"`fp.grid.sync()` needs them all to run at once\nhelp: launch at most "
                    f"`{self.artifact.name}.max_blocks(block, *args)`, and loop over the work"
                )

    def direct_launch(self) -> DirectLaunch | None:
        """Returns None if every launch has to go through `launch`."""
        return None

    def encode_tensor_maps(self, slots: Sequence[Any]) -> bytes:
        """Returns the parameters that follow these slots. Only a GPU's code has any."""
        return b""

    @abstractmethod
    def max_blocks(self, threads: int, shared_bytes: int) -> int:
        """Returns how many such blocks can run at once."""

    @abstractmethod
    def launch(self, config: LaunchConfig, slots: Sequence[Any], owners: Sequence[Any]) -> None:
        """Starts the kernel. `slots` are its parameters' values, and `owners` hold its arrays."""


class Device(ABC):
    """The CPU, or one GPU. Work goes on the stream that `chosen_stream` returns."""

    name: str
    model: str
    target: Target
    specific_target: Target | None = None
    """The target that has all features of the device, if it has some that `target` lacks."""

    def capturing_stream(self, owners: Sequence[Any]) -> DeviceStream | None:
        """Returns the stream, if any, on which another library is capturing work on this memory."""
        return None

    def is_capturing(self, stream: DeviceStream) -> bool:
        """Whether another library is capturing a stream's work into a graph."""
        return False

    @abstractmethod
    def is_private(self, owner: Any) -> bool:
        """Whether memory is ours, and no other library has been given a way to write it."""

    def joining_capture(self, owners: Sequence[Any]) -> AbstractContextManager[None]:
        """Returns a context for an operation of several steps on this memory.

        If another library is capturing work on the memory into a graph, that stream becomes the
        current one. The graph then gets every step, and not just those that touch its arrays.
        """
        stream = self.capturing_stream(owners)
        return using_stream(stream if stream and not chosen_stream(self.name, None) else None)

    @abstractmethod
    def can_run(self, target: Target) -> bool:
        """Whether code that was compiled for `target` runs on this device."""

    @abstractmethod
    def load(self, artifact: Artifact) -> LoadedKernel: ...

    @abstractmethod
    def allocate(self, size: int) -> Memory:
        """Returns new memory, aligned to at least 16 bytes and padded to a multiple of 4."""

    def new_place(self, layout: Any) -> tuple[int, Any, Any, Any]:
        """Allocates for a dense `ArrayLayout`, and returns the `Place` of the new array."""
        address, owner = self.allocate(layout.end)
        return address, layout, getattr(owner, "usage", None), owner

    def allocate_word_to_read(self) -> Memory:
        """Returns 8 bytes that one thread of a kernel will write, and `read_element` then read."""
        return self.allocate(8)

    def allocate_for_ipc(self, size: int) -> Memory:
        """As `allocate`, but returns memory that CUDA can map into another process."""
        return self.allocate(size)

    @abstractmethod
    def allocate_pinned(self, size: int) -> HostBytes:
        """Returns host memory that the device can copy to and from asynchronously."""

    @abstractmethod
    def fill(self, memory: Memory, size: int, pattern: bytes) -> bool:
        """Fills memory with a repeated pattern, or returns False if that would need a kernel.

        A pattern of one byte never does.
        """

    @abstractmethod
    def copy(
        self, target: Memory, source: Memory, size: int, stream: DeviceStream | None = None
    ) -> None:
        """Copies between ranges that do not overlap. One of them may be on the host."""

    @abstractmethod
    def write(self, memory: Memory, data: HostBytes) -> None:
        """Copies from the host into new memory, at once even if a graph is being recorded."""

    @abstractmethod
    def read(self, address: int, data: HostBytes) -> None:
        """Waits as `synchronize` does, then copies to the host."""

    def read_element(self, address: int, owner: Any, size: int) -> bytes:
        """As `read`, for a few bytes."""
        self.read(address, data := np.empty(size, np.uint8))
        return data.tobytes()

    def exception_count(self) -> int:
        """Returns how many exceptions of kernels have reached the host after their launches."""
        return 0

    def run_on_host(self, work: Callable[[], None]) -> None:
        """Runs Python code as a step of the current stream or graph. Only the CPU can."""
        raise NotImplementedError

    def release_memory(self) -> None:  # noqa: B027
        """Waits for the device, and gives back the memory that is kept for later arrays."""

    @abstractmethod
    def share(self, memory: Memory, raw_stream: int | None) -> None:
        """Notes that another library uses the memory, and makes its stream wait for our work on it.

        With no `raw_stream`, nothing waits.
        """

    @abstractmethod
    def synchronize(self, stream: DeviceStream | None = None) -> None:
        """Waits for one stream or all, then prints kernels' output and raises their exception."""

    @abstractmethod
    def new_stream(self) -> DeviceStream: ...

    @abstractmethod
    def new_event(self) -> DeviceEvent: ...

    @abstractmethod
    def new_graph(self) -> DeviceGraph:
        """Returns a graph that has begun to record."""
