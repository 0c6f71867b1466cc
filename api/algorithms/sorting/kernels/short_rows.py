"""Kernels that sort short rows in one launch, by any number of keys and with any strides.

The rows run along the last axis. `columns` are the keys, the most significant one first. `out` gets
the sorted `values`, or with None their indices.
"""

from typing import Any

import numpy as np

from fencepost.algorithms.kernels.ordering import flipped, words_at, words_of
from fencepost.algorithms.kernels.sources import place_of_block
from fencepost.algorithms.sorting.kernels.digits import (
    DIGITS,
    THREADS,
    bytes_in,
    count_digits,
    digit_of,
    new_counters,
    own_places,
    ranker_for,
    start_ranking,
)
from fencepost.frontend.library.primitives import in_bounds
from fencepost.language import block
from fencepost.language.compile_time import Const, static_range
from fencepost.language.memory import local, shared
from fencepost.language.threads import index

LONGEST = 2048


@in_bounds
def _put(values: Any, out: Any, where: Any, rank: int, i: int) -> None:
    out[(*where, rank)] = i if values is None else values[(*where, i)]


@in_bounds
def sort_by_counting(columns: Any, values: Any, out: Any, reverse: bool) -> None:
    """Counts the keys that go before each. It is launched over `out`."""
    where, i = index()[:-1], index()[-1]

    def key(k: int) -> Any:
        return tuple([flipped(word, reverse) for word in words_at(columns, (*where, k))])

    own, rank = key(i), np.int32(0)
    for k in range(out.shape[-1]):
        other = key(k)
        rank += np.int32((other < own) | ((other == own) & (k < i)))
    _put(values, out, where, int(rank), i)


@in_bounds
def _parts_of_key(columns: Any, where: Any, reverse: bool) -> list[Any]:
    """Returns a function of an index for each word of the key, the least significant one first."""

    def part(column: Any, k: int) -> Any:
        return lambda i: flipped(words_of(column[(*where, i)])[k], reverse)  # pyright: ignore

    counts = [3 if column.dtype.kind == "c" else 1 for column in columns]
    pairs = list(zip(columns, counts, strict=True))
    return [part(column, k) for column, count in pairs for k in static_range(count)][::-1]


@in_bounds
def sort_rows_by_threads(columns: Any, values: Any, out: Any, reverse: bool) -> None:
    """Sorts each row by radix with one thread. It is launched over the rows."""
    where, length = index(), out.shape[-1]
    order, places, side = local((2, LONGEST), np.uint16), local(DIGITS, np.uint16), 0
    for i in range(length):
        order[0, i] = i
    for word_at in _parts_of_key(columns, where, reverse):
        first = word_at(0)
        words, varying = local(LONGEST, first.dtype), first ^ first
        for i in range(length):
            words[i] = word_at(i)
            varying |= words[i] ^ first
        for byte in range(words.itemsize):
            if digit_of(varying, byte):
                places[:], total = 0, np.uint16(0)
                for i in range(length):
                    places[digit_of(words[i], byte)] += 1
                for digit in range(DIGITS):
                    places[digit], total = total, total + places[digit]
                for k in range(length):
                    digit = digit_of(words[order[side, k]], byte)
                    order[1 - side, places[digit]] = order[side, k]
                    places[digit] += 1
                side = 1 - side
    for rank in range(length):
        _put(values, out, where, rank, int(order[side, rank]))


@in_bounds
def sort_rows_by_blocks(
    columns: Any, values: Any, out: Any, reverse: bool, items: Const[int]
) -> None:
    """Sorts each row by radix with one block, in shared memory. The padding stays at the end."""
    (_, where), length, places = place_of_block(out.shape), out.shape[-1], own_places(items)
    ranker = ranker_for(counters := new_counters())
    memory, staged_order = shared(THREADS * items, np.uint64), shared(THREADS * items, np.uint16)
    order = [np.uint16(i) for i in places]
    for word_at in _parts_of_key(columns, where, reverse):
        first = word_at(0)
        words, varying = [word_at(int(i)) if i < length else first for i in order], first ^ first
        for word in words:
            varying |= word ^ first
        words = [x if i < length else ~(x ^ x) for x, i in zip(words, order, strict=True)]
        mask, staged = block.reduce(np.bitwise_or, bytes_in(varying)), memory.view(first.dtype)
        for byte in range(staged.itemsize):
            if mask >> byte & 1:
                digits = [digit_of(word, byte) for word in words]
                start_ranking(counters, count_digits(counters, digits))
                for word, digit, i in zip(words, digits, order, strict=True):
                    rank = ranker.take_rank(digit)
                    staged[rank], staged_order[rank] = word, i
                block.sync()
                words, order = [staged[i] for i in places], [staged_order[i] for i in places]
    for rank, i in zip(places, order, strict=True):
        if rank < length:
            _put(values, out, where, rank, int(i))


@in_bounds
def gather(values: Any, order: Any, out: Any) -> None:
    """Puts each row of `values` in the order that a row of indices gives."""
    out[index()] = values[(*index()[:-1], order[index()])]
