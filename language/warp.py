"""What the lanes of a warp do together.

Every live lane has to reach the call, or else every lane in `mask`, a Python int with a bit for
each. A lane that has returned, or that a short last warp lacks, takes no part. Values may be
numbers, tuples and structs.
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
"""A lane's four numbers."""

size: int = WARP_SIZE
"""The lanes in a warp, known at compile time. In a kernel for some of AMD's GPUs it is 64."""

lane: int
"""This thread's position in its warp. Threads fill warps in order, with `x` fastest."""

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "lane":
            raise device_only("warp.lane")
        raise AttributeError(f"module 'fencepost.warp' has no attribute {name!r}")


def active() -> int:
    """The mask of some lanes that are at this call together, this one among them."""
    raise device_only("warp.active")


def sync(mask: int | None = None) -> None:
    """Waits for the lanes, and makes their earlier writes visible."""
    raise device_only("warp.sync")


def ballot(p: Any, *, mask: int | None = None) -> int:
    """The mask of the lanes in which `p` is true."""
    raise device_only("warp.ballot")


def any(p: Any, *, mask: int | None = None) -> bool:
    """Whether `p` is true in any lane."""
    raise device_only("warp.any")


def all(p: Any, *, mask: int | None = None) -> bool:
    """Whether `p` is true in every lane that takes part."""
    raise device_only("warp.all")


def match_any(v: Any, *, mask: int | None = None) -> int:
    """The mask of the lanes whose `v` has the same bits as this lane's."""
    raise device_only("warp.match_any")


def shuffle(v: Any, lane: int, *, mask: int | None = None) -> Any:
    """The `v` of that lane; or this lane's own, if there is no such lane or it takes no part."""
    raise device_only("warp.shuffle")


def shuffle_up(v: Any, delta: int, *, mask: int | None = None) -> Any:
    """`shuffle(v, lane - delta)`."""
    raise device_only("warp.shuffle_up")


def shuffle_down(v: Any, delta: int, *, mask: int | None = None) -> Any:
    """`shuffle(v, lane + delta)`."""
    raise device_only("warp.shuffle_down")


def shuffle_xor(v: Any, bits: int, *, mask: int | None = None) -> Any:
    """`shuffle(v, lane ^ bits)`."""
    raise device_only("warp.shuffle_xor")


def reduce(op: Callable[[Any, Any], Any], v: Any, *, mask: int | None = None) -> Any:
    """Combines every lane's `v` in lane order, for all of them. `op` is associative."""
    raise device_only("warp.reduce")


def scan(
    op: Callable[[Any, Any], Any],
    v: Any,
    *,
    init: Any = None,
    exclusive: bool = False,
    mask: int | None = None,
) -> Any:
    """As `fp.block.scan`, over the lanes."""
    raise device_only("warp.scan")


def mma(a: Any, b: Any, tile: Tile = (0.0, 0.0, 0.0, 0.0)) -> Tile:
    """`tile + a @ b`, on tensor cores from sm_80 on. All 32 lanes call it with the same arrays.

    `a` is 16 by 16 and `b` is 16 by 8, both of float16 or of bfloat16. The tile is 16 by 8 float32,
    of which lane `l` holds rows `l // 4` and `l // 4 + 8`, and columns `2 * (l % 4)` and the next.
    """
    raise device_only("warp.mma")


def store_tile(c: Any, tile: Tile) -> None:
    """Writes this lane's part of a tile to the 16 by 8 array `c`."""
    raise device_only("warp.store_tile")
