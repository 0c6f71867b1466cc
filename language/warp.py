"""Collective operations over the lanes of a warp.

Every lane that has not returned has to reach the call. With `mask`, a Python int with one bit for
each lane, only the lanes in it have to. A lane that has returned, or that is missing from a block's
partial last warp, takes no part. Values may be numbers, tuples and structs.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from ..core.targets.geometry import WARP_SIZE
from .device_only import device_only

__all__ = [
    "active",
    "all",
    "any",
    "ballot",
    "lane",
    "match_any",
    "mma",
    "reduce",
    "scan",
    "shuffle",
    "shuffle_down",
    "shuffle_up",
    "shuffle_xor",
    "size",
    "store_tile",
    "sync",
]

Tile: TypeAlias = tuple[Any, ...]
"""The four elements of a 16 by 8 matrix that one lane holds; see `mma`."""

size: int = WARP_SIZE
"""The number of lanes in a warp, known at compile time. It is 64 in kernels for some AMD GPUs."""

lane: int
"""This thread's position in its warp. Threads fill warps in order, with `x` varying fastest."""

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "lane":
            raise device_only("warp.lane")
        raise AttributeError(f"module 'fencepost.warp' has no attribute {name!r}")


def active() -> int:
    """Returns a mask of lanes that are at this call together.

    It includes this lane, but it need not include every lane that reaches the call.
    """
    raise device_only("warp.active")


def sync(mask: int | None = None) -> None:
    """Waits for the lanes that take part, and makes their earlier writes visible."""
    raise device_only("warp.sync")


def ballot(p: Any, *, mask: int | None = None) -> int:
    """Returns the mask of the lanes in which `p` is true."""
    raise device_only("warp.ballot")


def any(p: Any, *, mask: int | None = None) -> bool:
    """Returns whether `p` is true in any lane that takes part."""
    raise device_only("warp.any")


def all(p: Any, *, mask: int | None = None) -> bool:
    """Returns whether `p` is true in every lane that takes part."""
    raise device_only("warp.all")


def match_any(v: Any, *, mask: int | None = None) -> int:
    """Returns the mask of the lanes whose `v` has the same bits as this lane's."""
    raise device_only("warp.match_any")


def shuffle(v: Any, lane: int, *, mask: int | None = None) -> Any:
    """Returns the `v` of `lane`, or this lane's own if `lane` does not exist or takes no part."""
    raise device_only("warp.shuffle")


def shuffle_up(v: Any, delta: int, *, mask: int | None = None) -> Any:
    """Returns the `v` of the lane `delta` below this one: `shuffle(v, lane - delta)`."""
    raise device_only("warp.shuffle_up")


def shuffle_down(v: Any, delta: int, *, mask: int | None = None) -> Any:
    """Returns the `v` of the lane `delta` above this one: `shuffle(v, lane + delta)`."""
    raise device_only("warp.shuffle_down")


def shuffle_xor(v: Any, bits: int, *, mask: int | None = None) -> Any:
    """Returns the `v` of the lane whose number differs in `bits`: `shuffle(v, lane ^ bits)`."""
    raise device_only("warp.shuffle_xor")


def reduce(op: Callable[[Any, Any], Any], v: Any, *, mask: int | None = None) -> Any:
    """Returns every lane's `v` combined by `op`, in lane order. `op` must be associative."""
    raise device_only("warp.reduce")


def scan(
    op: Callable[[Any, Any], Any],
    v: Any,
    *,
    init: Any = None,
    exclusive: bool = False,
    mask: int | None = None,
) -> Any:
    """Like `fp.block.scan`, over the lanes of the warp."""
    raise device_only("warp.scan")


def mma(a: Any, b: Any, tile: Tile = (0.0, 0.0, 0.0, 0.0)) -> Tile:
    """Returns `tile + a @ b`, computed on tensor cores from sm_80 on.

    All 32 lanes must call it with the same arrays. `a` is 16 by 16 and `b` is 16 by 8, both of
    float16 or both of bfloat16. The tile is a 16 by 8 float32 matrix that is spread over the lanes:
    lane `l` holds rows `l // 4` and `l // 4 + 8` of columns `2 * (l % 4)` and `2 * (l % 4) + 1`.
    """
    raise device_only("warp.mma")


def store_tile(c: Any, tile: Tile) -> None:
    """Writes this lane's part of a tile to the 16 by 8 array `c`."""
    raise device_only("warp.store_tile")
