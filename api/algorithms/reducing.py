"""`fp.reduce`. How elements are grouped depends only on their shape, strides and type."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fencepost.algorithms import operands
from fencepost.algorithms.calling import kernel_for
from fencepost.algorithms.kernels.reducing import (
    MOST_WARPS,
    chunk_of,
    fill_with_init,
    reduce_by_threads,
    reduce_by_warps,
)
from fencepost.algorithms.replaying import Call, run, using
from fencepost.algorithms.totals import Reduction, element_for
from fencepost.algorithms.work import Grid, Work
from fencepost.compiler.pipeline import Pipeline
from fencepost.core.targets.geometry import WARP_SIZE
from fencepost.core.types.arrays import ArrayInfo
from fencepost.core.types.value_types import ElementType, dense_strides
from fencepost.runtime.arrays.array import Array
from fencepost.runtime.arrays.strides import merged_axes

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
    pipeline: Pipeline | None = None,
) -> Array:
    """Combines the elements of `a` in order, along one axis or all, with an associative function.

    `init` comes first, once. Sums and products widen as `np.sum` does, and narrow floats are
    combined in float32. The result has the same bits on every run.
    """
    return run(
        *prepare_reduce(op, a, init=init, axis=axis, dtype=dtype, out=out, pipeline=pipeline)
    )


def prepare_reduce(
    op: Any,
    a: Any,
    *,
    init: Any = None,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    pipeline: Pipeline | None = None,
) -> Call:
    """Turns the arguments of `fp.reduce` into a `Call`, which can be run or precompiled."""
    if axis is not None:
        if isinstance(axis, tuple | list):
            raise TypeError("`axis` is one axis or None: for several, reduce one after another")
        axis = operator.index(axis)
    return using(pipeline, (_reduce, (axis, element_for(dtype)), [op, a, init, out]))


def _reduce(work: Work, axis: int | None, wanted: ElementType | None) -> ArrayInfo:
    reduction = Reduction(work, wanted)
    op, shape, length = reduction.function, (), reduction.input.size
    if axis is not None:
        whole = reduction.input.shape
        axis = normalize_axis_index(axis, len(whole))
        shape, length = (*whole[:axis], *whole[axis + 1 :]), whole[axis]
    if op is np.hypot or op is np.gcd:  # NumPy starts from 0, which takes a lone element's sign
        reduction.need_init(f"`{op.__name__}` starts from 0")
    with work.joining_capture():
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
    extents, (strides,) = merged_axes(reduction.input.shape, reduction.input.strides)
    a = reduction.input.restrided(extents, strides)
    while a.type.ndim > 1:  # the last axis first, which keeps the elements in order
        rows = reduction.work.allocate(a.shape[:-1], reduction.dtype)
        _reduce_axis(reduction, None, a, a.type.ndim - 1, rows)
        a = rows.restrided((rows.size,), (reduction.dtype.itemsize,))
    _reduce_axis(reduction, reduction.init, a, 0, out)


def _reduce_axis(reduction: Reduction, init: Any, a: ArrayInfo, axis: int, out: ArrayInfo) -> None:
    """Reduces one axis in rounds. Each leaves a total for every segment, until one is left."""
    shape, strides = a.shape, a.strides
    rest, (steps, out_steps) = merged_axes(
        out.shape, (*strides[:axis], *strides[axis + 1 :]), out.strides, any_order=True
    )
    a = a.restrided((*rest, shape[axis]), (*steps, strides[axis]))
    while True:
        length, launch = _plan_round(reduction, a)
        if (segments := -(-a.shape[-1] // length)) == 1:
            return launch(init, out.restrided((1, *rest), (0, *out_steps)))
        parts = reduction.work.allocate((segments, *rest), reduction.dtype)
        launch(None, parts)
        first, *steps = dense_strides(parts.shape, reduction.dtype.itemsize)
        a = parts.restrided((*rest, segments), (*steps, first))


def _plan_round(reduction: Reduction, a: ArrayInfo) -> tuple[int, Callable[[Any, ArrayInfo], None]]:
    """Plans one round over the last axis of `a`.

    Returns the length of a segment, and a function that launches the round, given `init` and the
    output.
    """
    *rest, n = a.shape
    lines, op, dtype = math.prod(rest), reduction.op, reduction.dtype
    is_along = lines < WARP_SIZE or abs(a.strides[-1]) <= abs(a.strides[-2])
    if reduction.has_warps and is_along and n > _SHORT_LINE:
        width, depth = chunk_of(a.type.element.size)
        chunks = -(-n // (chunk := WARP_SIZE * width * depth))
        warps = min(
            MOST_WARPS,
            chunks,
            max(_ENOUGH_THREADS // WARP_SIZE // lines, -(-chunks // _MAX_CHUNKS)),
        )
        share = chunk * min(_MAX_CHUNKS, -(-chunks // warps))
        is_vector = operands.has_vectors(a, width)
        kernel = kernel_for(
            reduce_by_warps,
            reduction.function,
            is_vector,
            max_threads=MOST_WARPS * WARP_SIZE,
            min_blocks=_MIN_BLOCKS,
        )
        return warps * share, lambda init, out: reduction.work.launch(
            kernel, Grid(out.size, warps * WARP_SIZE), op, dtype, init, a, out, share, is_vector
        )
    if reduction.has_warps or reduction.work.has_vectors:
        length = min(max(32, n * lines // _ENOUGH_THREADS // 8 * 8), 1024)
    else:
        length = 4096 if is_along and abs(a.strides[-1]) < 64 else 64  # touches few cache lines
    length = n if n <= _SHORT_LINE else length
    kernel = kernel_for(reduce_by_threads, reduction.function)
    return length, lambda init, out: reduction.work.launch(
        kernel, out.shape, op, dtype, init, a, out, length
    )
