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


class Memory(NamedTuple):
    """Device memory, which lives as long as `owner` does."""

    address: int
    owner: Any


class Queue:
    """A stream. Its CUDA `handle` is valid as long as `keeper` lives; the CPU has no use for it."""

    __slots__ = ("__weakref__", "device", "find_handle", "handle", "keeper", "recording")

    def __init__(
        self,
        handle: int,
        keeper: object = None,
        device: str | None = None,
        find_handle: Callable[[], int] | None = None,
    ) -> None:
        self.handle = 0 if handle == 1 else handle  # the legacy default stream has two names
        self.keeper = keeper
        self.device = device
        """None unless it is the stream of an `fp.Stream` or an `fp.Graph`."""
        self.recording: Recording | None = None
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
    queue: Queue | None = None


current = _Current()
"""What this thread's innermost `with stream:`, `with graph:` or `as_one_piece` chose."""

Config: TypeAlias = tuple[Geometry, Queue | None, int]
"""What `k[...]` was given: the geometry, the stream, and the bytes of dynamic shared memory."""

Launch: TypeAlias = Callable[..., None]
Shortcut: TypeAlias = Callable[[Any, Config], Launch | None]
"""Given a `Launchable` and a configuration, a quicker way to launch one piece of its code."""


def queue_on(device: str, given: Queue | None) -> Queue | None:
    """The stream that the user chose for work on this device, if any."""
    queue = given or current.queue
    if queue is None or queue.device in (device, None):
        return queue
    if given or queue.recording:
        what = "graph" if queue.recording else "stream"
        raise LaunchError(
            f"the {what} is on {queue.device}, but this work is on {device}\n"
            f'help: make one there, with `fp.{what.title()}(device="{device}")`'
        )
    return None


_UNCHANGED = nullcontext()


@contextmanager
def _choosing(queue: Queue) -> Generator[None]:
    outer, current.queue = current.queue, queue
    try:
        yield
    finally:
        current.queue = outer


def is_recording() -> bool:
    return bool(current.queue and current.queue.recording)


def refuse_to_wait_in_a_graph() -> None:
    if is_recording():
        raise LaunchError(
            "nothing runs while a graph is being recorded, so there is nothing to wait for\n"
            "help: move this after the `with` block and `graph.launch()`"
        )


class Marker(ABC):
    """An event."""

    @abstractmethod
    def record(self, queue: Queue | None) -> None: ...

    @abstractmethod
    def hold_back(self, queue: Queue) -> None:
        """Makes the stream's later work wait for it."""

    @abstractmethod
    def is_done(self) -> bool: ...

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def seconds_since(self, start: Any) -> float: ...


class Recording(ABC):
    """A graph. Work that is put on its `queue` is kept instead of being run."""

    queue: Queue

    @abstractmethod
    def finish(self) -> None: ...

    @abstractmethod
    def launch(self, queue: Queue | None) -> None: ...


_identities = itertools.count(1)


class Loaded(ABC):
    """A kernel that is ready to run on one device."""

    def __init__(self, artifact: Artifact, most_shared_bytes: int) -> None:
        self.artifact, self.walk = artifact, artifact.walk
        self.identity = next(_identities) % (1 << 64 - status.LAUNCH_BITS)
        self.tokens = itertools.count(
            (self.identity << status.LAUNCH_BITS) + 1 + 61 * self.identity
        )
        self.most_threads = artifact.options.max_threads or MAX_THREADS
        self.why_most_threads = "which is its `max_threads`"
        self.most_shared_bytes = most_shared_bytes
        self.static_shared_bytes = artifact.shared_bytes
        self.plain_threads = self._most_plain_threads()
        """A block of no more threads, with no dynamic shared memory, needs no `check`."""
        self.long_launches = 0
        """How many have gone the long way."""

    def _most_plain_threads(self) -> int:
        is_special = self.artifact.cooperative or self.artifact.walk
        fits = self.static_shared_bytes <= self.most_shared_bytes
        return self.most_threads if fits and not is_special else 0

    def check_block(self, threads: int, shared_bytes: int) -> None:
        name, static = self.artifact.name, self.static_shared_bytes
        if threads > self.most_threads:
            raise LaunchError(
                f"the block has {threads} threads, and the limit for `{name}` is "
                f"{self.most_threads}, {self.why_most_threads}"
            )
        if static + shared_bytes > self.most_shared_bytes:
            raise LaunchError(
                f"`{name}` would have {shared_bytes:,} bytes of dynamic shared memory and "
                f"{static:,} of its own, and the limit for both is {self.most_shared_bytes:,}"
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

    def shortcut(self, arity: int, arrays: Mapping[int, Any]) -> Shortcut | None:
        """For launches like the one that has these arrays, by read; if the device has any."""
        return None

    @abstractmethod
    def max_blocks(self, threads: int, shared_bytes: int) -> int:
        """How many such blocks can run at once."""

    @abstractmethod
    def launch(self, config: Config, slots: Sequence[Any], owners: Sequence[Any]) -> None:
        """Starts the kernel. `slots` are the user's parameters, and `owners` hold their memory."""


class Device(ABC):
    """The CPU, or one GPU. Work goes on the stream that `queue_on` gives."""

    name: str
    model: str
    target: Target

    def capture_of(self, owners: Sequence[Any]) -> Queue | None:
        """The stream on which another library is capturing work on this memory into a graph."""
        return None

    def as_one_piece(self, owners: Sequence[Any]) -> AbstractContextManager[None]:
        """For work of several steps, of which such a graph must get all or none."""
        queue = self.capture_of(owners)
        return _choosing(queue) if queue and not queue_on(self.name, None) else _UNCHANGED

    @abstractmethod
    def can_run(self, target: Target) -> bool: ...

    @abstractmethod
    def load(self, artifact: Artifact) -> Loaded: ...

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
    def copy(self, target: Memory, source: Memory, size: int, queue: Queue | None = None) -> None:
        """Copies between stretches that do not overlap. One of them may be on the host."""

    @abstractmethod
    def write(self, memory: Memory, data: HostBytes) -> None:
        """Fills new memory from the host, at once even if a graph is being recorded."""

    @abstractmethod
    def read(self, address: int, data: HostBytes) -> None:
        """Waits as `synchronize` does, then copies to the host."""

    @abstractmethod
    def share(self, memory: Memory, stream: int | None) -> None:
        """Lets another library use the memory, and has its stream wait for our work on it."""

    @abstractmethod
    def synchronize(self, queue: Queue | None = None) -> None:
        """Waits for all work or one stream's, prints what kernels printed, raises what one did."""

    @abstractmethod
    def new_queue(self) -> Queue: ...

    @abstractmethod
    def new_marker(self) -> Marker: ...

    @abstractmethod
    def new_recording(self) -> Recording: ...
