"""Operations on ranges, slices and whole arrays."""

from typing import Any

from .primitives import advance, as_signed, as_unsigned

_LEAST, _MOST = -(2**63), 2**63 - 1


def _is_empty(start: int, stop: int, step: int) -> bool:
    return start >= stop if step > 0 else start <= stop


def _distance(start: int, end: int, step: int) -> Any:
    """Returns how far `end` is from `start` in the step's direction. It may overflow int64."""
    low, high = (start, end) if step > 0 else (end, start)
    return as_unsigned(high - low)


def _last_position(start: int, stop: int, step: int) -> Any:
    """Returns the position of the last item of a range that is not empty."""
    return (_distance(start, stop, step) - 1) // as_unsigned(abs(step))


def range_length(start: int, stop: int, step: int) -> int:
    """Returns the number of items, capped at the largest int64."""
    if _is_empty(start, stop, step):
        return 0
    last = _last_position(start, stop, step)
    return as_signed(last) + 1 if last < _MOST else _MOST


def range_len(start: int, stop: int, step: int) -> int:
    """Implements `len` of a range, which raises if the length overflows int64."""
    if not _is_empty(start, stop, step) and _last_position(start, stop, step) >= _MOST:
        raise OverflowError("Python int too large to convert to C ssize_t")
    return range_length(start, stop, step)


def range_item_from_end(start: int, stop: int, step: int, position: int) -> int:
    last = advance(start, _last_position(start, stop, step), step)
    return advance(last, -position, step)


def range_item(start: int, stop: int, step: int, index: int) -> int:
    position = ~index if index < 0 else index
    if _is_empty(start, stop, step) or position > _last_position(start, stop, step):
        raise IndexError("range object index out of range")
    if index < 0:
        return range_item_from_end(start, stop, step, position)
    return advance(start, position, step)


def in_range(x: Any, start: int, stop: int, step: int) -> bool:
    """Implements `x in range(start, stop, step)`."""
    if not isinstance(x, int) and not (_LEAST <= x < _MOST + 1 and x == int(x)):
        return False
    n = int(x)
    inside = start <= n < stop if step > 0 else stop < n <= start
    return bool(inside and _distance(start, n, step) % as_unsigned(abs(step)) == 0)


def slice_index(x: Any) -> int:
    """Clamps a slice's bound or step to int64. No sequence is long enough for that to matter."""
    return _MOST if x > _MOST else _LEAST if x < _LEAST else as_signed(x)


def _clipped(index: int, low: int, high: int, extent: int) -> int:
    """Resolves a negative slice bound against `extent`, and clamps it from `low` to `high`."""
    return max(index + extent, low) if index < 0 else min(index, high)


def slice_bounds(
    start: int | None, stop: int | None, step: int | None, extent: int
) -> tuple[int, int, int]:
    """Returns the first position, the length and the step of a slice of `extent` items."""
    step = 1 if step is None else step
    if step == 0:
        raise ValueError("slice step cannot be zero")
    low, high = (0, extent) if step > 0 else (-1, extent - 1)
    first, last = (low, high) if step > 0 else (high, low)
    if start is not None:
        first = _clipped(start, low, high, extent)
    if stop is not None:
        last = _clipped(stop, low, high, extent)
    if _is_empty(first, last, step):
        return first, 0, step
    return first, as_signed(_last_position(first, last, step)) + 1, step


def fill(array: Any, value: Any) -> None:
    for i in range(len(array)):
        array[i] = value


def extreme(values: Any, better: Any, key: Any) -> Any:
    """Implements `min` or `max` of a sequence whose length is known only at run time."""
    if len(values) == 0:
        raise ValueError("min() or max() of an empty sequence")
    best = values[0]
    best_key = key(best)
    for i in range(1, len(values)):
        candidate = values[i]
        if better(candidate_key := key(candidate), best_key):
            best, best_key = candidate, candidate_key
    return best


def better_of(best: Any, item: Any, key: Any, better: Any) -> Any:
    """One step of `min` or `max`. `best` is None, or the best key so far with its item."""
    candidate = key(item), item
    if best is None:
        return candidate
    return candidate if better(candidate[0], best[0]) else best


def best_item(best: Any, default: tuple[Any, ...]) -> Any:
    if best is not None:
        return best[1]
    if not default:
        raise ValueError("min() or max() of an empty sequence")
    return default[0]
