"""Parses and checks what is in `k[...]`, against the same limits on every device."""

import math
import operator
from typing import Any, SupportsIndex

from ...core.errors import LaunchError
from ...core.targets.geometry import MAX_BLOCK, MAX_GRID, MAX_THREADS
from ..device import Geometry, LaunchConfig
from ..streams import as_device_stream


def parse_config(config: Any) -> LaunchConfig:
    parts: tuple[Any, ...] = config if type(config) is tuple else ()  # pyright: ignore[reportUnknownVariableType]
    if len(parts) == 2:
        return _geometry(*parts), None, 0
    if not 3 <= len(parts) <= 4:
        raise LaunchError(
            "a launch is written `kernel[grid, block](...)` or "
            f"`kernel[grid, block, stream, shared_bytes](...)`, not `kernel[{config!r}]`"
        )
    grid, block, stream, shared_bytes = (*parts, 0)[:4]
    return _geometry(grid, block), as_device_stream(stream), byte_count(shared_bytes)


def byte_count(given: Any) -> int:
    """Checks a `shared_bytes` argument, and returns it as an int."""
    if not isinstance(given, SupportsIndex) or operator.index(given) < 0:
        raise LaunchError(f"`shared_bytes` must be an int that is at least 0, not {given!r}")
    return operator.index(given)


def threads_in(block: Any) -> int:
    """Checks a block, and returns its number of threads."""
    if not (threads := math.prod(_geometry(1, block))):
        raise LaunchError(f"the block {block} has no threads")
    return threads


def _geometry(grid: Any, block: Any) -> Geometry:
    if type(grid) is int is type(block) and 0 <= grid <= MAX_GRID[0] and 0 <= block <= MAX_THREADS:
        return grid, 1, 1, block, 1, 1
    blocks, threads = _sizes("grid", grid, MAX_GRID), _sizes("block", block, MAX_BLOCK)
    if (count := math.prod(threads)) > MAX_THREADS:
        raise LaunchError(f"the block {block} has {count} threads, and the limit is {MAX_THREADS}")
    return *blocks, *threads


def _sizes(what: str, given: Any, limits: tuple[int, int, int]) -> tuple[int, int, int]:
    """Checks a grid or a block, and returns its x, y and z."""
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
