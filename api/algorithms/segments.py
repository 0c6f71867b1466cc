"""Plans the launches for `segments=`. Only the device reads the offsets, so no call has to wait."""

from typing import NamedTuple

import numpy as np

from fencepost.algorithms.calls.calling import kernel_for
from fencepost.algorithms.calls.work import Grid, Work
from fencepost.algorithms.kernels import segments as kernels
from fencepost.algorithms.kernels.reducing import MOST_WARPS
from fencepost.algorithms.totals import Reduction
from fencepost.algorithms.views import Source, arrays_in, reading_for
from fencepost.core.targets.geometry import WARP_SIZE
from fencepost.core.types.arrays import ArrayInfo

_MOST_BYTES_WITHOUT_STRETCHES = 4 << 20
"""Up to this size a GPU takes just one launch, since even a single block would soon be done."""
_LEAST_STRETCH_BITS, _TAPED_STRETCH_BITS = 10, 8
_WARPS = MOST_WARPS
_THREADS = _WARPS * WARP_SIZE
_ENOUGH_BLOCKS = 128


class _Tuning(NamedTuple):
    share: int
    """How many elements a block should get at most, if the segments were of equal length."""
    longest_for_a_warp: int
    rows: int
    """How many loads a lane has in flight."""
    min_blocks: int


_WITH_STRETCHES = _Tuning(1 << 15, 8192, 4, 4)
_WITHOUT_STRETCHES = _Tuning(8192, 2048, 8, 2)
"""The time is then mostly latency, which smaller shares and longer steps cut."""


def check_offsets(work: Work, offsets: ArrayInfo, size: int) -> None:
    """Launches the kernel that raises `ValueError` if offsets decrease or leave the array."""
    work.launch(kernel_for(kernels.check_offsets, None), (max(offsets.size - 1, 1),), offsets, size)


def flags_for(work: Work, offsets: ArrayInfo, size: int) -> ArrayInfo:
    """Returns an array that is 1 at the first element of each segment, and checks the offsets."""
    flags = work.allocate((size,), np.uint8)
    work.launch(kernel_for(kernels.mark_outside, None), flags.shape, offsets, flags)
    segments = (max(offsets.size - 1, 1),)
    work.launch(kernel_for(kernels.mark_segments, None), segments, offsets, flags)
    return flags


def key_for(work: Work, offsets: ArrayInfo, size: int, reverse: bool) -> ArrayInfo:
    """Returns the first key of a sort in segments."""
    key = work.allocate((size,), np.uint32 if size + offsets.size < 2**32 else np.uint64)
    work.launch(kernel_for(kernels.number_segments, None), key.shape, offsets, key, reverse)
    return key


def reduce_segments(reduction: Reduction) -> ArrayInfo:
    """Returns the total of each segment."""
    assert reduction.offsets
    work, (size,) = reduction.work, reduction.shape
    out = reduction.output((reduction.offsets.size - 1,), in_place=False)
    if not out.size:
        check_offsets(work, reduction.offsets, size)
        return out
    a, empty = reduction.input, reduction.identity() if reduction.init is None else reduction.init
    segments = _with_stretches(reduction, a, kernels.Segments(reduction.offsets, None, 0, empty))
    given = reduction.op, reduction.dtype, reduction.init, a, out, segments
    if not work.has_warps:
        work.launch(reduction.kernel(kernels.reduce_segments_by_threads), out.shape, *given)
        return out

    tuning = _WITH_STRETCHES if segments.stretch_totals else _WITHOUT_STRETCHES
    reading, share = reading_for(a, tuning.rows), min(size // _ENOUGH_BLOCKS, tuning.share)
    wanted = min(max(share * out.size // max(size, 1), 1), _THREADS)
    per_warp = -(-wanted // _WARPS)
    per_block = _WARPS * per_warp if wanted > _WARPS else wanted
    longest = tuning.longest_for_a_warp
    if per_block == 1:  # the other warps would have nothing to do
        longest = min(longest, 2 * WARP_SIZE * reading.width * reading.depth)
    bounds = {"max_threads": _THREADS, "min_blocks": tuning.min_blocks}
    kernel = reduction.kernel(kernels.reduce_segments_by_blocks, reading, **bounds)
    grid = Grid(-(-out.size // per_block), _THREADS)
    work.launch(kernel, grid, *given, per_warp, per_block, longest, reading)
    return out


def _with_stretches(
    reduction: Reduction, a: Source, segments: kernels.Segments
) -> kernels.Segments:
    """Totals the stretches that lie inside one segment, unless the array is too small for that."""
    work, (size,) = reduction.work, reduction.shape
    bits = max(
        size.bit_length() // 2 - 1, _TAPED_STRETCH_BITS if work.is_taped else _LEAST_STRETCH_BITS
    )
    nbytes = size * sum(each.type.element.size for each in arrays_in(a))
    if size >> bits < 2 or (work.has_warps and nbytes <= _MOST_BYTES_WITHOUT_STRETCHES):
        return segments
    totals = work.allocate((size >> bits,), reduction.dtype)
    segments = segments._replace(stretch_totals=totals, stretch_bits=bits)
    given = reduction.op, reduction.dtype, a, segments
    if work.has_warps:
        reading = reading_for(a)
        kernel = reduction.kernel(kernels.total_stretches_by_warps, reading, max_threads=_THREADS)
        work.launch(kernel, Grid(-(-totals.size // _WARPS), _THREADS), *given, reading)
    else:
        work.launch(reduction.kernel(kernels.total_stretches_by_threads), totals.shape, *given)
    return segments
