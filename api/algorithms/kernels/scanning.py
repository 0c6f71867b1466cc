"""The kernels of `fp.scan`: a single-pass scan with decoupled look-back.

Each block scans one tile. It reads the whole tile before it writes any of it, so a scan may be done
in place.
"""

from typing import Any, NamedTuple

import numpy as np

from fencepost.algorithms.kernels.combining import Combiner, fold, neighbours, tree
from fencepost.algorithms.kernels.look_back import (
    PREFIX,
    TOTAL,
    Board,
    look_back_alone,
    look_back_together,
    publish,
    take_ticket,
)
from fencepost.frontend.library.primitives import in_bounds
from fencepost.language import block, warp
from fencepost.language.compile_time import Const, static_range
from fencepost.language.memory import shared, store_vector
from fencepost.language.threads import index, thread_idx


class Tiling(NamedTuple):
    """The shape of a tile: `warps` warps, each with `depth` rows of `width` elements per lane.

    A lane's elements in a row are consecutive. Unless each lane holds just one element, the launch
    has to cover whole tiles only.
    """

    width: int
    depth: int
    warps: int
    reads_vectors: bool = False
    writes_vectors: bool = False


def _prefix_of(
    combine: Combiner, init: Any, board: Board, tile: int, total: Any, publishes: bool, look: Any
) -> Any:
    """Returns the tile's exclusive prefix, which the function `look` finds by looking back.

    If `publishes`, this thread also publishes the tile's total and its inclusive prefix. For the
    first tile the result is `init`, and is meaningless if there is none.
    """
    if tile == 0:
        prefix = total if init is None else combine.of(init)
        if publishes:
            publish(board, 0, PREFIX, total if init is None else combine(prefix, total))
        return prefix
    if publishes:
        publish(board, tile, TOTAL, total)
    prefix = look(combine, board, tile)
    if publishes:
        publish(board, tile, PREFIX, combine(prefix, total))
    return prefix


@in_bounds
def scan_by_threads(
    op: Any,
    dtype: Any,
    init: Any,
    a: Any,
    out: Any,
    board: Board,
    length: int,
    exclusive: Const[bool],
) -> None:
    """Scans a tile of `length` elements in each block, which has only one thread."""
    combine, tile = Combiner(op, dtype), take_ticket(board)
    start, stop = tile * length, min((tile + 1) * length, len(a))
    total = fold(combine, a, start, stop)
    prefix = _prefix_of(combine, init, board, tile, total, stop < len(a), look_back_alone)
    # The running total is kept apart from the prefix, since adding small terms one by one to a
    # large float would round them away.
    running, last = total, prefix
    for i in range(start, stop):
        x = combine.of(a[i])
        running = x if i == start else combine(running, x)
        value = combine(prefix, running) if tile > 0 or init is not None else running
        out[i], last = last if exclusive else value, value


def _scan_lanes(combine: Any, value: Any, is_there: Any) -> Any:
    """Returns an inclusive scan across the warp.

    Only the lanes for which `is_there` holds call the operator, and they must be the lowest lanes.
    """
    return warp.scan(lambda a, b: combine(a, b) if is_there else b, value)  # pyright: ignore


def _scan_rows(combine: Combiner, rows: Any, is_there: Any) -> tuple[Any, Any]:
    """Returns this lane's exclusive prefix within the warp for each row, and the warp's total.

    The prefix is meaningless for lane 0 of the first row, which nothing precedes.
    """
    runnings = _scan_lanes(combine.each, tuple([tree(combine, row) for row in rows]), is_there)
    ends, aboves = warp.shuffle(runnings, warp.size - 1), warp.shuffle_up(runnings, 1)
    befores, total = aboves[:1], ends[0]
    for above, end in zip(aboves[1:], ends[1:], strict=True):
        befores = (*befores, combine(total, above) if warp.lane else total)
        total = combine(total, end)
    return befores, total


