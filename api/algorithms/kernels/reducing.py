"""The kernels of `fp.reduce`. A launch of one is one round of the reduction.

A round divides the last axis of `a` into segments, and writes the total of each to `out[segment,
*rest]`, where `rest` indexes the other axes.
"""

from typing import Any

import numpy as np

from fencepost.algorithms.kernels.combining import (
    VECTOR_BYTES,
    Combiner,
    fold,
    neighbours,
    tree,
)
from fencepost.frontend.library.primitives import in_bounds
from fencepost.language import block, threads, warp
from fencepost.language.compile_time import Const, static_range
from fencepost.language.memory import shared
from fencepost.language.threads import block_dim, block_idx, thread_idx

MOST_WARPS = 8
"""The most warps that a block of `reduce_by_warps` may have."""


def _finish(combine: Combiner, init: Any, total: Any) -> Any:
    """Returns `total`, with `init` combined in front of it if there is one."""
    return total if init is None else combine(combine.of(init), total)


@in_bounds
def reduce_by_threads(op: Any, dtype: Any, init: Any, a: Any, out: Any, length: int) -> None:
    """Reduces each segment of `length` elements with one thread. It is launched over `out`."""
    combine, index = Combiner(op, dtype), threads.index()
    line, start = a[index[1:]], index[0] * length
    out[index] = _finish(combine, init, fold(combine, line, start, min(start + length, len(line))))


def chunk_of(itemsize: int) -> tuple[int, int]:
    """Returns the width and depth of a chunk, the elements that a warp combines in one step.

    Each lane loads `width` consecutive elements, `depth` times, before it combines any of them.
    """
    width = max(1, VECTOR_BYTES // itemsize)
    return width, max(1, min(4, 32 // width, 64 // itemsize))


@in_bounds
def reduce_by_warps(
    op: Any, dtype: Any, init: Any, a: Any, out: Any, share: int, is_vector: Const[bool]
) -> None:
    """Reduces each segment with one block, in which each warp takes `share` elements.

    A warp reduces whole chunks first, and divides the remainder among its lanes. Thread 0 then
    combines the warps' totals in order.
    """
    combine, size = Combiner(op, dtype), warp.size
    number, where = np.uint32(block_idx.x), ()  # a GPU is slow to divide in 64 bits
    for extent in a.shape[-2::-1]:
        where, number = (number % extent, *where), number // extent
    segment = int(number)
    line, warp_id, warps = a[where], thread_idx.x // size, block_dim.x // size
    first = segment * warps * share
    start = first + warp_id * share
    if start >= len(line):
        return
    stop = min(start + share, len(line))

    width, depth = chunk_of(a.itemsize)
    total, rest, chunk = combine.of(line[start]), start, size * width * depth
    for at in range(start, stop - chunk + 1, chunk):
        own = at + warp.lane * width
        rows = [
            neighbours(line, own + row * size * width, width, is_vector)
            for row in static_range(depth)
        ]
        owns = tuple([tree(combine, row) for row in rows])
        part = tree(combine, warp.reduce(combine.each, owns))
        total, rest = part if at == start else combine(total, part), at + chunk
    if rest < stop:
        each = (stop - rest + size - 1) // size
        own = rest + warp.lane * each
        if own >= stop:
            return
        part = warp.reduce(combine, fold(combine, line, own, min(own + each, stop)))
        total = part if rest == start else combine(total, part)

    totals = shared(MOST_WARPS, dtype)
    if warp.lane == 0:
        totals[warp_id] = total
    block.sync()
    if thread_idx.x == 0:
        for other in range(1, warps):
            if first + other * share < len(line):
                total = combine(total, combine.of(totals[other]))
        out[(segment, *where)] = _finish(combine, init, total)


def fill_with_init(dtype: Any, init: Any, out: Any) -> None:
    """Writes the result of reducing an empty axis."""
    out[threads.index()] = Combiner(None, dtype).of(init)
