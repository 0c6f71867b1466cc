"""Checks the sizes in `k[grid, block]`, against the same limits on every device."""

import math
import operator
from typing import Any, SupportsIndex

from ..core.errors import LaunchError
from ..core.geometry import MAX_BLOCK, MAX_GRID, MAX_THREADS
from .device import Geometry


def parse_geometry(config: Any) -> Geometry:
    if type(config) is not tuple or len(config) != 2:  # pyright: ignore[reportUnknownArgumentType]
        raise LaunchError(
            f"a launch is written `kernel[grid, block](...)`, not `kernel[{config!r}]`"
        )
    sizes: tuple[Any, Any] = config  # pyright: ignore[reportUnknownVariableType]
    grid, block = sizes
    if type(grid) is int is type(block) and 0 <= grid <= MAX_GRID[0] and 0 <= block <= MAX_THREADS:
        return grid, 1, 1, block, 1, 1
    blocks, threads = _sizes("grid", grid, MAX_GRID), _sizes("block", block, MAX_BLOCK)
    if (count := math.prod(threads)) > MAX_THREADS:
        raise LaunchError(f"the block {block} has {count} threads, and the limit is {MAX_THREADS}")
    return *blocks, *threads


def _sizes(what: str, given: Any, limits: tuple[int, int, int]) -> tuple[int, int, int]:
    parts: list[Any] = list(given) if isinstance(given, tuple | list) else [given]  # pyright: ignore[reportUnknownArgumentType]
    if not 1 <= len(parts) <= 3 or not all(isinstance(part, SupportsIndex) for part in parts):
        raise LaunchError(
            f"the {what} must be an int or a tuple of up to three ints, not {given!r}; "
            "to round a quotient up, write `(n + block - 1) // block`"
        )
    x, y, z = (*map(operator.index, parts), 1, 1)[:3]
    for axis, size, limit in zip("xyz", (x, y, z), limits, strict=True):
        if not 0 <= size <= limit:
            rule = "a size cannot be negative" if size < 0 else f"the limit is {limit}"
            raise LaunchError(f"the {what}'s {axis} is {size}, and {rule}")
    return x, y, z