def _results(
    combine: Combiner, row: Any, before: Any, has_any: bool, exclusive: Const[bool]
) -> Any:
    """Returns the scan of a lane's elements in one row. `before` is their prefix, if `has_any`."""
    results: Any = (before, combine(before, row[0]) if has_any else row[0])
    for x in row[1:]:
        results = (*results, combine(results[-1], x))
    return results[:-1] if exclusive else results[1:]


@in_bounds
def scan_by_warps(
    op: Any,
    dtype: Any,
    init: Any,
    a: Any,
    out: Any,
    board: Board,
    tiles_before: int,
    exclusive: Const[bool],
    tiling: Const[Tiling],
) -> None:
    """Scans one tile in each block, of the shape `tiling`.

    Each warp scans its own rows. Warp 0 then scans the warps' totals and looks back for the tile's
    prefix. Finally each lane applies its prefix to its elements, and stores them.

    An earlier launch on the same board may have scanned the first `tiles_before` tiles. `a` and
    `out` begin after those.
    """
    combine, size = Combiner(op, dtype), warp.size
    width, depth, warps, reads_vectors, writes_vectors = tiling
    warp_id, lane, step = thread_idx.x // size, warp.lane, size * width
    ticket, totals = shared(1, np.int64), shared(warps + 1, dtype)
    if thread_idx.x == 0:
        ticket[0] = take_ticket(board)
    block.sync()
    tile = int(ticket[0])
    start = (tile - tiles_before) * warps * depth * step
    first = start + warp_id * depth * step + lane * width
    is_there, whole_warps = True, warps
    if width * depth == 1:
        if first - lane >= len(a):
            return
        is_there, whole_warps = first < len(a), min(warps, (len(a) - start) // size)
        first = min(first, len(a) - 1)

    places = [first + row * step for row in static_range(depth)]
    rows = [neighbours(a, i, width, reads_vectors) for i in places]
    rows = [[combine.of(x) for x in row] for row in rows]
    befores, total = _scan_rows(combine, rows, is_there)
    if lane == 0:
        totals[1 + warp_id] = total
    block.sync()

    if warp_id == 0:
        counts = lane < whole_warps
        running = _scan_lanes(combine, combine.of(totals[1 + lane * counts]), counts)
        total, publishes = warp.shuffle(running, warps - 1), lane == 0 and whole_warps == warps
        prefix = _prefix_of(combine, init, board, tile, total, publishes, look_back_together)
        warp.sync()
        if counts:
            totals[1 + lane] = combine(prefix, running) if tile > 0 or init is not None else running
        if lane == 0:
            totals[0] = prefix
    block.sync()

    if not is_there:
        return
    prefix, has_prefix = combine.of(totals[warp_id]), warp_id > 0 or tile > 0 or init is not None
    for row in static_range(depth):
        before, is_inside = prefix, row > 0 or lane > 0
        if is_inside:
            before = combine(prefix, befores[row]) if has_prefix else befores[row]
        results = _results(combine, rows[row], before, is_inside or has_prefix, exclusive)
        if writes_vectors:
            store_vector(out, places[row], results)
        else:
            for k in static_range(width):
                out[places[row] + k] = results[k]


@in_bounds
def scan_segments(
    op: Any,
    dtype: Any,
    init: Any,
    a: Any,
    out: Any,
    totals: Any,
    length: int,
    exclusive: Const[bool],
) -> None:
    """Scans each segment of `length` elements with one thread, which waits for no other.

    `totals` has the running total, without `init`, at the end of each segment.
    """
    combine, segment = Combiner(op, dtype), index()[0]
    start, has_total = segment * length, segment > 0 or init is not None
    total = combine.of(totals[segment - 1] if segment > 0 else a[start])
    if init is not None:
        total = combine(combine.of(init), total) if segment > 0 else combine.of(init)
    for i in range(start, min(start + length, len(a))):
        own = combine.of(a[i])
        following = combine(total, own) if has_total or i > start else own
        out[i], total = total if exclusive else following, following
