"""`fp.scan`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fencepost.algorithms import operands
from fencepost.algorithms.calling import blaming_the_caller, kernel_for
from fencepost.algorithms.kernels.combining import VECTOR_BYTES
from fencepost.algorithms.kernels.look_back import Board
from fencepost.algorithms.kernels.scanning import Tiling, scan_by_threads, scan_by_warps
from fencepost.algorithms.totals import Totals
from fencepost.core.targets.geometry import WARP_SIZE
from fencepost.core.types.arrays import ArrayInfo, Described, info_of
from fencepost.runtime.arrays.array import Array, allocate, duplicate
from fencepost.runtime.arrays.creation import zeros
from fencepost.runtime.arrays.strides import merged_axes

_WARPS, _ITEMS, _BLOCKS = 16, 32, 2
_LARGE = 1 << 17
"""A shorter array would not keep a GPU busy with large tiles, which are slow to compile."""
_TILE = 1 << 13
"""For one thread. It reads its tile twice, the second time from its cache."""


@blaming_the_caller
def scan(
    op: Callable[[Any, Any], Any],
    a: Any,
    *,
    init: Any = None,
    exclusive: bool = False,
    dtype: Any = None,
    out: Any = None,
) -> Array:
    """The running totals of `a` under an associative function; flattened, as by `np.cumsum`.

    `init` comes first, once. With `exclusive`, a total leaves out its own element. The types are
    those of `fp.reduce`, and the result has the same bits on every run.
    """
    totals = Totals(op, a, init, dtype, out)
    if exclusive:
        totals.need_init("an exclusive scan needs a first value")
    with totals.joining_capture():
        result = totals.output((totals.input.size,), in_place=True)
        if result.size:
            source = totals.input
            shape, (strides,) = merged_axes(source.shape, source.strides)
            if len(shape) > 1:
                source = info_of(duplicate(operands.as_array(a)))
                shape, strides = result.shape, (source.type.element.size,)
            _scan(totals, source.restrided(shape, strides), info_of(result), bool(exclusive))
    return result


def _scan(totals: Totals, a: ArrayInfo, out: ArrayInfo, exclusive: bool) -> None:
    op, size = totals.op, a.size
    if not totals.has_warps:
        tiles = -(-size // _TILE)
        given = op, totals.dtype, totals.init, Described(a), Described(out), _board(totals, tiles)
        return kernel_for(scan_by_threads, op, exclusive)[tiles, 1](*given, _TILE, exclusive)

    itemsize = max(a.type.element.size, out.type.element.size, totals.dtype.itemsize)
    width, warps = max(1, VECTOR_BYTES // itemsize), _WARPS if itemsize <= 64 else 4
    depth = max(1, min(_ITEMS // 4, _ITEMS // width, 4 * _ITEMS // itemsize))
    large = Tiling(width, depth, warps, *(operands.has_vectors(each, width) for each in (a, out)))
    threads = warps * WARP_SIZE
    # Large tiles as far as they are whole, and small ones for the rest.
    whole = size // (width * depth * threads) if size >= _LARGE else 0
    split = whole * width * depth * threads
    small = -(-(size - split) // threads)
    board = _board(totals, whole + small)
    # With two blocks on a multiprocessor, one loads while the other looks back.
    bounds = {"max_threads": threads, "min_blocks": _BLOCKS if itemsize <= 8 else 1}
    for tiling, tiles, before, start in (
        (large, whole, 0, 0),
        (Tiling(1, 1, warps), small, whole, split),
    ):
        if tiles:
            views = [Described(_from(each, start)) for each in (a, out)]
            kernel = kernel_for(scan_by_warps, op, exclusive, tiling, **bounds)
            kernel[tiles, threads](
                op, totals.dtype, totals.init, *views, board, before, exclusive, tiling
            )


def _from(line: ArrayInfo, start: int) -> ArrayInfo:
    address, size, stride = line.words
    return line._replace(words=(address + start * stride, size - start, stride))


def _board(totals: Totals, tiles: int) -> Board:
    device, dtype = totals.device, totals.dtype
    fits = dtype.names is None and dtype.itemsize <= 4
    words = zeros(tiles + 1, np.uint64, device=device.name)
    return Board(words, None if fits else allocate(device, (2, tiles), dtype))
