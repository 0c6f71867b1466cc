"""Shared and local arrays, vector accesses, and asynchronous copies."""

from typing import Any

from numpy.typing import NDArray

from .atomic import Index
from .device_only import device_only


def shared(shape: int | tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Returns an uninitialised array that the threads of a block share.

    The shape must be known at compile time. A call in a loop reuses the memory of the previous
    iteration's array, unless that array is still in use.
    """
    raise device_only("shared")


def local(shape: int | tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Returns an uninitialised array that is private to this thread.

    The shape must be known at compile time. A call in a loop reuses the memory of the previous
    iteration's array, unless that array is still in use.
    """
    raise device_only("local")


def dynamic_shared(dtype: Any) -> NDArray[Any]:
    """Returns the block's dynamic shared memory, as an uninitialised array.

    Its size is the `shared_bytes` of `k[grid, block, stream, shared_bytes]`, and every call returns
    the same memory. To hold several arrays, slice it and `view` the parts.
    """
    raise device_only("dynamic_shared")


def load_vector(a: Any, i: Index, count: int) -> tuple[Any, ...]:
    """Returns `count` consecutive elements along the last axis, from `a[i]` on, in one access.

    Together they must take 4, 8 or 16 bytes, and the address of `a[i]` must be a multiple of that
    size.
    """
    raise device_only("load_vector")


def store_vector(a: Any, i: Index, values: tuple[Any, ...]) -> None:
    """Writes `values` to consecutive elements along the last axis, from `a[i]` on, in one access.

    The size and the alignment must be as for `load_vector`.
    """
    raise device_only("store_vector")


def copy_async(target: Any, i: Index, source: Any, j: Index, count: int = 1) -> None:
    """Starts to copy `count` consecutive elements from global `source[j]` to shared `target[i]`.

    The size and the alignment must be as for `load_vector`. The copy is asynchronous on sm_80 and
    later, and finishes at once everywhere else.
    """
    raise device_only("copy_async")


def commit_copies() -> None:
    """Groups the copies that this thread has started since its last call, for `wait_copies`."""
    raise device_only("commit_copies")


def wait_copies(pending: int = 0) -> None:
    """Waits for all of this thread's copies, apart from those in its newest `pending` groups.

    Other threads see the copied data only after a barrier.
    """
    raise device_only("wait_copies")
