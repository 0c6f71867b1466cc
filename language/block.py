"""Collective operations over the threads of a block.

A thread is live until it returns. Every live thread has to reach the call, and gets the result. A
thread that has returned contributes nothing.
"""

from collections.abc import Callable
from typing import Any

from .device_only import device_only

__all__ = ["all", "any", "count", "reduce", "scan", "sync"]


def sync() -> None:
    """Waits for every live thread of the block, and makes their earlier writes visible.

    A thread that has returned counts as arrived.
    """
    raise device_only("block.sync")


def any(p: Any) -> bool:
    """Waits as `sync` does, and returns whether `p` is true in any thread."""
    raise device_only("block.any")


def all(p: Any) -> bool:
    """Waits as `sync` does, and returns whether `p` is true in every live thread."""
    raise device_only("block.all")


def count(p: Any) -> int:
    """Waits as `sync` does, and returns the number of threads in which `p` is true."""
    raise device_only("block.count")


def reduce(op: Callable[[Any, Any], Any], v: Any) -> Any:
    """Returns every thread's `v` combined by `op`, in thread order.

    `op` must be associative, and `v` may be a struct.
    """
    raise device_only("block.reduce")


def scan(
    op: Callable[[Any, Any], Any], v: Any, *, init: Any = None, exclusive: bool = False
) -> Any:
    """Returns `init` and each thread's `v`, up to this thread's, combined by `op` in thread order.

    An `exclusive` scan leaves out this thread's own `v`. It needs `init`, unless `op` adds or
    multiplies numbers.
    """
    raise device_only("block.scan")
