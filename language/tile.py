"""Tiles: immutable arrays of a constant shape that a whole block holds.

Every thread of the block has to reach each use of a tile, with the same arguments. The compiler
decides which thread has which element.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from .device_only import device_only

__all__ = ["Tile", "arange", "atomic_add", "full", "load", "map", "store", "zeros"]

if TYPE_CHECKING:
    Tile = Any
else:

    class Tile:
        """The class of a tile, for annotations and `isinstance`. Only a kernel can make one."""


def load(a: Any, start: int | Sequence[int], shape: int | Sequence[int], fill: Any = 0) -> Tile:
    """Returns the part of `a` that has this shape, and whose first element is at `start`.

    Whatever lies outside the array, at negative positions too, reads as `fill`.
    """
    raise device_only("tile.load")


def store(a: Any, start: int | Sequence[int], t: Tile) -> None:
    """Writes `t`, converted to the dtype of `a`, from `start` on. What lies outside is left out."""
    raise device_only("tile.store")


def atomic_add(a: Any, start: int | Sequence[int], t: Tile) -> None:
    """As `store`, but it adds each element by a relaxed atomic."""
    raise device_only("tile.atomic_add")


def zeros(shape: int | Sequence[int], dtype: Any = float) -> Tile:
    """Returns a tile of zeros."""
    raise device_only("tile.zeros")


def full(shape: int | Sequence[int], fill_value: Any, dtype: Any = None) -> Tile:
    """Returns a tile in which each element is `fill_value`, by default of that number's type."""
    raise device_only("tile.full")


def arange(start: int, stop: int | None = None, step: int = 1, dtype: Any = int) -> Tile:
    """Returns the integers of `range(start, stop, step)`, or of `range(start)`, as a tile."""
    raise device_only("tile.arange")


def map(f: Callable[..., Any], /, *tiles: Any) -> Tile:
    """Returns the tile of `f(...)` for each element of the tiles, which broadcast as in NumPy.

    `f` returns one number. It may read arrays and raise, but cannot write or print.
    """
    raise device_only("tile.map")
