"""Finds the order in which a loop can copy between two arrays that may share memory."""

from typing import Any

from ...language.compile_time import static_range
from .primitives import address


def _reach(array: Any, first_axis: int) -> tuple[int, int]:
    """Returns the bounds of the addresses that the axes from `first_axis` on can reach."""
    low = address(array)
    high = low + array.itemsize
    for axis in static_range(first_axis, array.ndim):
        span = (array.shape[axis] - 1) * array.strides[axis]
        low, high = low + min(span, 0), high + max(span, 0)
    return low, high


def _divisor(period: int, extent: int, stride: int) -> int:
    """Returns the greatest common divisor of `period` and the stride of an axis that is stepped."""
    stride = abs(stride) * (extent > 1)
    while stride:
        period, stride = stride, period % stride
    return period


def _are_disjoint(a: Any, b: Any) -> bool:
    """Tests the arrays' bounds, and then whether they interleave as columns of one matrix do."""
    (low, high), (start, end) = _reach(a, 0), _reach(b, 0)
    found, period = (high <= start) | (end <= low), 0
    for axis in static_range(max(a.ndim, b.ndim)):
        for array in (a, b):
            if axis < array.ndim:
                period = _divisor(period, array.shape[axis], array.strides[axis])
        # The axes so far move both arrays by multiples of the period.
        (low, high), (start, end) = _reach(a, axis + 1), _reach(b, axis + 1)
        shift = (start - low) % period
        found |= (high - low <= shift) & (shift <= period - (end - start))
    return found


def safe_directions(
    target: Any, source: Any, is_aligned: bool, so_far: tuple[bool, bool]
) -> tuple[bool, bool]:
    """Returns whether a forward loop, and whether a backward one, reads each element in time.

    `so_far` is the answer for the other sources. An aligned source is read only at the index that
    is being written. If it also has the target's layout, the sign of their distance decides.
    """
    forward = backward = (target.size == 0) | (source.size == 0) | _are_disjoint(target, source)
    if is_aligned and target.ndim == source.ndim and target.itemsize == source.itemsize:
        shift, covered = address(source) - address(target), target.itemsize
        is_alike = rises = falls = True
        for axis in static_range(target.ndim - 1, -1, -1):
            n, stride = target.shape[axis], target.strides[axis]
            is_alike &= (n == source.shape[axis]) & ((n == 1) | (stride == source.strides[axis]))
            rises &= (n == 1) | (stride >= covered)
            falls &= (n == 1) | (-stride >= covered)
            covered += (n - 1) * abs(stride)
        forward |= is_alike & ((shift == 0) | rises & (shift > 0) | falls & (shift < 0))
        backward |= is_alike & ((shift == 0) | rises & (shift < 0) | falls & (shift > 0))
    return so_far[0] & forward, so_far[1] & backward
