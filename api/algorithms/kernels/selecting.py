"""The kernels that keep some elements of a 1-d array, or their indices, in order and in one pass.

`rule(x, i)` says whether to keep the element `x` at index `i`. It is called once for each. The last
tile writes the number of kept elements to `count`.
"""

from typing import Any, NamedTuple, cast

import numpy as np

from fencepost.algorithms.kernels.combining import Combiner, opaque_copy
from fencepost.algorithms.kernels.look_back import (
    Board,
    announce_count,
    clear_if_last,
    count_before,
    prefix_by_warp,
    take_ticket,
    take_ticket_together,
)
from fencepost.algorithms.kernels.segments import offsets_up_to
from fencepost.frontend.library.primitives import in_bounds
from fencepost.language import block, warp
from fencepost.language.bits import trailing_zeros
from fencepost.language.compile_time import Const, static_range
from fencepost.language.memory import local, shared
from fencepost.language.threads import grid_dim, index, thread_idx

CPU_TILE = 1 << 17
"""The elements that one thread of the CPU takes at a time."""
_GATHER_BITS = np.uint64(0x0102040810204080)
"""Multiplying eight bytes of 0 or 1 by this puts them in the product's top byte, as bits."""


class Keeps(NamedTuple):
    """The rule of `fp.filter`."""

    keep: Any

    def __call__(self, x: Any, i: int) -> bool:
        return bool(self.keep(x))


class HasNonzero(NamedTuple):
    """The rule that keeps the records of which some number is not 0."""

    columns: tuple[Any, ...]

    @in_bounds
    def __call__(self, x: Any, i: int) -> bool:
        return any([bool(column[i]) for column in self.columns])  # noqa: C419


class Differs(NamedTuple):
    """The rule that keeps the first of each run of equal elements."""

    columns: tuple[Any, ...]
    equal_nan: bool

    @in_bounds
    def __call__(self, x: Any, i: int) -> bool:
        differs = i == 0
        for column in self.columns:
            a = column[max(i - 1, 0)]
            b = cast(Any, x) if isinstance(x, np.number) else column[i]
            differs |= bool((a != b) & ~((a != a) & (b != b) & self.equal_nan))
        return differs


@in_bounds
def _as_bits(words: Any, first: int) -> np.uint64:
    """Packs 64 bytes that are 0 or 1 into bits, starting with byte `first` in the lowest bit."""
    bits = np.uint64(0)
    for k in static_range(8):
        bits |= words[first // 8 + k] * _GATHER_BITS >> np.uint64(56) << np.uint64(8 * k)
    return bits


@in_bounds
def select_by_threads(
    rule: Any, a: Any, out: Any, count: Any, board: Board, gives_indices: Const[bool]
) -> None:
    """Takes a tile in each block, which has only one thread."""
    tile, words = take_ticket(board.words, -1), local(CPU_TILE // 8, np.uint64)
    start, flags, total = tile * CPU_TILE, words.view(np.uint8), np.uint32(0)
    size = min(CPU_TILE, len(a) - start)
    for k in range(size):
        flags[k] = is_kept = np.uint8(rule(a[start + k], start + k))
        total += is_kept
    announce_count(board, tile, total)
    place = int(count_before(board, tile, total, 1))
    if tile == grid_dim.x - 1:
        count[()] = place + int(total)
    if total == CPU_TILE:
        for k in range(CPU_TILE):
            out[place + k] = start + k if gives_indices else a[start + k]
    elif total:
        for k in range(size, size + -size % 64):
            flags[k] = 0
        for first in range(0, size, 64):
            waiting = _as_bits(words, first)
            for _ in range(waiting.bit_count()):
                at = start + first + int(trailing_zeros(waiting))
                out[place] = at if gives_indices else a[at]
                place, waiting = place + 1, waiting & waiting - 1


@in_bounds
def select_by_warps(
    rule: Any,
    a: Any,
    out: Any,
    count: Any,
    board: Board,
    gives_indices: Const[bool],
    warps: Const[int],
    items: Const[int],
    restores_board: Const[bool],
) -> None:
    """Takes a tile in each block. A warp has `items` rows of it, each with an element per lane."""
    any_one, warp_id = a[0], thread_idx.x // warp.size
    tile = take_ticket_together(board.words, -1)
    first = (tile * warps + warp_id) * items * warp.size + warp.lane
    left = np.int32(min(len(a) - first, items * warp.size))
    steps = [k * warp.size for k in static_range(items)]
    flags = np.uint32(0)
    if left > steps[-1]:
        own = [a[first + step] for step in steps]
        for k in static_range(items):
            flags |= np.uint32(rule(own[k], first + steps[k])) << k
    else:
        own = [a[first + step] if step < left else any_one for step in steps]
        for i in range(first, len(a), warp.size):
            flags |= np.uint32(rule(a[i], i)) << np.uint32((i - first) // warp.size)
    flags = opaque_copy(flags)  # or else each partial result would stay in a register

    totals, places = shared(warps, np.uint32), shared(warps, np.uint64)
    total = warp.reduce(np.add, np.uint32(flags.bit_count()))
    if warp.lane == 0:
        totals[warp_id] = total
    block.sync()
    if warp_id == 0:
        total = totals[warp.lane] if warp.lane < warps else np.uint32(0)
        running = warp.scan(np.add, total)
        whole = np.uint64(warp.shuffle(running, warps - 1))
        before = prefix_by_warp(Combiner(np.add, count.dtype), 0, board, tile, whole, True)
        if warp.lane < warps:
            places[warp.lane] = before + (running - total)
        if warp.lane == 0 and tile == grid_dim.x - 1:
            count[()] = before + whole
    block.sync()

    start, place, lower = int(places[warp_id]), np.uint32(0), (1 << warp.lane) - 1
    for k in static_range(items):
        kept = warp.ballot(flags >> k & 1)
        if flags >> k & 1:
            at = start + int(place + np.uint32((kept & lower).bit_count()))
            out[at] = first + steps[k] if gives_indices else own[k]
        place += np.uint32(kept.bit_count())
    if restores_board and warp_id == 0:
        clear_if_last(board, grid_dim.x)


@in_bounds
def gather_selected(a: Any, indices: Any, count: Any, out: Any) -> None:
    """Writes `a[indices[:count]]` to the start of `out`. It is launched over `out`."""
    if (i := index()[0]) < count[()]:
        out[i] = a[indices[i]]


@in_bounds
def measure_runs(starts: Any, count: Any, out: Any) -> None:
    """Writes the length of each of the `count` runs that cover an array as long as `out`."""
    if (i := index()[0]) < count[()]:
        out[i] = (starts[i + 1] if i + 1 < count[()] else len(out)) - starts[i]


@in_bounds
def number_runs(starts: Any, count: Any, order: Any, out: Any) -> None:
    """Writes the number of each sorted element's run to the place that the element came from."""
    i = index()[0]
    out[order[i]] = offsets_up_to(starts[: int(count[()])], i, 1) - 1
