"""The small interface behind which the CPU and CUDA runtimes stand."""

from __future__ import annotations

import itertools
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..compiler.job import Artifact
from ..core.abi import status
from ..core.errors import LaunchError
from ..core.targets.geometry import MAX_THREADS
from ..core.targets.target import Target

Geometry: TypeAlias = tuple[int, int, int, int, int, int]
"""The grid's x, y and z, then the block's."""

HostBytes: TypeAlias = np.ndarray[Any, np.dtype[np.uint8]]

LEGACY_HANDLE = 1
"""`CU_STREAM_LEGACY`, the handle that always means the legacy default stream."""
PER_THREAD_HANDLE = 2
"""`CU_STREAM_PER_THREAD`, the handle by which each thread names its own default stream."""


class Memory(NamedTuple):
    """Device memory, which lives as long as `owner` does."""

    address: int
    owner: Any


class DeviceStream:
    """A stream. Its CUDA `handle` is valid as long as `keeper` lives; the CPU has no use for it."""

    __slots__ = ("__weakref__", "device", "find_handle", "graph", "handle", "keeper")

    def __init__(
        self,
        handle: int,
        keeper: object = None,
        device: str | None = None,
        find_handle: Callable[[], int] | None = None,
    ) -> None:
        self.handle = (
            0 if handle == LEGACY_HANDLE else handle
        )  # the legacy default stream has two names
        self.keeper = keeper
        self.device = device
        """None unless it is the stream of an `fp.Stream` or an `fp.Graph`."""
        self.graph: DeviceGraph | None = None
        self.find_handle = find_handle if self.handle else None
        """Asks the owner again, if the stream is *transient*: one that `keeper` cannot keep valid.

        Its owner may destroy such a stream at any time, or its handle means another in each thread.
        """

    def is_open(self) -> bool:
        try:
            return self.find_handle is None or self.find_handle() == self.handle
        except RuntimeError:  # as from a closed stream of cuda.core
            return False


class _Current(threading.local):
    stream: DeviceStream | None = None


current = _Current()
"""What this thread's innermost `with stream:`, `with graph:` or `as_one_piece` chose."""

LaunchConfig: TypeAlias = tuple[Geometry, DeviceStream | None, int]
"""What `k[...]` was given: the geometry, the stream, and the bytes of dynamic shared memory."""

Launch: TypeAlias = Callable[..., None]
FastPath: TypeAlias = Callable[[Any, LaunchConfig], Launch | None]
"""Given a `Launchable` and a configuration, a quicker way to launch one piece of its code."""


def chosen_stream(device: str, given: DeviceStream | None) -> DeviceStream | None:
    """The stream that the user chose for work on this device, if any."""
    stream = given or current.stream
    if stream is None or stream.device in (device, None):
        return stream
    if given or stream.graph:
        what = "graph" if stream.graph else "stream"
        raise LaunchError(
            f"the {what} is on {stream.device}, but this work is on {device}\n"
            f'help: make one there, with `fp.{what.title()}(device="{device}")`'
        )
    return None


_UNCHANGED = nullcontext()


@contextmanager
def _using_stream(stream: DeviceStream) -> Generator[None]:
    outer, current.stream = current.stream, stream
    try:
        yield
    finally:
        current.stream = outer


def is_recording() -> bool:
    return bool(current.stream and current.stream.graph)


def refuse_to_wait_in_a_graph() -> None:
    if is_recording():
        raise LaunchError(
            "nothing runs while a graph is being recorded, so there is nothing to wait for\n"
            "help: move this after the `with` block and `graph.launch()`"
        )


class DeviceEvent(ABC):
    """An event."""

    @abstractmethod
    def record(self, stream: DeviceStream | None) -> None: ...

    @abstractmethod
    def make_wait(self, stream: DeviceStream) -> None:
        """Makes the stream's later work wait for it."""

    @abstractmethod
    def is_done(self) -> bool: ...

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def seconds_since(self, start: Any) -> float: ...


class DeviceGraph(ABC):
    """A graph. Work that is put on its `queue` is kept instead of being run."""

    stream: DeviceStream

    @abstractmethod
    def finish(self) -> None: ...

    @abstractmethod
    def launch(self, stream: DeviceStream | None) -> None: ...


_identities = itertools.count(1)


