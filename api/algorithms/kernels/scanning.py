"""The kernels of `fp.scan`: a single-pass scan with decoupled look-back.

Each block scans one tile. It reads the whole tile before it writes any of it, so a scan may be done
in place.
"""

from typing import Any, NamedTuple

from fencepost.algorithms.kernels.combining import Combiner, fold, tree
from fencepost.algorithms.kernels.look_back import (
    Board,
    look_back_alone,
    prefix_by_warp,
    prefix_of,
    scan_lanes,
    take_ticket,
    take_ticket_together,
)
from fencepost.algorithms.kernels.sources import Reading, element, line_of, neighbours, shape_of
from fencepost.frontend.library.primitives import in_bounds
from fencepost.language import block, warp
from fencepost.language.compile_time import Const, static_range
from fencepost.language.memory import shared, store_vector
from fencepost.language.threads import index, thread_idx


class Tiling(NamedTuple):
    """The shape of a tile: `warps` warps, each with one chunk.

    A lane's elements in a row are consecutive. Unless each lane holds just one element, the launch
    has to cover whole tiles only.
    """

    reading: Reading
    warps: int
    writes_vectors: bool = False


class Flagged(NamedTuple):
    """The transform of a scan in segments, which pairs each element with its flag.

    The first element of a segment has a flag that is not 0, and takes `init` in.
    """

    op: Any
    dtype: Any
    init: Any
    f: Any

    def __call__(self, flag: Any, *values: Any) -> Any:
        combine = Combiner(self.op, self.dtype)
        x = combine.of(self.f(*values))
        return flag != 0, combine.after(self.init, x) if flag else x


class Restarting(NamedTuple):
    """The operator of a scan in segments. It is associative if `op` is."""

    op: Any
    dtype: Any

    def __call__(self, a: Any, b: Any) -> Any:
        return a[0] | b[0], b[1] if b[0] else Combiner(self.op, self.dtype)(a[1], b[1])


class Unflagged(NamedTuple):
    """The output of a scan in segments, which drops the flags."""

    out: Any
    flags: Any
    dtype: Any
    init: Any
    """What the first element of a segment gets, or None if the scan is not exclusive."""


@in_bounds
def _store(out: Any, where: Any, value: Any) -> None:
    if not isinstance(out, Unflagged):
        out[where] = value
    elif out.init is not None and out.flags[where]:
        out.out[where] = Combiner(None, out.dtype).of(out.init)
    else:
        out.out[where] = value[1]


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
    combine, tile = Combiner(op, dtype), take_ticket(board.words, -1)
    start, stop = tile * length, min((tile + 1) * length, size := shape_of(a)[0])
    total = fold(combine, a, start, stop)
    prefix = prefix_of(combine, init, board, tile, total, stop < size, look_back_alone)
    # The running total is kept apart from the prefix, since adding small terms one by one to a
    # large float would round them away.
    running, last = total, prefix
    for i in range(start, stop):
        x = combine.of(element(a, i))
        running = x if i == start else combine(running, x)
        value = combine(prefix, running) if tile > 0 or init is not None else running
        _store(out, i, last if exclusive else value)
        last = value


def _scan_rows(combine: Combiner, rows: Any, is_there: Any) -> tuple[Any, Any]:
    """Returns this lane's exclusive prefix within the warp for each row, and the warp's total.

    The prefix is meaningless for lane 0 of the first row, which nothing precedes.
    """
    runnings = scan_lanes(combine.each, tuple([tree(combine, row) for row in rows]), is_there)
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
    return list(results[:-1] if exclusive else results[1:])


def _with_prefix(combine: Combiner, prefix: Any, has_prefix: bool, row: Any, is_empty: bool) -> Any:
    """Returns the results for a row of totals within a warp, of which the first may be empty."""

    def result(x: Any) -> Any:
        return combine(prefix, x) if has_prefix else x

    return (prefix if is_empty else result(row[0]), *[result(x) for x in row[1:]])


@in_bounds
def _park(rows: Any, dtype: Any) -> Any:
    """Moves a warp's rows to shared memory, or they would add to the look-back's registers."""
    parked = shared((len(rows), len(rows[0]), warp.size), dtype)
    for row in static_range(len(rows)):
        for k in static_range(len(rows[0])):
            parked[row, k, warp.lane] = rows[row][k]
    return parked


@in_bounds
def _unpark(combine: Combiner, parked: Any) -> Any:
    depth, width, _ = parked.shape
    return [
        [combine.of(parked[row, k, warp.lane]) for k in static_range(width)]
        for row in static_range(depth)
    ]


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
    (width, depth, _), warps, writes_vectors = tiling
    warp_id, lane, step = thread_idx.x // size, warp.lane, size * width
    tile, totals = take_ticket_together(board.words, -1), shared(warps + 1, dtype)
    length = shape_of(a)[0]
    start = (tile - tiles_before) * warps * depth * step
    first = start + warp_id * depth * step + lane * width
    is_there, whole_warps = True, warps
    if width * depth == 1:
        if first - lane >= length:
            return
        is_there, whole_warps = first < length, min(warps, (length - start) // size)
        first = min(first, length - 1)

    places = [first + row * step for row in static_range(depth)]
    rows = [neighbours(a, i, tiling.reading) for i in places]
    rows = [[combine.of(x) for x in row] for row in rows]
    befores, total = _scan_rows(combine, rows, is_there)
    if is_there:
        rows = [
            _results(combine, rows[k], befores[k], k > 0 or lane > 0, exclusive)
            for k in static_range(depth)
        ]
    if lane == 0:
        totals[1 + warp_id] = total
    block.sync()

    if warp_id == 0:
        parked = _park(rows, dtype) if width * depth > 1 else None
        counts = lane < whole_warps
        running = scan_lanes(combine, combine.of(totals[1 + lane * counts]), counts)
        total = warp.shuffle(running, warps - 1)
        prefix = prefix_by_warp(combine, init, board, tile, total, whole_warps == warps)
        warp.sync()
        if counts:
            totals[1 + lane] = combine(prefix, running) if tile > 0 or init is not None else running
        if lane == 0:
            totals[0] = prefix
        if parked is not None:
            rows = _unpark(combine, parked)
    block.sync()

    if not is_there:
        return
    prefix, has_prefix = combine.of(totals[warp_id]), warp_id > 0 or tile > 0 or init is not None
    for row in static_range(depth):
        starts_warp = exclusive and row == 0 and lane == 0
        results = _with_prefix(combine, prefix, has_prefix, rows[row], starts_warp)
        if writes_vectors:
            store_vector(out, places[row], results)
        else:
            for k in static_range(width):
                _store(out, places[row] + k, results[k])


@in_bounds
def scan_parts(
    op: Any,
    dtype: Any,
    init: Any,
    a: Any,
    out: Any,
    totals: Any,
    length: int,
    exclusive: Const[bool],
) -> None:
    """Scans each part of `length` elements along the last axis with one thread, which never waits.

    It is launched over the parts and then the other axes. `totals` has that shape too, and holds
    the running total, without `init`, at the end of each part. It is None if there is only one
    part.
    """
    combine, part, where = Combiner(op, dtype), index()[0], index()[1:]
    line, start, has_total = line_of(a, where), part * length, part > 0 or init is not None
    if totals is not None and part > 0:
        total = combine.after(init, combine.of(totals[(part - 1, *where)]))
    else:
        total = combine.of(element(line, start) if init is None else init)
    for i in range(start, min(start + length, shape_of(a)[-1])):
        own = combine.of(element(line, i))
        following = combine(total, own) if has_total or i > start else own
        _store(out, (*where, i), total if exclusive else following)
        total = following
