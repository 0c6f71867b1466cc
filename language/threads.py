"""A thread's position in its launch, and the dimensions of the launch."""

from typing import Any

from ..core.targets.geometry import Coordinate
from .device_only import device_only


class Dim3:
    """A position or a size with `x`, `y` and `z` components, each a Python int."""

    def __init__(self, coordinate: Coordinate) -> None:
        self.coordinate = coordinate

    @property
    def x(self) -> int:
        """The first component. Consecutive threads differ in `x`."""
        raise device_only(f"{self.coordinate}.x")

    @property
    def y(self) -> int:
        """The second component."""
        raise device_only(f"{self.coordinate}.y")

    @property
    def z(self) -> int:
        """The third component."""
        raise device_only(f"{self.coordinate}.z")

    def __repr__(self) -> str:
        return f"fp.{self.coordinate}"


thread_idx = Dim3(Coordinate.THREAD_IDX)
"""This thread's position in its block."""
block_idx = Dim3(Coordinate.BLOCK_IDX)
"""This block's position in the grid."""
block_dim = Dim3(Coordinate.BLOCK_DIM)
"""The number of threads in a block, along each axis."""
grid_dim = Dim3(Coordinate.GRID_DIM)
"""The number of blocks in the grid, along each axis."""
global_idx = Dim3(Coordinate.GLOBAL_IDX)
"""This thread's position in the grid: `block_idx * block_dim + thread_idx`."""
global_dim = Dim3(Coordinate.GLOBAL_DIM)
"""The number of threads in the grid, along each axis: `grid_dim * block_dim`."""


def index() -> Any:
    """Returns the index for which the kernel of a `k.over(shape)` launch is running.

    It is an int if `shape` is an int, and otherwise a tuple of ints in NumPy's order of axes.
    """
    raise device_only("index", "k.over(shape)")