class LoadedKernel(ABC):
    """A kernel that is ready to run on one device."""

    def __init__(self, artifact: Artifact, max_shared_bytes: int) -> None:
        self.artifact, self.walk = artifact, artifact.walk
        self.identity = next(_identities) % (1 << 64 - status.LAUNCH_BITS)
        self.tokens = itertools.count(
            (self.identity << status.LAUNCH_BITS) + 1 + 61 * self.identity
        )
        self.max_threads = artifact.options.max_threads or MAX_THREADS
        self.max_threads_reason = "which is its `max_threads`"
        self.max_shared_bytes = max_shared_bytes
        self.static_shared_bytes = artifact.shared_bytes
        self.max_plain_threads = self._find_max_plain_threads()
        """A block of no more threads, with no dynamic shared memory, needs no `check`."""
        self.slow_launches = 0
        """How many have gone the long way."""

    def _find_max_plain_threads(self) -> int:
        is_special = self.artifact.cooperative or self.artifact.walk
        fits = self.static_shared_bytes <= self.max_shared_bytes
        return self.max_threads if fits and not is_special else 0

    def check_block(self, threads: int, shared_bytes: int) -> None:
        name, static = self.artifact.name, self.static_shared_bytes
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
        if self.artifact.walk:
            raise LaunchError(
                f"`{self.artifact.name}` was compiled for a shape, and not for a grid and a block\n"
                "help: launch it with `.over(shape)(...)`"
            )
        threads = geometry[3] * geometry[4] * geometry[5]
        self.check_block(threads, shared_bytes)
        if self.artifact.cooperative:
            blocks = geometry[0] * geometry[1] * geometry[2]
            if blocks > (most := self.max_blocks(threads, shared_bytes)):
                raise LaunchError(
                    f"the grid has {blocks} blocks, and the limit is {most}, since "
                    f"`fp.grid.sync()` needs them all to run at once\nhelp: launch at most "
                    f"`{self.artifact.name}.max_blocks(block, *args)`, and loop over the work"
                )

    def fast_path(self, arity: int, arrays: Mapping[int, Any]) -> FastPath | None:
        """For launches like the one that has these arrays, by read; if the device has any."""
        return None

    @abstractmethod
    def max_blocks(self, threads: int, shared_bytes: int) -> int:
        """How many such blocks can run at once."""

    @abstractmethod
    def launch(self, config: LaunchConfig, slots: Sequence[Any], owners: Sequence[Any]) -> None:
        """Starts the kernel. `slots` are the user's parameters, and `owners` hold their memory."""


class Device(ABC):
    """The CPU, or one GPU. Work goes on the stream that `queue_on` gives."""

    name: str
    model: str
    target: Target

    def capturing_stream(self, owners: Sequence[Any]) -> DeviceStream | None:
        """The stream on which another library is capturing work on this memory into a graph."""
        return None

    def joining_capture(self, owners: Sequence[Any]) -> AbstractContextManager[None]:
        """For work of several steps, of which such a graph must get all or none."""
        stream = self.capturing_stream(owners)
        return (
            _using_stream(stream) if stream and not chosen_stream(self.name, None) else _UNCHANGED
        )

    @abstractmethod
    def can_run(self, target: Target) -> bool: ...

    @abstractmethod
    def load(self, artifact: Artifact) -> LoadedKernel: ...

    @abstractmethod
    def allocate(self, size: int) -> Memory:
        """Uninitialised memory, aligned to at least 16 bytes and padded to a multiple of 4."""

    def allocate_for_ipc(self, size: int) -> Memory:
        """As `allocate`, but memory that CUDA can map into another process."""
        return self.allocate(size)

    @abstractmethod
    def allocate_pinned(self, size: int) -> HostBytes:
        """Host memory that the device can copy to and from while the host goes on."""

    @abstractmethod
    def fill(self, memory: Memory, size: int, pattern: bytes) -> bool:
        """Repeats the pattern, unless that needs a kernel. One of a single byte never does."""

    @abstractmethod
    def copy(
        self, target: Memory, source: Memory, size: int, stream: DeviceStream | None = None
    ) -> None:
        """Copies between stretches that do not overlap. One of them may be on the host."""

    @abstractmethod
    def write(self, memory: Memory, data: HostBytes) -> None:
        """Fills new memory from the host, at once even if a graph is being recorded."""

    @abstractmethod
    def read(self, address: int, data: HostBytes) -> None:
        """Waits as `synchronize` does, then copies to the host."""

    @abstractmethod
    def share(self, memory: Memory, raw_stream: int | None) -> None:
        """Lets another library use the memory, and has its stream wait for our work on it."""

    @abstractmethod
    def synchronize(self, stream: DeviceStream | None = None) -> None:
        """Waits for all work or one stream's, prints what kernels printed, raises what one did."""

    @abstractmethod
    def new_stream(self) -> DeviceStream: ...

    @abstractmethod
    def new_event(self) -> DeviceEvent: ...

    @abstractmethod
    def new_graph(self) -> DeviceGraph: ...
