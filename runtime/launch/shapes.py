"""Launches over a shape: checks the shape, and chooses the grid and the block that cover it."""

import functools
import math
import operator
import struct
from typing import Any

from ...core import limits
from ...core.abi.domain import Walk
from ...core.errors import LaunchError
from ...core.host.guards import Bound
from ...core.messages.diagnostics import count
from ...core.targets.geometry import MAX_GRID
from ..cores import core_count
from ..current_stream import DeviceStream
from ..device import Geometry, LoadedKernel
from .arguments import overflow_in

_THREADS = 256
_GPU_TILE = 16
"""The width of a transposed tile on a GPU."""
_CPU_TILE = 64
_MIN_INDICES_PER_BLOCK = 1 << 15
"""How many indices of a light kernel make it worth waking another core."""


def checked_extents(parts: Any, shape: Any) -> tuple[int, ...]:
    """Returns `parts` as a tuple of ints. `shape` is what the user wrote, for error messages."""
    try:
        extents = tuple(map(operator.index, parts))
    except TypeError:
        what = "an array: pass its `.shape`" if getattr(shape, "ndim", 0) else repr(shape)
        raise LaunchError(f"the shape must be an int or a tuple of ints, not {what}") from None
    if len(extents) > limits.RANK:
        raise LaunchError(f"the shape has {len(extents)} axes, and the limit is {limits.RANK}")
    if extents and min(extents) < 0:
        raise LaunchError(f"the shape {shape} has a negative extent")
    if math.prod(extents) > limits.INDICES:
        raise LaunchError(
            f"the shape {shape} has more than the limit of {limits.INDICES:,} indices"
        )
    return extents


def launch_over(
    loaded: LoadedKernel, shape: tuple[int, ...], stream: DeviceStream | None, bound: Bound
) -> None:
    """Launches code that was compiled for a shape. The extents are its last parameters."""
    artifact = loaded.artifact
    if loaded.walk is None or artifact.layout.rank != len(shape):
        rank = artifact.layout.rank
        what = "a grid and a block" if rank is None else f"a shape of {count(rank, 'axis', 'axes')}"
        launch = "write `k[grid, block](...)`" if rank is None else "give it such a shape"
        raise LaunchError(
            f"`{artifact.name}` was compiled for {what}, and not for the shape {shape}\n"
            f"help: {launch}, or compile a Python kernel with `k.over(shape).compile(...)`"
        )
    if 0 not in shape:
        geometry = geometry_for(loaded, shape)
        try:
            loaded.launch((geometry, stream, 0), bound[1] + shape, bound[2])
        except struct.error as error:
            raise overflow_in(artifact, bound[1]) or error from None


def geometry_for(loaded: LoadedKernel, shape: tuple[int, ...]) -> Geometry:
    """Returns the grid and the block with which code for a shape covers this non-empty one."""
    assert loaded.walk
    return _geometry(loaded.walk, shape, min(_THREADS, loaded.max_threads))


def _ceiling(a: int, b: int) -> int:
    return -(-a // b)


@functools.lru_cache(maxsize=256)
def _geometry(walk: Walk, shape: tuple[int, ...], threads: int) -> Geometry:
    """Returns a grid, and a block of at most `threads`, that cover a non-empty shape.

    x runs along the axis that the threads walk. The other axes are flattened into rows, which y and
    z cover. `walk.width` is 0 on the CPU, where a thread loops over its share of a row.
    """
    length = shape[walk.axis] if shape else 1
    rows = math.prod(shape) // length
    is_tiled = walk.is_tiled and rows >= _CPU_TILE
    if walk.width:
        needed = _ceiling(length, walk.width)
        x = min(needed, max(4, _GPU_TILE // walk.width) if is_tiled else threads, threads)
        y, across = min(rows, threads // x), _ceiling(needed, x)
    else:
        # Each core gets many blocks, so that the others can take over from a slow one.
        blocks = (
            min(
                64 * core_count(), length * rows // (_MIN_INDICES_PER_BLOCK if walk.is_light else 1)
            )
            or 1
        )
        x, y = 1, min(_ceiling(rows, blocks), threads)
        across = min(length, _ceiling(blocks, rows))
        if is_tiled and walk.is_light and blocks > 1:
            y, across = min(rows, _CPU_TILE, threads), _ceiling(length, _CPU_TILE)
    down = _ceiling(rows, y)
    layers = _ceiling(down, MAX_GRID[1])
    if across > MAX_GRID[0] or layers > MAX_GRID[2]:
        raise LaunchError(f"no grid of such small blocks covers {shape}: raise `max_threads`")
    return across, _ceiling(down, layers), layers, x, y, 1
