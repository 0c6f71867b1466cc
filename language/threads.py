"""Where a thread is in its launch."""

from typing import Any

from ..core.targets.geometry import Coordinate
from .device_only import device_only


class Dim3:
    """A quantity with an `x`, a `y` and a `z`, each a Python int."""

    def __init__(self, coordinate: Coordinate) -> None:
        self.coordinate = coordinate

    @property
    def x(self) -> int:
        """The axis along which neighbouring threads lie."""
        raise device_only(f"{self.coordinate}.x")

    @property
    def y(self) -> int:
        """The second axis."""
        raise device_only(f"{self.coordinate}.y")

    @property
    def z(self) -> int:
        """The third axis."""
        raise device_only(f"{self.coordinate}.z")

    def __repr__(self) -> str:
        return f"fp.{self.coordinate}"


thread_idx = Dim3(Coordinate.THREAD_IDX)
"""This thread's position in its block."""
block_idx = Dim3(Coordinate.BLOCK_IDX)
"""This block's position in the grid."""
block_dim = Dim3(Coordinate.BLOCK_DIM)
"""The threads in a block."""
grid_dim = Dim3(Coordinate.GRID_DIM)
"""The blocks in the grid."""
global_idx = Dim3(Coordinate.GLOBAL_IDX)
"""This thread's position in the grid: `block_idx * block_dim + thread_idx`."""
global_dim = Dim3(Coordinate.GLOBAL_DIM)
"""The threads in the grid: `grid_dim * block_dim`."""


def index() -> Any:
    """The index that the body of a `k.over(shape)` launch is running for.

    It is an int if `shape` is one, and else a tuple of ints in NumPy's order of axes.
    """
    raise device_only("index", "k.over(shape)")
