"""Ranges, slices and whole arrays."""

from typing import Any


def range_length(start: int, stop: int, step: int) -> int:
    if step > 0:
        return (stop - start - 1) // step + 1 if start < stop else 0
    return (start - stop - 1) // -step + 1 if start > stop else 0


def in_range(x: Any, start: int, stop: int, step: int) -> bool:
    inside = start <= x < stop if step > 0 else stop < x <= start
    return bool(inside and x == int(x) and (int(x) - start) % step == 0)


def _clipped(index: int, low: int, high: int, extent: int) -> int:
    return max(index + extent, low) if index < 0 else min(index, high)


def slice_bounds(
    start: int | None, stop: int | None, step: int | None, extent: int
) -> tuple[int, int, int]:
    """The first position, the length and the step of a slice."""
    step = 1 if step is None else step
    if step == 0:
        raise ValueError("slice step cannot be zero")
    low, high = (0, extent) if step > 0 else (-1, extent - 1)
    first, last = (low, high) if step > 0 else (high, low)
    if start is not None:
        first = _clipped(start, low, high, extent)
    if stop is not None:
        last = _clipped(stop, low, high, extent)
    return first, range_length(first, last, step), step


def fill(array: Any, value: Any) -> None:
    for i in range(len(array)):
        array[i] = value


def extreme(values: Any, better: Any, key: Any) -> Any:
    """`min` or `max` of a sequence whose length is known only at run time."""
    if len(values) == 0:
        raise ValueError("min() or max() of an empty sequence")
    best = values[0]
    best_key = key(best)
    for i in range(1, len(values)):
        candidate = values[i]
        if better(candidate_key := key(candidate), best_key):
            best, best_key = candidate, candidate_key
    return best
