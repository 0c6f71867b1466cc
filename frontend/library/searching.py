"""Binary searches, interpolation, and the sorts of long arrays."""

from typing import Any

import numpy as np

from .primitives import in_bounds


def _is_less(a: Any, b: Any) -> Any:
    """Compares as NumPy's sorts do, with NaN last."""
    if isinstance(b, int | np.integer):
        return a < b
    return (a < b) | ((b != b) & (a == a))


@in_bounds
def _count_before(keys: Any, x: Any, counts_equal: bool) -> int:
    """Returns how many elements of a sorted array are less than `x`, or else not greater."""
    low, high = 0, len(keys)
    while low < high:
        middle = (low + high) // 2
        key = keys[middle]
        if not _is_less(x, key) if counts_equal else _is_less(key, x):
            low = middle + 1
        else:
            high = middle
    return low


def _bisect(a: Any, lo: int, hi: int | None, key: Any, is_beyond: Any) -> int:
    """Returns the first position from `lo` on whose key `is_beyond`, or else `hi`."""
    if lo < 0:
        raise ValueError("lo must be non-negative")
    low, high = int(lo), len(a) if hi is None else int(hi)
    while low < high:
        middle = low + (high - low) // 2
        if is_beyond(a[middle] if key is None else key(a[middle])):
            high = middle
        else:
            low = middle + 1
    return low


def bisect_left(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> int:
    def is_beyond(item: Any) -> bool:
        return not item < x

    return _bisect(a, lo, hi, key, is_beyond)


def bisect_right(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> int:
    def is_beyond(item: Any) -> Any:
        return x < item

    return _bisect(a, lo, hi, key, is_beyond)


def _for_each(function: Any, values: Any, dtype: Any) -> Any:
    """Applies a function of one number to a number, or to each element of an array."""
    given: Any = np.asarray(values)
    if np.ndim(given) == 0:
        return function(given)
    return np.array([function(x) for x in given.flatten()], dtype).reshape(given.shape)


def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    keys: Any = np.asarray(a)
    if side not in ("left", "right") or keys.ndim != 1:
        raise ValueError(
            '`searchsorted` takes an array with one axis, and a side "left" or "right"'
        )

    def search(x: Any) -> Any:
        return np.int64(_count_before(keys, x, side == "right"))

    return _for_each(search, v, np.int64)


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    knots: Any = np.asarray(xp)
    values: Any = np.asarray(fp)
    if len(knots) != len(values) or len(knots) == 0:
        raise ValueError("`xp` and `fp` must have one length, which is not 0")
    kind = np.result_type(values.dtype, np.float64).type

    def at(given: Any) -> Any:
        point = np.float64(given)
        if point != point and len(knots) > 1:
            return kind(point)
        i = _count_before(knots, point, True) - 1
        if i < 0:
            return kind(values[0] if left is None else left)
        start, before = np.float64(knots[i]), kind(values[i])
        if i == len(knots) - 1 or start == point:
            return kind(right) if right is not None and point > start else before
        end, after = np.float64(knots[i + 1]), kind(values[i + 1])
        slope = (after - before) / (end - start)
        found = slope * (point - start) + before
        if np.isnan(found):  # an infinite value makes one end useless
            found = slope * (point - end) + after
        return before if np.isnan(found) and before == after else found

    return _for_each(at, x, kind)


def _sink(heap: Any, at: int, count: int) -> None:
    value = heap[at]
    while (child := 2 * at + 1) < count:
        if child + 1 < count and _is_less(heap[child], heap[child + 1]):
            child += 1
        if not _is_less(value, heap[child]):
            break
        heap[at], at = heap[child], child
    heap[at] = value


def sort_lines(array: Any) -> None:
    """Sorts in place along the last axis. A heapsort needs no memory and no recursion."""
    if array.ndim > 1:
        for line in array:
            sort_lines(line)
        return
    for at in range(len(array) // 2 - 1, -1, -1):
        _sink(array, at, len(array))
    for end in range(len(array) - 1, 0, -1):
        array[0], array[end] = array[end], array[0]
        _sink(array, 0, end)


def rank_lines(array: Any, order: Any) -> None:
    """Stores the stable `argsort` along the last axis. It is an insertion sort of the positions."""
    for i in range(len(array)):
        if array.ndim > 1:
            rank_lines(array[i], order[i])
        else:
            at = i
            while at > 0 and _is_less(array[i], array[order[at - 1]]):
                order[at], at = order[at - 1], at - 1
            order[at] = i
