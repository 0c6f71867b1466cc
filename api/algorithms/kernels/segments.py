"""The kernels for `segments=`, in which segment `k` is `a[offsets[k]:offsets[k + 1]]`.

A reduction first totals each aligned *stretch* of the array that lies inside one segment. What is
then left of a segment, however long, is at most two stretches of elements and those totals.
"""

from typing import Any, NamedTuple

import numpy as np

from fencepost.algorithms.kernels.combining import Combiner, fold, fold_together
from fencepost.algorithms.kernels.reducing import MOST_WARPS, fold_by_block
from fencepost.algorithms.kernels.sources import ONE_BY_ONE, Reading, element, shape_of
from fencepost.frontend.library.primitives import every_lane, in_bounds, take
from fencepost.language import atomic, block, warp
from fencepost.language.bits import trailing_zeros
from fencepost.language.compile_time import Const
from fencepost.language.memory import shared
from fencepost.language.threads import block_dim, block_idx, global_idx, index, thread_idx

_LONGEST_FOR_A_THREAD = 64


class Segments(NamedTuple):
    """What the kernels of a reduction know of its segments."""

    offsets: Any
    stretch_totals: Any
    """It is None for an array that is too small for stretches to pay."""
    stretch_bits: int
    """The logarithm of a stretch's length."""
    empty: Any
    """The result for an empty segment, or None if there is none."""


@in_bounds
def _bounds(offsets: Any, segment: int) -> tuple[int, int]:
    """Returns a segment's start and stop. A lone offset serves as both, so that it is checked."""
    return int(np.int64(offsets[segment])), int(
        np.int64(offsets[min(segment + 1, len(offsets) - 1)])
    )


def _require_inside(segment: int, start: int, stop: int, size: int) -> None:
    if start > stop:
        raise ValueError(f"`segments` decreases from {start} to {stop}, after index {segment}")
    if start < 0 or stop > size:
        raise ValueError(f"segment {segment} is {start}:{stop}, and the array has {size} elements")


def _result_for_empty(combine: Combiner, segments: Segments, segment: int) -> Any:
    if segments.empty is None:
        raise ValueError(
            f"segment {segment} is empty, and the operator has no known identity: give `init=`"
        )
    return combine.of(segments.empty)


@in_bounds
def offsets_up_to(offsets: Any, i: int, lanes: Const[int]) -> int:
    """Counts the offsets that are at most `i`, by a search with one lane or with a whole warp.

    The count is in range even if the offsets decrease.
    """
    low, high = 0, len(offsets)
    while low < high:
        step = (high - low) // (lanes + 1) + 1
        at = low + step - 1 + (warp.lane * step if lanes > 1 else 0)
        is_before = at < high and int(np.int64(offsets[at])) <= i
        found = warp.ballot(is_before).bit_count() if lanes > 1 else int(is_before)
        low, high = low + found * step, min(high, low + (found + 1) * step - 1)
    return low


@in_bounds
def _is_in_one_segment(offsets: Any, start: int, stop: int, lanes: Const[int]) -> bool:
    following = offsets_up_to(offsets, start, lanes)
    return 0 < following < len(offsets) and int(np.int64(offsets[following])) >= stop


@in_bounds
def total_stretches_by_threads(op: Any, dtype: Any, a: Any, segments: Segments) -> None:
    """Totals each stretch that lies inside one segment. It is launched over the stretches."""
    stretch = index()[0]
    start, stop = stretch << segments.stretch_bits, stretch + 1 << segments.stretch_bits
    if _is_in_one_segment(segments.offsets, start, stop, 1):
        segments.stretch_totals[stretch] = fold(Combiner(op, dtype), a, start, stop)


@in_bounds
def total_stretches_by_warps(
    op: Any, dtype: Any, a: Any, segments: Segments, reading: Const[Reading]
) -> None:
    """As `total_stretches_by_threads`, with one warp for each stretch."""
    stretch = global_idx.x // warp.size
    start, stop = stretch << segments.stretch_bits, stretch + 1 << segments.stretch_bits
    if stop <= shape_of(a)[0] and _is_in_one_segment(segments.offsets, start, stop, warp.size):
        total = fold_together(Combiner(op, dtype), a, start, stop, reading)
        if warp.lane == 0:
            segments.stretch_totals[stretch] = total


def _fold_around_stretches(
    combine: Combiner,
    a: Any,
    segments: Segments,
    start: int,
    stop: int,
    of_a: Any,
    of_stretches: Any,
) -> Any:
    """Returns a non-empty segment's total, from its head, its whole stretches and its tail.

    `of_a(start, stop)` and `of_stretches(start, stop)` total a range of elements or of stretches.
    """
    bits = segments.stretch_bits
    first, last = start + (1 << bits) - 1 >> bits, stop >> bits
    has_stretches = first < last
    total = of_stretches(first, last) if has_stretches else combine.of(element(a, start))
    for is_tail in range(1 + int(has_stretches)):  # a loop, so that there is one copy of `of_a`
        low, high = (
            (last << bits, stop) if is_tail else (start, first << bits if has_stretches else stop)
        )
        if low < high:
            part = of_a(low, high)
            total = (
                combine(total, part) if is_tail else combine(part, total) if has_stretches else part
            )
    return total


