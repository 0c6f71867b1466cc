"""Atomic accesses to an element of a global or shared array.

`i` is an int or a tuple of ints. `order` and `scope` mean what they do for `cuda::atomic_ref`,
and must be known at compile time.
"""

from typing import Any, Literal, NamedTuple, SupportsIndex, TypeAlias

from .device_only import device_only

__all__ = ["add", "compare_exchange", "exchange", "fence", "load", "store", "sub"]

Index: TypeAlias = SupportsIndex | tuple[SupportsIndex, ...]
Order: TypeAlias = Literal["relaxed", "monotonic", "acquire", "release", "acq_rel", "seq_cst"]
Scope: TypeAlias = Literal["block", "cluster", "device", "system"]


class CompareExchangeResult(NamedTuple):
    """What the element held, and whether it was replaced."""

    old: Any
    succeeded: bool


def load(a: Any, i: Index, *, order: Order = "seq_cst", scope: Scope = "device") -> Any:
    """Reads `a[i]`. The order is relaxed, acquire or seq_cst."""
    raise device_only("atomic.load")


def store(a: Any, i: Index, v: Any, *, order: Order = "seq_cst", scope: Scope = "device") -> None:
    """Writes `a[i] = v`. The order is relaxed, release or seq_cst."""
    raise device_only("atomic.store")


def add(a: Any, i: Index, v: Any, *, order: Order = "seq_cst", scope: Scope = "device") -> Any:
    """Does `a[i] += v`, and returns the old value."""
    raise device_only("atomic.add")


def sub(a: Any, i: Index, v: Any, *, order: Order = "seq_cst", scope: Scope = "device") -> Any:
    """Does `a[i] -= v`, and returns the old value."""
    raise device_only("atomic.sub")


def exchange(a: Any, i: Index, v: Any, *, order: Order = "seq_cst", scope: Scope = "device") -> Any:
    """Does `a[i] = v`, and returns the old value."""
    raise device_only("atomic.exchange")


def compare_exchange(
    a: Any,
    i: Index,
    expected: Any,
    desired: Any,
    *,
    order: Order = "seq_cst",
    failure_order: Order | None = None,
    scope: Scope = "device",
) -> CompareExchangeResult:
    """Does `a[i] = desired` if `a[i]` has the bits of `expected`. It never fails spuriously.

    `failure_order` applies when nothing is written; by default it is the reading half of `order`.
    """
    raise device_only("atomic.compare_exchange")


def fence(*, order: Order = "seq_cst", scope: Scope = "device") -> None:
    """Orders this thread's accesses before the fence against those after it."""
    raise device_only("atomic.fence")
