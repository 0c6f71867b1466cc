"""The kernels of `fp.argmin`, `fp.argmax` and `fp.searchsorted`.

A round of a search for an extreme divides the last axis into parts, and writes the index of the
best element of each to `out[part, *rest]`. The first round looks at every index, and a later one at
the `candidates` that the round before it left.
"""

from typing import Any

import numpy as np

from fencepost.algorithms.kernels.ordering import GREATEST, flipped, word_of, words_at, words_of
from fencepost.algorithms.kernels.sources import (
    Reading,
    line_of,
    neighbours,
    place_of_block,
    value_at,
)
from fencepost.frontend.library.primitives import as_element, in_bounds
from fencepost.language import block
from fencepost.language.compile_time import Const, static_range
from fencepost.language.threads import block_dim, index, thread_idx

_CPU_BATCH = 512


def _merit_of(x: Any, is_max: Const[bool]) -> Any:
    """Returns words that are greater for a better number. As in NumPy, a NaN beats all others."""
    if x.dtype.kind == "c":
        parts = _merit_of(x.real, is_max) + _merit_of(x.imag, is_max)
        return tuple([~word.dtype.type(0) if np.isnan(x) else word for word in parts])
    if is_max:
        return (word_of(x),)
    return (word_of(-x) if x.dtype.name in GREATEST else ~word_of(x),)


@in_bounds
def _merit_at(lines: Any, i: int, is_max: Const[bool]) -> Any:
    if len(lines) == 1:
        return _merit_of(lines[0][i], is_max)
    return tuple([flipped(word, not is_max) for word in words_at(lines, i)])


@in_bounds
def _index_of(candidates: Any, where: Any, k: int) -> int:
    return k if candidates is None else int(candidates[(*where, k)])


@in_bounds
def find_by_threads(
    columns: Any, candidates: Any, out: Any, length: int, is_max: Const[bool]
) -> None:
    """Searches each part of `length` indices with one thread. It is launched over `out`.

    It finds the best merit of each batch, in a loop that can use vectors, and then goes through the
    best batch again.
    """
    part, where = index()[0], index()[1:]
    lines, start = [line_of(column, where) for column in columns], part * length
    stop = min(start + length, len(lines[0]) if candidates is None else candidates.shape[-1])
    best, found = _merit_at(lines, _index_of(candidates, where, start), is_max), start
    for first in range(start, stop, _CPU_BATCH):
        most = best
        for k in range(first, min(first + _CPU_BATCH, stop)):
            merit = _merit_at(lines, _index_of(candidates, where, k), is_max)
            most = (max(most[0], merit[0]),) if len(merit) == 1 else max(most, merit)
        if most > best:
            best, found = most, first
    while (
        found + 1 < stop and _merit_at(lines, _index_of(candidates, where, found), is_max) != best
    ):
        found += 1
    out[index()] = _index_of(candidates, where, found)


def _better(a: Any, b: Any) -> Any:
    """Of two pairs of a merit and an index, returns the better one, or else the earlier."""
    return b if b[0] > a[0] or (b[0] == a[0] and b[1] < a[1]) else a


@in_bounds
def find_by_blocks(
    columns: Any,
    candidates: Any,
    out: Any,
    length: int,
    is_max: Const[bool],
    reading: Const[Reading],
) -> None:
    """Searches each part of `length` indices with one block. Each thread meets its own in order."""
    (part, where), threads = place_of_block(columns[0].shape), block_dim.x
    lines, start = [line_of(column, where) for column in columns], part * length
    count = min(length, (len(lines[0]) if candidates is None else candidates.shape[-1]) - start)
    best, found = _merit_at(lines, _index_of(candidates, where, start), is_max), np.uint32(0)
    width, depth, (is_vector,) = reading
    step, rest = threads * width, 0
    for at in range(0, count - step * depth + 1, step * depth):
        owns = [at + row * step + thread_idx.x * width for row in static_range(depth)]
        if is_vector:
            rows = [neighbours(lines[0], start + k, reading) for k in owns]
            merits = [[_merit_of(x, is_max) for x in row] for row in rows]
        else:
            places = [_index_of(candidates, where, start + k) for k in owns]
            merits = [[_merit_at(lines, i, is_max)] for i in places]
        for row in static_range(depth):
            for k in static_range(width):
                if merits[row][k] > best:
                    best, found = merits[row][k], np.uint32(owns[row] + k)
        rest = at + step * depth
    for k in range(rest + thread_idx.x, count, threads):
        if (merit := _merit_at(lines, _index_of(candidates, where, start + k), is_max)) > best:
            best, found = merit, np.uint32(k)
    _, found = block.reduce(_better, (best, found))
    if thread_idx.x == 0:
        out[(part, *where)] = _index_of(candidates, where, start + int(found))


@in_bounds
def _key_at(columns: Any, i: int, dtypes: Any) -> Any:
    values = [value_at(each, i) for each in columns]
    pairs: Any = list(zip(values, dtypes, strict=True))
    return tuple([word for x, dtype in pairs for word in words_of(as_element(x, dtype))])


@in_bounds
def _sorted_index(sorter: Any, k: int) -> int:
    if sorter is None:
        return k
    if not 0 <= sorter[k] < len(sorter):
        raise ValueError(f"`sorter[{k}]` is {sorter[k]}, which is not an index of `a`")
    return int(sorter[k])


@in_bounds
def bisect_batches(
    columns: Any,
    sorter: Any,
    needles: Any,
    dtypes: Any,
    out: Any,
    is_right: Const[bool],
    batch: Const[int],
) -> None:
    """Searches for `batch` needles in each thread, in lockstep, so that their loads overlap."""
    own = [min(index()[0] * batch + k, len(out) - 1) for k in static_range(batch)]
    keys, lows = [_key_at(needles, i, dtypes) for i in own], [0 for _ in own]

    def goes_before(k: int, key: Any) -> bool:
        found = _key_at(columns, _sorted_index(sorter, k), dtypes)
        return found <= key if is_right else found < key

    left = len(columns[0])
    while left:
        half = left // 2
        step, pairs = left - half, list(zip(lows, keys, strict=True))
        lows = [low + step * int(goes_before(low + half, key)) for low, key in pairs]
        left = half
    for k in static_range(batch):
        out[own[k]] = lows[k]
