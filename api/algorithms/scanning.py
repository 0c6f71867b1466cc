"""`fp.scan`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fencepost.algorithms import operands
from fencepost.algorithms.calling import kernel_for
from fencepost.algorithms.kernels.combining import VECTOR_BYTES
from fencepost.algorithms.kernels.look_back import Board
from fencepost.algorithms.kernels.reducing import reduce_by_threads
from fencepost.algorithms.kernels.scanning import (
    Tiling,
    scan_by_threads,
    scan_by_warps,
    scan_segments,
)
from fencepost.algorithms.mapping import compacted
from fencepost.algorithms.replaying import Call, run, using
from fencepost.algorithms.totals import Reduction, element_for
from fencepost.algorithms.work import Grid, Work
from fencepost.compiler.pipeline import Pipeline
from fencepost.core.targets.geometry import WARP_SIZE
from fencepost.core.types.arrays import ArrayInfo
from fencepost.core.types.value_types import ElementType
from fencepost.runtime.arrays.array import Array
from fencepost.runtime.arrays.strides import merged_axes

_WARPS, _ITEMS, _BLOCKS = 16, 32, 2
_MIN_SIZE_FOR_LARGE_TILES = 1 << 17
"""A shorter array would not keep a GPU busy with large tiles, which are slow to compile."""
_CPU_TILE = 1 << 13
"""The tile of a CPU thread, which reads its tile twice, the second time from the cache."""
_TAPED_SEGMENT = 32


def scan(
    op: Callable[[Any, Any], Any],
    a: Any,
    *,
    init: Any = None,
    exclusive: bool = False,
    dtype: Any = None,
    out: Any = None,
    pipeline: Pipeline | None = None,
) -> Array:
    """Returns the running totals of `a` under an associative function, flat as from `np.cumsum`.

    `init` comes first, once. With `exclusive`, a total leaves out its own element. The types are
    those of `fp.reduce`, and the result has the same bits on every run.
    """
    return run(
        *prepare_scan(
            op, a, init=init, exclusive=exclusive, dtype=dtype, out=out, pipeline=pipeline
        )
    )


def prepare_scan(
    op: Any,
    a: Any,
    *,
    init: Any = None,
    exclusive: Any = False,
    dtype: Any = None,
    out: Any = None,
    pipeline: Pipeline | None = None,
) -> Call:
    """Turns the arguments of `fp.scan` into a `Call`, which can be run or precompiled."""
    return using(pipeline, (_scan, (bool(exclusive), element_for(dtype)), [op, a, init, out]))


def _scan(work: Work, exclusive: bool, wanted: ElementType | None) -> ArrayInfo:
    reduction = Reduction(work, wanted)
    if exclusive:
        reduction.need_init("an exclusive scan needs a first value")
    with work.joining_capture():
        result = reduction.output((reduction.input.size,), in_place=True)
        if result.size:
            source = reduction.input
            shape, (strides,) = merged_axes(source.shape, source.strides)
            if len(shape) > 1:
                source = compacted(work, source)
                shape, strides = result.shape, (source.type.element.size,)
            _scan_line(reduction, source.restrided(shape, strides), result, exclusive)
    return result


def _scan_line(reduction: Reduction, a: ArrayInfo, out: ArrayInfo, exclusive: bool) -> None:
    """Scans the 1-d array `a` into `out`, choosing the kernels and their tiles."""
    work, op, size = reduction.work, reduction.function, a.size
    given = reduction.op, reduction.dtype, reduction.init
    if reduction.is_taped:
        return _scan_in_rounds(reduction, reduction.init, a, out, exclusive)
    if not reduction.has_warps:
        tiles, kernel = -(-size // _CPU_TILE), kernel_for(scan_by_threads, op, exclusive)
        board = _new_board(reduction, tiles)
        return work.launch(kernel, Grid(tiles, 1), *given, a, out, board, _CPU_TILE, exclusive)

    itemsize = max(a.type.element.size, out.type.element.size, reduction.dtype.itemsize)
    width, warps = max(1, VECTOR_BYTES // itemsize), _WARPS if itemsize <= 64 else 4
    depth = max(1, min(_ITEMS // 4, _ITEMS // width, 4 * _ITEMS // itemsize))
    large = Tiling(width, depth, warps, *(operands.has_vectors(each, width) for each in (a, out)))
    threads = warps * WARP_SIZE
    # Whole large tiles cover as much as they can, and small tiles cover the rest.
    whole = size // (width * depth * threads) if size >= _MIN_SIZE_FOR_LARGE_TILES else 0
    split = whole * width * depth * threads
    small = -(-(size - split) // threads)
    board = _new_board(reduction, whole + small)
    # With two blocks on a multiprocessor, one loads while the other looks back.
    bounds = {"max_threads": threads, "min_blocks": _BLOCKS if itemsize <= 8 else 1}
    for tiling, tiles, before, start in (
        (large, whole, 0, 0),
        (Tiling(1, 1, warps), small, whole, split),
    ):
        if tiles:
            views = [_tail(each, start) for each in (a, out)]
            kernel = kernel_for(scan_by_warps, op, exclusive, tiling, **bounds)
            grid = Grid(tiles, threads)
            work.launch(kernel, grid, *given, *views, board, before, exclusive, tiling)


def _scan_in_rounds(
    reduction: Reduction, init: Any, a: ArrayInfo, out: ArrayInfo, exclusive: bool
) -> None:
    """Scans the totals of short segments, and then each segment. No thread waits for another."""
    work, op, dtype = reduction.work, reduction.function, reduction.dtype
    segments = -(-a.size // _TAPED_SEGMENT)
    totals = work.allocate((segments,), dtype)
    if segments > 1:
        parts, given = work.allocate((segments,), dtype), (reduction.op, dtype, None, a)
        work.launch(kernel_for(reduce_by_threads, op), parts.shape, *given, parts, _TAPED_SEGMENT)
        _scan_in_rounds(reduction, None, parts, totals, exclusive=False)
    arguments = reduction.op, dtype, init, a, out, totals, _TAPED_SEGMENT, exclusive
    work.launch(kernel_for(scan_segments, op, exclusive), totals.shape, *arguments)


def _tail(line: ArrayInfo, start: int) -> ArrayInfo:
    """Returns the part of a 1-d array from index `start` on."""
    address, size, stride = line.words
    return line._replace(words=(address + start * stride, size - start, stride))


def _new_board(reduction: Reduction, tiles: int) -> Board:
    """Allocates the memory in which the tiles publish their totals and prefixes."""
    work, dtype = reduction.work, reduction.dtype
    fits = dtype.names is None and dtype.itemsize <= 4
    words = work.allocate((tiles + 1,), np.dtype(np.uint64), is_zeroed=True)
    return Board(words, None if fits else work.allocate((2, tiles), dtype))