@in_bounds
def reduce_segments_by_threads(
    op: Any, dtype: Any, init: Any, a: Any, out: Any, segments: Segments
) -> None:
    """Reduces each segment with one thread. It is launched over the segments."""
    combine, segment = Combiner(op, dtype), index()[0]
    start, stop = _bounds(segments.offsets, segment)
    _require_inside(segment, start, stop, shape_of(a)[0])

    def of_a(low: int, high: int) -> Any:
        return fold(combine, a, low, high)

    def of_stretches(low: int, high: int) -> Any:
        return fold(combine, segments.stretch_totals, low, high)

    if start == stop:
        out[segment] = _result_for_empty(combine, segments, segment)
    elif segments.stretch_totals is None:
        out[segment] = combine.after(init, of_a(start, stop))
    else:
        total = _fold_around_stretches(combine, a, segments, start, stop, of_a, of_stretches)
        out[segment] = combine.after(init, total)


@in_bounds
def _fold_for_all(
    combine: Combiner, line: Any, start: int, stop: int, reading: Const[Reading]
) -> Any:
    """Divides a range among the warps of the block, and returns its total in every thread."""
    totals, result = shared(MOST_WARPS, combine.dtype), shared(1, combine.dtype)
    (width, depth), warps = reading[:2], np.uint32(block_dim.x // warp.size)
    least = warp.size * width * depth
    share = int(np.uint32((stop - start - 1) // least) // warps + 1) * least
    total = fold_by_block(combine, line, start, stop, share, reading, totals)
    if thread_idx.x == 0:
        result[0] = total
    block.sync()
    return combine.of(result[0])


def _fold_long_segment(
    combine: Combiner, a: Any, segments: Segments, start: int, stop: int, reading: Const[Reading]
) -> Any:
    def of_a(low: int, high: int) -> Any:
        return _fold_for_all(combine, a, low, high, reading)

    def of_stretches(low: int, high: int) -> Any:
        return _fold_for_all(combine, segments.stretch_totals, low, high, ONE_BY_ONE)

    if segments.stretch_totals is None:
        return of_a(start, stop)
    return _fold_around_stretches(combine, a, segments, start, stop, of_a, of_stretches)


@in_bounds
def reduce_segments_by_blocks(
    op: Any,
    dtype: Any,
    init: Any,
    a: Any,
    out: Any,
    segments: Segments,
    per_warp: int,
    per_block: int,
    longest_for_a_warp: int,
    reading: Const[Reading],
) -> None:
    """Reduces `per_block` segments in each block. A warp's first `per_warp` lanes own one each.

    A thread reduces a short segment alone. Its warp helps with a longer one, and its whole block
    with the longest. Errors are raised at the end, so that no thread is missing from those.
    """
    combine, size = Combiner(op, dtype), shape_of(a)[0]
    number = thread_idx.x // warp.size * per_warp + warp.lane
    segment = block_idx.x * per_block + number
    is_owner = warp.lane < per_warp and number < per_block and segment < len(out)
    start, stop = _bounds(segments.offsets, segment) if is_owner else (0, 0)
    length = np.int32(min(stop - start, 1 << 30) if 0 <= start <= stop <= size else 0)
    if 0 < length <= _LONGEST_FOR_A_THREAD:
        out[segment] = combine.after(init, fold(combine, a, start, start + int(length)))

    waiting = warp.ballot(_LONGEST_FOR_A_THREAD < length <= longest_for_a_warp)
    while waiting:
        lane, waiting = trailing_zeros(waiting), waiting & waiting - 1
        first, count = take(every_lane(), (start, length), lane)
        total = fold_together(combine, a, first, first + int(count), reading)
        if warp.lane == lane:
            out[segment] = combine.after(init, total)

    chosen, is_waiting = (
        shared(1, np.int64),
        length > max(longest_for_a_warp, _LONGEST_FOR_A_THREAD),
    )
    while block.any(is_waiting):
        if is_waiting:
            atomic.store(chosen, 0, segment, order="relaxed", scope="block")
        block.sync()
        next_one = int(chosen[0])
        total = _fold_long_segment(
            combine, a, segments, *_bounds(segments.offsets, next_one), reading
        )
        if is_waiting and segment == next_one:
            out[segment], is_waiting = combine.after(init, total), False

    if is_owner and not length:
        _require_inside(segment, *_bounds(segments.offsets, segment), size)
        out[segment] = _result_for_empty(combine, segments, segment)


def check_offsets(offsets: Any, size: int) -> None:
    """Raises if a segment is reversed or leaves the array. It is launched over the segments."""
    _require_inside(index()[0], *_bounds(offsets, index()[0]), size)


@in_bounds
def mark_outside(offsets: Any, heads: Any) -> None:
    """Starts the flags of a scan. An element that is in no segment is a segment by itself."""
    i = index()[0]
    heads[i] = not int(np.int64(offsets[0])) <= i < int(np.int64(offsets[-1]))


@in_bounds
def mark_segments(offsets: Any, heads: Any) -> None:
    """Flags the first element of each segment. It is launched over the segments."""
    start, stop = _bounds(offsets, index()[0])
    _require_inside(index()[0], start, stop, len(heads))
    if start < stop:
        heads[start] = 1


@in_bounds
def mark_rows(heads: Any) -> None:
    """Flags the first element of each row."""
    heads[index()] = index()[1] == 0


@in_bounds
def number_segments(offsets: Any, out: Any, reverse: bool) -> None:
    """Writes the key that keeps each element in its segment, in a sort that may be in `reverse`.

    An element that is in no segment gets a key of its own.
    """
    i, first, last = index()[0], int(np.int64(offsets[0])), int(np.int64(offsets[-1]))
    number = min(i, first) + offsets_up_to(offsets, i, 1) + max(i - last, 0)
    key = np.int64(number).astype(out.dtype)
    out[i] = ~key if reverse else key
