"""`fp.reduce`. How elements are grouped depends only on their shape, strides and type."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fencepost.algorithms.calls import operands
from fencepost.algorithms.calls.calling import kernel_for
from fencepost.algorithms.calls.replaying import Call, run, using
from fencepost.algorithms.calls.work import Grid, Work
from fencepost.algorithms.kernels.reducing import (
    MOST_WARPS,
    fill_with_init,
    reduce_by_threads,
    reduce_by_warps,
)
from fencepost.algorithms.segments import reduce_segments
from fencepost.algorithms.totals import Reduction, call_values, element_for
from fencepost.algorithms.views import (
    Source,
    along,
    arrays_in,
    merged,
    moved_last,
    reading_for,
    with_arrays,
)
from fencepost.compiler.pipeline import Pipeline
from fencepost.core.targets.geometry import WARP_SIZE
from fencepost.core.types.arrays import ArrayInfo
from fencepost.core.types.value_types import ElementType
from fencepost.runtime.arrays.array import Array

_SHORT_LINE = 128
"""A line of at most this many elements is reduced by one thread."""
_MIN_BLOCKS = 6
"""How many blocks a multiprocessor should hold at once."""
_MAX_CHUNKS = 8
"""The most chunks that one warp reduces in a round."""
_ENOUGH_THREADS = 1 << 20
"""Enough threads to fill a GPU a few times."""


def reduce(
    op: Callable[[Any, Any], Any],
    a: Any,
    *,
    init: Any = None,
    axis: int | None = None,
    dtype: Any = None,
    out: Any = None,
    transform: Callable[..., Any] | None = None,
    segments: Any = None,
    pipeline: Pipeline | None = None,
) -> Array:
    """Combines the elements of `a` in order, along one axis or all, with an associative function.

    `init` comes first, once. Sums and products widen as `np.sum` does, and narrow floats are
    combined in float32. The result has the same bits on every run.

    Each element goes through `transform` first, and `a` may then be a tuple of its arguments. With
    `segments`, an array of offsets, there is a result for each `a[segments[i]:segments[i + 1]]`.
    """
    call = prepare_reduce(
        op,
        a,
        init=init,
        axis=axis,
        dtype=dtype,
        out=out,
        transform=transform,
        segments=segments,
        pipeline=pipeline,
    )
    return run(*call)


def prepare_reduce(
    op: Any,
    a: Any,
    *,
    init: Any = None,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    transform: Callable[..., Any] | None = None,
    segments: Any = None,
    pipeline: Pipeline | None = None,
) -> Call:
    """Turns the arguments of `fp.reduce` into a `Call`, which can be run or precompiled."""
    options = None if axis is None else operands.one_axis(axis), element_for(dtype)
    call = _reduce, options, call_values(op, a, init, out, transform, segments)
    return call if pipeline is None else using(pipeline, call)


def _reduce(work: Work, axis: int | None, wanted: ElementType | None) -> ArrayInfo:
    reduction = Reduction(work, wanted)
    op, whole, shape, length = reduction.function, reduction.shape, (), math.prod(reduction.shape)
    if axis is not None:
        axis = normalize_axis_index(axis, len(whole))
        shape, length = (*whole[:axis], *whole[axis + 1 :]), whole[axis]
    if op is np.hypot or op is np.gcd:  # NumPy starts from 0, which takes a lone element's sign
        reduction.need_init(f"`{op.__name__}` starts from 0")
    with work.joining_capture():
        if reduction.offsets:
            return reduce_segments(reduction)
        result = reduction.output(shape, in_place=False)
        if not length:
            reduction.need_init("there are no elements to reduce")
            kernel = kernel_for(fill_with_init, None)
            work.launch(kernel, shape, reduction.dtype, reduction.init, result)
        elif axis is None:
            _reduce_all(reduction, result)
        elif result.size:
            _reduce_axis(reduction, reduction.init, reduction.input, axis, result)
    return result


def _reduce_all(reduction: Reduction, out: ArrayInfo) -> None:
    """Reduces every axis of the input into the 0-d array `out`."""
    a = merged(reduction.input)
    if len(shape := arrays_in(a)[0].shape) > 1:  # the last axis first, which keeps the order
        rows = reduction.work.allocate(shape[:-1], reduction.dtype)
        _reduce_axis(reduction, None, a, len(shape) - 1, rows)
        a = merged(rows)
    _reduce_axis(reduction, reduction.init, a, 0, out)


def _reduce_axis(reduction: Reduction, init: Any, a: Source, axis: int, out: ArrayInfo) -> None:
    """Reduces one axis in rounds. Each leaves a total for every part, until one is left."""
    views, (out,) = along(axis, arrays_in(a), [out])
    a = with_arrays(a, views)
    while True:
        length, launch = _plan_round(reduction, a)
        if (count := -(-arrays_in(a)[0].shape[-1] // length)) == 1:
            return launch(init, out.restrided((1, *out.shape), (0, *out.strides)))
        parts = reduction.work.allocate((count, *out.shape), reduction.dtype)
        launch(None, parts)
        a = moved_last(parts, 0)


def is_walked_together(a: ArrayInfo) -> bool:
    """Whether a warp should share a line along the last axis, and not take one for each lane."""
    is_along = math.prod(a.shape[:-1]) < WARP_SIZE or abs(a.strides[-1]) <= abs(a.strides[-2])
    return is_along and a.shape[-1] > _SHORT_LINE


def length_for_a_thread(work: Work, a: ArrayInfo) -> int:
    """Returns how many elements along the last axis one thread should take in a round."""
    if (n := a.shape[-1]) <= _SHORT_LINE:
        return n
    if work.has_warps or work.has_vectors:
        return min(max(32, a.size // _ENOUGH_THREADS // 8 * 8), 1024)
    return (
        4096 if is_walked_together(a) and abs(a.strides[-1]) < 64 else 64
    )  # touches few cache lines


def _plan_round(reduction: Reduction, a: Source) -> tuple[int, Callable[[Any, ArrayInfo], None]]:
    """Plans one round over the last axis of `a`.

    Returns the length of a part, and a function that launches the round, given `init` and the
    output.
    """
    work, model, op, dtype = reduction.work, arrays_in(a)[0], reduction.op, reduction.dtype
    if work.has_warps and is_walked_together(model):
        reading, lines = reading_for(a), math.prod(model.shape[:-1])
        chunks = -(-model.shape[-1] // (chunk := WARP_SIZE * reading.width * reading.depth))
        warps = min(
            MOST_WARPS,
            chunks,
            max(_ENOUGH_THREADS // WARP_SIZE // lines, -(-chunks // _MAX_CHUNKS)),
        )
        share = chunk * min(_MAX_CHUNKS, -(-chunks // warps))
        kernel = reduction.kernel(
            reduce_by_warps, reading, max_threads=MOST_WARPS * WARP_SIZE, min_blocks=_MIN_BLOCKS
        )
        return warps * share, lambda init, out: work.launch(
            kernel, Grid(out.size, warps * WARP_SIZE), op, dtype, init, a, out, share, reading
        )
    length, kernel = length_for_a_thread(work, model), reduction.kernel(reduce_by_threads)
    return length, lambda init, out: work.launch(kernel, out.shape, op, dtype, init, a, out, length)
