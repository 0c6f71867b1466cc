"""`k.over(shape)`: checks the shape, and chooses the grid and the block that cover it."""

from __future__ import annotations

import functools
import math
import operator
import struct
from typing import TYPE_CHECKING, Any

from ...core import limits
from ...core.abi.domain import Domain, Walk
from ...core.errors import LaunchError
from ...core.host.guards import Bound
from ...core.messages.diagnostics import count
from ...core.targets.geometry import MAX_GRID
from ..cpu.pool import core_count
from ..device import Geometry, Loaded, Queue
from ..instruments import attached, current_instrument
from ..streams import as_queue
from .specialisation import overflow_in

if TYPE_CHECKING:
    from .compiled import CompiledKernel
    from .launching import Launchable

_THREADS = 256
_TILE = 16
"""The width of a transposed tile on a GPU."""
_CPU_TILE = 64
_LEAST_WORK = 1 << 15
"""Light indices that are worth waking a core for."""


class Over:
    """A kernel with the shape to run over. Call it with the kernel's arguments."""

    __module__ = "fencepost"
    __slots__ = ("_domain", "_kernel", "_queue", "_shape")

    def __init__(self, kernel: Launchable, shape: Any, stream: Any) -> None:
        if type(stream) is int and stream:
            raise LaunchError(f"a shape of several axes is one tuple: `.over(({shape}, {stream}))`")
        is_tuple = isinstance(shape, tuple | list)
        self._kernel, self._shape = kernel, _extents(shape if is_tuple else (shape,), shape)  # pyright: ignore[reportUnknownArgumentType]
        self._domain, self._queue = Domain(len(self._shape), is_tuple), as_queue(stream)

    def __repr__(self) -> str:
        return f"{self._kernel!r}.over({self._shape if self._domain.is_tuple else self._shape[0]})"

    @property
    def _launchable(self) -> Any:
        return self._kernel._for_domain(self._domain)  # pyright: ignore[reportPrivateUsage]

    def __call__(self, /, *arguments: Any, **keywords: Any) -> None:
        kernel = (
            self._kernel._for_instrument(tool)
            if attached and (tool := current_instrument())
            else self._kernel
        )  # pyright: ignore[reportPrivateUsage]
        loaded, bound = kernel._for_domain(self._domain)._bind(arguments, keywords)  # pyright: ignore[reportPrivateUsage]
        start_over(loaded, self._shape, self._queue, bound)

    def compile(self, /, *arguments: Any, **keywords: Any) -> CompiledKernel:
        """As `k.compile`, for every shape that has as many axes."""
        return self._launchable.compile(*arguments, **keywords)


def _extents(parts: Any, shape: Any) -> tuple[int, ...]:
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


def start_over(loaded: Loaded, shape: tuple[int, ...], queue: Queue | None, bound: Bound) -> None:
    artifact = loaded.artifact
    if loaded.walk is None or artifact.layout.rank != len(shape):
        rank = artifact.layout.rank
        what = "a grid and a block" if rank is None else f"a shape of {count(rank, 'axis', 'axes')}"
        raise LaunchError(
            f"`{artifact.name}` was compiled for {what}, and not for the shape {shape}\n"
            "help: compile it with `k.over(shape).compile(...)`"
        )
    if 0 not in shape:
        geometry = _geometry(loaded.walk, shape, min(_THREADS, loaded.most_threads))
        try:
            loaded.launch((geometry, queue, 0), bound[1] + shape, bound[2])
        except struct.error as error:
            raise overflow_in(artifact, bound[1]) or error from None


def _ceiling(a: int, b: int) -> int:
    return -(-a // b)


@functools.lru_cache(maxsize=256)
def _geometry(walk: Walk, shape: tuple[int, ...], threads: int) -> Geometry:
    length = shape[walk.axis] if shape else 1
    rows = math.prod(shape) // length
    is_tiled = walk.is_tiled and rows >= _CPU_TILE
    if walk.width:
        needed = _ceiling(length, walk.width)
        x = min(needed, max(4, _TILE // walk.width) if is_tiled else threads, threads)
        y, across = min(rows, threads // x), _ceiling(needed, x)
    else:
        # Enough blocks that a core which is held up does not hold up the rest.
        blocks = min(64 * core_count(), length * rows // (_LEAST_WORK if walk.is_light else 1)) or 1
        x, y = 1, min(_ceiling(rows, blocks), threads)
        across = min(length, _ceiling(blocks, rows))
        if is_tiled and walk.is_light and blocks > 1:
            y, across = min(rows, _CPU_TILE, threads), _ceiling(length, _CPU_TILE)
    down = _ceiling(rows, y)
    layers = _ceiling(down, MAX_GRID[1])
    if across > MAX_GRID[0] or layers > MAX_GRID[2]:
        raise LaunchError(f"no grid of such small blocks covers {shape}: raise `max_threads`")
    return across, _ceiling(down, layers), layers, x, y, 1
