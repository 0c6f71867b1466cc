"""`fp.scan`."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fencepost.algorithms import segments, views
from fencepost.algorithms.calls import operands
from fencepost.algorithms.calls.calling import kernel_for
from fencepost.algorithms.calls.replaying import Call, run, using
from fencepost.algorithms.calls.work import Grid, Work
from fencepost.algorithms.kernels.look_back import Board, words_for
from fencepost.algorithms.kernels.mapping import itself
from fencepost.algorithms.kernels.reducing import reduce_by_threads
from fencepost.algorithms.kernels.scanning import (
    Flagged,
    Restarting,
    Tiling,
    Unflagged,
    scan_by_threads,
    scan_by_warps,
    scan_parts,
)
from fencepost.algorithms.kernels.segments import mark_rows
from fencepost.algorithms.kernels.sources import Reading, Transformed
from fencepost.algorithms.mapping import flattened
from fencepost.algorithms.reducing import is_walked_together, length_for_a_thread
from fencepost.algorithms.totals import Reduction, call_values, element_for
from fencepost.algorithms.views import Source, arrays_in
from fencepost.compiler.pipeline import Pipeline
from fencepost.core.targets.geometry import WARP_SIZE
from fencepost.core.types import dtypes
from fencepost.core.types.arrays import ArrayInfo
from fencepost.core.types.value_types import ElementType
from fencepost.runtime.arrays.array import Array

_WARPS, _ITEMS, _BLOCKS = 16, 32, 2

_MIN_SIZE_FOR_LARGE_TILES = 1 << 17
"""A shorter array would not keep a GPU busy with large tiles, which are slow to compile."""
_CPU_TILE = 1 << 13
"""The tile of a CPU thread, which reads its tile twice, the second time from the cache."""
_TAPED_PART = 32
_ENOUGH_CPU_LINES = 64
_LONGEST_FOR_A_LANE = 16
"""Adjacent lanes take longer lines of adjacent elements with too little use of the cache."""


def scan(
    op: Callable[[Any, Any], Any],
    a: Any,
    *,
    init: Any = None,
    exclusive: bool = False,
    dtype: Any = None,
    out: Any = None,
    axis: int | None = None,
    transform: Callable[..., Any] | None = None,
    segments: Any = None,
    pipeline: Pipeline | None = None,
) -> Array:
    """Returns the running totals of `a` under an associative function, as `np.cumsum` gives sums.

    `init` comes first, once in each line or segment. With `exclusive`, a total leaves out its own
    element. The types, `transform` and `segments` are those of `fp.reduce`, and the result has the
    same bits on every run.
    """
    call = prepare_scan(
        op,
        a,
        init=init,
        exclusive=exclusive,
        axis=axis,
        dtype=dtype,
        out=out,
        transform=transform,
        segments=segments,
        pipeline=pipeline,
    )
    return run(*call)


def prepare_scan(
    op: Any,
    a: Any,
    *,
    init: Any = None,
    exclusive: Any = False,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    transform: Any = None,
    segments: Any = None,
    pipeline: Pipeline | None = None,
) -> Call:
    """Turns the arguments of `fp.scan` into a `Call`, which can be run or precompiled."""
    options = bool(exclusive), None if axis is None else operands.one_axis(axis), element_for(dtype)
    call = _scan, options, call_values(op, a, init, out, transform, segments)
    return call if pipeline is None else using(pipeline, call)


class _Scan(NamedTuple):
    """The first arguments of the kernels of a scan."""

    op: Any
    dtype: np.dtype[Any]
    init: Any
    a: Source
    out: ArrayInfo | Unflagged


def _scan(work: Work, exclusive: bool, axis: int | None, wanted: ElementType | None) -> ArrayInfo:
    reduction = Reduction(work, wanted)
    size = math.prod(shape := reduction.shape)
    axis = operands.axis_in(axis, shape)
    if exclusive:
        reduction.need_init("an exclusive scan needs a first value")
    with work.joining_capture():
        result = reduction.output((size,) if axis is None else shape, in_place=True)
        scan = _Scan(reduction.op, reduction.dtype, reduction.init, reduction.input, result)
        if reduction.offsets and not size:
            segments.check_offsets(work, reduction.offsets, size)
        elif reduction.offsets:
            flags = segments.flags_for(work, reduction.offsets, size)
            _scan_line(reduction, _in_segments(scan, flags, exclusive), exclusive)
        elif size and axis is not None:
            _scan_axis(reduction, scan, axis, result, exclusive)
        elif size:
            flat = views.changed(scan.a, functools.partial(flattened, work))
            _scan_line(reduction, scan._replace(a=flat), exclusive)
    return result


@functools.lru_cache(maxsize=256)
def _flagged_dtype(element: ElementType) -> np.dtype[Any]:
    return dtypes.structured([("flag", np.dtype(bool)), ("value", dtypes.dtype_of(element))], None)


def _in_segments(scan: _Scan, flags: ArrayInfo, exclusive: bool) -> _Scan:
    """Returns the scan of pairs of a flag and an element, which starts again at each flag."""
    op, dtype, init, a, out = scan
    f, args = a if isinstance(a, Transformed) else (itself, (a,))
    pairs = Transformed(Flagged(op, dtype, init, f), (flags, *args))
    unflagged = Unflagged(out, flags, dtype, init if exclusive else None)
    flagged = _flagged_dtype(dtypes.element_type(dtype))
    return _Scan(Restarting(op, dtype), flagged, None, pairs, unflagged)


def _scan_axis(
    reduction: Reduction, scan: _Scan, axis: int, out: ArrayInfo, exclusive: bool
) -> None:
    """Scans each line along an axis."""
    work, (lines, _) = reduction.work, views.along(axis, [out, *arrays_in(scan.a)])
    flat = views.merged_together(lines)
    *rest, length = lines[0].shape
    is_flat = len(flat[0].shape) == 1
    if is_flat and length == out.size:
        scan = scan._replace(a=views.with_arrays(scan.a, flat[1:]), out=flat[0])
        _scan_line(reduction, scan, exclusive)
    elif is_flat and work.has_warps and length > _LONGEST_FOR_A_LANE:
        flags = work.allocate((math.prod(rest), length), np.uint8)
        work.launch(kernel_for(mark_rows, None), flags.shape, flags)
        scan = scan._replace(a=views.with_arrays(scan.a, flat[1:]), out=flat[0])
        _scan_line(reduction, _in_segments(scan, flattened(work, flags), exclusive), exclusive)
    else:
        scan = scan._replace(a=views.with_arrays(scan.a, lines[1:]), out=lines[0])
        _scan_in_rounds(reduction, scan, exclusive)


def _scan_line(reduction: Reduction, scan: _Scan, exclusive: bool) -> None:
    """Scans a 1-d source, choosing the kernels and their tiles."""
    work, arrays = reduction.work, arrays_in(scan.a)
    size, is_plain = arrays[0].size, isinstance(scan.out, ArrayInfo)
    if work.is_taped:
        return _scan_in_rounds(reduction, scan, exclusive)
    if not work.has_warps:
        tiles, kernel = (
            -(-size // _CPU_TILE),
            reduction.kernel(scan_by_threads, exclusive, is_plain),
        )
        board = _new_board(work, scan.dtype, tiles)
        return work.launch(kernel, Grid(tiles, 1), *scan, board, _CPU_TILE, exclusive)

    out: ArrayInfo = scan.out if isinstance(scan.out, ArrayInfo) else scan.out.out
    itemsize = max(scan.dtype.itemsize, *(each.type.element.size for each in (*arrays, out)))
    width, warps = views.width_for(itemsize), _WARPS if itemsize <= 64 else 4
    depth = max(1, min(_ITEMS // 4, _ITEMS // width, 4 * _ITEMS // itemsize))
    writes_vectors = is_plain and views.vectors_in(out, width)[0]
    large = Tiling(Reading(width, depth, views.vectors_in(scan.a, width)), warps, writes_vectors)
    threads = warps * WARP_SIZE
    # Whole large tiles cover as much as they can, and small tiles cover the rest.
    whole = size // (width * depth * threads) if size >= _MIN_SIZE_FOR_LARGE_TILES else 0
    split = whole * width * depth * threads
    small = -(-(size - split) // threads)
    board = _new_board(work, scan.dtype, whole + small)
    # With two blocks on a multiprocessor, one loads while the other looks back.
    bounds = {"max_threads": threads, "min_blocks": _BLOCKS if itemsize <= 8 else 1}
    for tiling, tiles, before, start in (
        (large, whole, 0, 0),
        (Tiling(Reading(1, 1, views.vectors_in(scan.a, 1)), warps), small, whole, split),
    ):
        if tiles:
            kernel = reduction.kernel(scan_by_warps, exclusive, tiling, is_plain, **bounds)
            rest = _from_index(scan, start)
            work.launch(kernel, Grid(tiles, threads), *rest, board, before, exclusive, tiling)


def _from_index(scan: _Scan, start: int) -> _Scan:
    tail, out = functools.partial(views.tail, start=start), scan.out
    if isinstance(out, Unflagged):
        return scan._replace(
            a=views.changed(scan.a, tail),
            out=out._replace(out=tail(out.out), flags=tail(out.flags)),
        )
    return scan._replace(a=views.changed(scan.a, tail), out=tail(out))


def _scan_in_rounds(reduction: Reduction, scan: _Scan, exclusive: bool) -> None:
    """Scans the totals of parts of each line, and then each part. No thread waits for another."""
    work, model = reduction.work, arrays_in(scan.a)[0]
    *rest, size = model.shape
    length = _TAPED_PART if work.is_taped else length_for_a_thread(work, model)
    if not (work.has_vectors or work.is_taped) and math.prod(rest) >= _ENOUGH_CPU_LINES:
        length = size if is_walked_together(model) else length
    shape, totals = (-(-size // length), *rest), None
    if shape[0] > 1:
        parts, totals = work.allocate(shape, scan.dtype), work.allocate(shape, scan.dtype)
        kernel = reduction.kernel(reduce_by_threads)
        work.launch(kernel, shape, scan.op, scan.dtype, None, scan.a, parts, length)
        lines = (views.moved_last(each, 0) for each in (parts, totals))
        _scan_in_rounds(reduction, _Scan(scan.op, scan.dtype, None, *lines), exclusive=False)
    work.launch(reduction.kernel(scan_parts, exclusive), shape, *scan, totals, length, exclusive)


def _new_board(work: Work, dtype: np.dtype[Any], tiles: int) -> Board:
    """Allocates the memory in which the tiles publish their totals and prefixes."""
    fits, count = dtype.names is None and dtype.itemsize <= 4, words_for(tiles)
    return Board(
        work.zeros((count,), np.uint64), None if fits else work.allocate((2, count), dtype)
    )
