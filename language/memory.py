"""Arrays that a kernel makes for itself, and wide and asynchronous accesses."""

from typing import Any

from numpy.typing import NDArray

from .atomic import Index
from .device_only import device_only


def shared(shape: int | tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """An uninitialised array that the threads of a block share.

    The shape must be known at compile time. A call in a loop reuses the memory of the call before,
    unless that array is still in use.
    """
    raise device_only("shared")


def local(shape: int | tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """An uninitialised array that belongs to one thread.

    The shape must be known at compile time. A call in a loop reuses the memory of the call before,
    unless that array is still in use.
    """
    raise device_only("local")


def dynamic_shared(dtype: Any) -> NDArray[Any]:
    """The `shared_bytes` of `k[grid, block, stream, shared_bytes]`, as an uninitialised array.

    Every call gives the same memory. Slice it, and `view` the parts, to hold several arrays.
    """
    raise device_only("dynamic_shared")


def load_vector(a: Any, i: Index, count: int) -> tuple[Any, ...]:
    """`count` neighbours along the last axis from `a[i]` on, read as one access.

    They take 4, 8 or 16 bytes, and the address of the first has to be a multiple of that.
    """
    raise device_only("load_vector")


def store_vector(a: Any, i: Index, values: tuple[Any, ...]) -> None:
    """Writes neighbours along the last axis from `a[i]` on as one access; see `load_vector`."""
    raise device_only("store_vector")


def copy_async(target: Any, i: Index, source: Any, j: Index, count: int = 1) -> None:
    """Starts to copy `count` neighbours from global `source[j]` on to shared `target[i]` on.

    Sizes and addresses are as for `load_vector`. A target other than sm_80 or later copies at once.
    """
    raise device_only("copy_async")


def commit_copies() -> None:
    """Makes a group of the copies that this thread has started since its last group."""
    raise device_only("commit_copies")


def wait_copies(pending: int = 0) -> None:
    """Waits for this thread's copies: all of them, or all but its newest `pending` groups.

    Other threads see them only after a barrier.
    """
    raise device_only("wait_copies")
