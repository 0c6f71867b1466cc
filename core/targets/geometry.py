"""The coordinates of a thread in a launch, and the limits on a launch's size."""

from enum import StrEnum


class Coordinate(StrEnum):
    """A quantity that has an x, a y and a z."""

    THREAD_IDX = "thread_idx"
    BLOCK_IDX = "block_idx"
    BLOCK_DIM = "block_dim"
    GRID_DIM = "grid_dim"
    GLOBAL_IDX = "global_idx"
    GLOBAL_DIM = "global_dim"


class Axis(StrEnum):
    """An axis of a grid or a block."""

    X = "x"
    Y = "y"
    Z = "z"

    @property
    def position(self) -> int:
        """0 for x, 1 for y and 2 for z."""
        return "xyz".index(self)


MAX_GRID = (2**31 - 1, 65_535, 65_535)
MAX_BLOCK = (1024, 1024, 64)
MAX_THREADS = 1024
WARP_SIZE = 32
"""The lanes in a warp on every device that we can launch on. Some AMD targets have 64."""


def coordinate_bounds(coordinate: Coordinate, axis: Axis) -> tuple[int, int]:
    """Returns the least and greatest value that a coordinate can have in any launch."""
    block, grid = MAX_BLOCK[axis.position], MAX_GRID[axis.position]
    return {
        Coordinate.THREAD_IDX: (0, block - 1),
        Coordinate.BLOCK_IDX: (0, grid - 1),
        Coordinate.BLOCK_DIM: (1, block),
        Coordinate.GRID_DIM: (1, grid),
        Coordinate.GLOBAL_IDX: (0, block * grid - 1),
        Coordinate.GLOBAL_DIM: (1, block * grid),
    }[coordinate]
