"""What the threads of a block do together.

Every live thread takes part, and gets the result. One that has returned adds nothing.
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
    """Waits as `sync` does, and says whether `p` is true in any thread."""
    raise device_only("block.any")


def all(p: Any) -> bool:
    """Waits as `sync` does, and says whether `p` is true in every live thread."""
    raise device_only("block.all")


def count(p: Any) -> int:
    """Waits as `sync` does, and counts the threads in which `p` is true."""
    raise device_only("block.count")


def reduce(op: Callable[[Any, Any], Any], v: Any) -> Any:
    """Combines every thread's `v` in thread order. `op` is associative, and `v` may be a struct."""
    raise device_only("block.reduce")


def scan(
    op: Callable[[Any, Any], Any], v: Any, *, init: Any = None, exclusive: bool = False
) -> Any:
    """Combines `init` and the `v` of each thread up to this one; if `exclusive`, without this one.

    An exclusive scan needs `init`, unless `op` adds or multiplies.
    """
    raise device_only("block.scan")
