"""The kernels of `fp.reduce`. A launch of one is one round of the reduction.

A round divides the last axis of `a` into parts, and writes the total of each to `out[part, *rest]`,
where `rest` indexes the other axes.
"""

from typing import Any

from fencepost.algorithms.kernels.combining import Combiner, fold, fold_together
from fencepost.algorithms.kernels.sources import Reading, line_of, place_of_block, shape_of
from fencepost.frontend.library.primitives import in_bounds
from fencepost.language import block, threads, warp
from fencepost.language.compile_time import Const
from fencepost.language.memory import shared
from fencepost.language.threads import block_dim, thread_idx

MOST_WARPS = 8
"""The most warps that a block of `reduce_by_warps` may have."""


@in_bounds
def reduce_by_threads(op: Any, dtype: Any, init: Any, a: Any, out: Any, length: int) -> None:
    """Reduces each part of `length` elements with one thread. It is launched over `out`."""
    combine, index = Combiner(op, dtype), threads.index()
    start, line = index[0] * length, line_of(a, index[1:])
    total = fold(combine, line, start, min(start + length, shape_of(a)[-1]))
    out[index] = combine.after(init, total)


@in_bounds
def fold_by_block(
    combine: Combiner,
    line: Any,
    start: int,
    stop: int,
    share: int,
    reading: Const[Reading],
    totals: Any,
) -> Any:
    """Returns the total of `line[start:stop]` in thread 0. Each warp takes `share` elements.

    `totals` is shared memory with an element for each warp.
    """
    warp_id = thread_idx.x // warp.size
    if (own := start + warp_id * share) < stop:
        total = fold_together(combine, line, own, min(own + share, stop), reading)
        if warp.lane == 0:
            totals[warp_id] = total
    block.sync()
    total = combine.of(totals[0])
    if thread_idx.x == 0:
        for other in range(1, block_dim.x // warp.size):
            if start + other * share < stop:
                total = combine(total, combine.of(totals[other]))
    return total


@in_bounds
def reduce_by_warps(
    op: Any, dtype: Any, init: Any, a: Any, out: Any, share: int, reading: Const[Reading]
) -> None:
    """Reduces each part with one block, in which each warp takes `share` elements."""
    combine, (part, where) = Combiner(op, dtype), place_of_block(shape_of(a))
    length = block_dim.x // warp.size * share
    start, totals = part * length, shared(MOST_WARPS, dtype)
    stop = min(start + length, shape_of(a)[-1])
    total = fold_by_block(combine, line_of(a, where), start, stop, share, reading, totals)
    if thread_idx.x == 0:
        out[(part, *where)] = combine.after(init, total)


def fill_with_init(dtype: Any, init: Any, out: Any) -> None:
    """Writes the result of reducing an empty axis."""
    out[threads.index()] = Combiner(None, dtype).of(init)
