"""Atomic operations on an element of a global or shared array.

Each takes the array `a` and an index `i`, which is an int or a tuple of ints. `order` and `scope`
mean what they do for `cuda::atomic_ref`, and must be known at compile time.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, SupportsIndex, TypeAlias, cast

import numpy as np

from ..core.forking import NO_FORK
from .device_only import device_only

__all__ = [
    "add",
    "and_",
    "compare_exchange",
    "dec",
    "exchange",
    "fence",
    "fmax",
    "fmin",
    "inc",
    "load",
    "max",
    "min",
    "nand",
    "or_",
    "store",
    "sub",
    "update",
    "xor",
]

Index: TypeAlias = SupportsIndex | tuple[SupportsIndex, ...]
Order: TypeAlias = Literal["relaxed", "monotonic", "acquire", "release", "acq_rel", "seq_cst"]
Scope: TypeAlias = Literal["block", "cluster", "device", "system"]


class CompareExchangeResult(NamedTuple):
    """The element's previous value, and whether `compare_exchange` replaced it."""

    old: Any
    succeeded: bool


def load(a: Any, i: Index, *, order: Order = "seq_cst", scope: Scope = "device") -> Any:
    """Returns `a[i]`. `order` must be relaxed, acquire or seq_cst."""
    raise device_only("atomic.load")


def store(a: Any, i: Index, v: Any, *, order: Order = "seq_cst", scope: Scope = "device") -> None:
    """Writes `a[i] = v`. `order` must be relaxed, release or seq_cst."""
    raise device_only("atomic.store")


def add(a: Any, i: Index, v: Any, *, order: Order = "seq_cst", scope: Scope = "device") -> Any:
    """Does `a[i] += v`, and returns the old value.

    With an array in `i` or `v`, each element is an atomic operation of its own. Outside a kernel it
    adds to a NumPy array, so that a kernel's helpers also run as plain Python.
    """
    if not isinstance(a, np.ndarray):
        raise device_only("atomic.add")
    array, index = cast(Any, a), cast(Any, i)
    with NO_FORK:
        old = array[index].copy()
        np.add.at(array, index, np.asarray(v).astype(array.dtype))
    return old


def sub(a: Any, i: Index, v: Any, *, order: Order = "seq_cst", scope: Scope = "device") -> Any:
    """Does `a[i] -= v`, and returns the old value."""
    raise device_only("atomic.sub")


def and_(a: Any, i: Index, v: Any, *, order: Order = "seq_cst", scope: Scope = "device") -> Any:
    """Does `a[i] &= v`, and returns the old value."""
    raise device_only("atomic.and_")


def or_(a: Any, i: Index, v: Any, *, order: Order = "seq_cst", scope: Scope = "device") -> Any:
    """Does `a[i] |= v`, and returns the old value."""
    raise device_only("atomic.or_")


def xor(a: Any, i: Index, v: Any, *, order: Order = "seq_cst", scope: Scope = "device") -> Any:
    """Does `a[i] ^= v`, and returns the old value."""
    raise device_only("atomic.xor")


def nand(a: Any, i: Index, v: Any, *, order: Order = "seq_cst", scope: Scope = "device") -> Any:
    """Does `a[i] = ~(a[i] & v)`, and returns the old value."""
    raise device_only("atomic.nand")


def min(a: Any, i: Index, v: Any, *, order: Order = "seq_cst", scope: Scope = "device") -> Any:
    """Does `a[i] = np.minimum(a[i], v)`, which propagates NaN, and returns the old value."""
    raise device_only("atomic.min")


def max(a: Any, i: Index, v: Any, *, order: Order = "seq_cst", scope: Scope = "device") -> Any:
    """Does `a[i] = np.maximum(a[i], v)`, which propagates NaN, and returns the old value."""
    raise device_only("atomic.max")


def fmin(a: Any, i: Index, v: Any, *, order: Order = "seq_cst", scope: Scope = "device") -> Any:
    """Does `a[i] = np.fmin(a[i], v)`, which ignores NaN, and returns the old value."""
    raise device_only("atomic.fmin")


def fmax(a: Any, i: Index, v: Any, *, order: Order = "seq_cst", scope: Scope = "device") -> Any:
    """Does `a[i] = np.fmax(a[i], v)`, which ignores NaN, and returns the old value."""
    raise device_only("atomic.fmax")


def inc(a: Any, i: Index, v: Any, *, order: Order = "seq_cst", scope: Scope = "device") -> Any:
    """Does `a[i] = 0 if a[i] >= v else a[i] + 1`, and returns the old value."""
    raise device_only("atomic.inc")


def dec(a: Any, i: Index, v: Any, *, order: Order = "seq_cst", scope: Scope = "device") -> Any:
    """Does `a[i] = v if a[i] == 0 or a[i] > v else a[i] - 1`, and returns the old value."""
    raise device_only("atomic.dec")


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
    """Does `a[i] = desired` if `a[i]` has the same bits as `expected`.

    Returns `(old, succeeded)`, and never fails spuriously. `failure_order` applies when nothing is
    written. By default it is `order` without its release part.
    """
    raise device_only("atomic.compare_exchange")


def update(
    a: Any, i: Index, f: Callable[[Any], Any], *, order: Order = "seq_cst", scope: Scope = "device"
) -> Any:
    """Does `a[i] = f(a[i])` atomically, and returns the old value. `f` may run many times."""
    raise device_only("atomic.update")


def fence(*, order: Order = "seq_cst", scope: Scope = "device") -> None:
    """Orders this thread's accesses before the fence against those after it."""
    raise device_only("atomic.fence")
