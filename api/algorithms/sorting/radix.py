"""Plans the radix sort of rows that are too long for one block. See `kernels/passes.py`."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from fencepost.algorithms.calls.calling import kernel_for
from fencepost.algorithms.calls.work import Grid, Work
from fencepost.algorithms.kernels.look_back import STATUS_BITS
from fencepost.algorithms.kernels.ordering import GREATEST, UNSIGNED, nan_class
from fencepost.algorithms.mapping import compacted, copy_into, flattened
from fencepost.algorithms.sorting import with_numpy
from fencepost.algorithms.sorting.kernels import by_blocks, by_threads, short_rows
from fencepost.algorithms.sorting.kernels.digits import DIGITS, THREADS
from fencepost.algorithms.sorting.kernels.passes import Route, Rows, lines_in_table
from fencepost.algorithms.views import part_of_each
from fencepost.core.types.arrays import ArrayInfo
from fencepost.core.types.value_types import UINT8, ScalarType
from fencepost.runtime.arrays.strides import is_in_c_order

_TILES = {(4, False): (32, 4), (4, True): (32, 2), (8, False): (18, 4), (8, True): (18, 3)}
"""The keys for each thread of a large tile, and the blocks that a multiprocessor should hold.

They depend on the size of a key or an index, and on whether there are indices.
"""
_SMALL_TILE = 16, 2
_MIN_SIZE_FOR_LARGE_TILES = 1 << 22
_COUNTING_BLOCKS, _LEAST_COUNTED = 1024, 4 * by_blocks.CHUNK


def index_type(a: ArrayInfo) -> Any:
    """Returns the narrowest type that the passes use for an index into a row."""
    return np.uint32 if a.shape[-1] <= 2**32 else np.int64


def _is_dense(a: ArrayInfo) -> bool:
    is_aligned = a.type.alignment >= a.type.element.alignment
    return is_aligned and is_in_c_order(a.shape, a.strides, a.type.element.size)


def _element_of(a: ArrayInfo) -> ScalarType:
    return cast(ScalarType, a.type.element)


def _through_dense(work: Work, out: ArrayInfo, fill: Callable[[ArrayInfo], None]) -> None:
    """Calls `fill` on `out`, or on a dense array that is then copied there."""
    dense = out if _is_dense(out) else work.allocate(out.shape, _element_of(out).dtype)
    fill(dense)
    if dense is not out:
        copy_into(work, out, dense)


def sort_numbers(work: Work, keys: ArrayInfo, out: ArrayInfo, reverse: bool) -> None:
    """Sorts each row of real numbers."""
    keys = keys if _is_dense(keys) else compacted(work, keys)
    if not work.has_warps and with_numpy.is_faster(_element_of(keys)):
        return _through_dense(work, out, lambda dense: with_numpy.sort(work, keys, dense, reverse))
    _through_dense(work, out, lambda dense: _launch_passes(work, keys, None, dense, reverse, False))


def find_order(work: Work, columns: Sequence[ArrayInfo], out: ArrayInfo, reverse: bool) -> None:
    """Writes the indices that sort each row. It sorts by each key in turn, from the last."""
    first, *others = [part for column in columns for part in _real_keys(work, column)]
    order = None
    for key in others[::-1]:
        found = work.allocate(out.shape, index_type(out))
        _launch_passes(work, _in_order(work, key, order), order, found, reverse, True)
        order = found
    keys = _in_order(work, first, order)
    _through_dense(work, out, lambda dense: _launch_passes(work, keys, order, dense, reverse, True))


def _real_keys(work: Work, column: ArrayInfo) -> list[ArrayInfo]:
    if (element := _element_of(column)).kind != "c":
        return [column]
    copy_into(work, classes := work.allocate(column.shape, np.uint8), column, nan_class)
    return [classes, *(part_of_each(column, element.part, at) for at in (0, element.part.size))]


def gather(work: Work, values: ArrayInfo, order: ArrayInfo, out: ArrayInfo) -> None:
    """Sets `out[row, i]` to `values[row, order[row, i]]`."""
    work.launch(kernel_for(short_rows.gather, None), out.shape, values, order, out)


def _in_order(work: Work, key: ArrayInfo, order: ArrayInfo | None) -> ArrayInfo:
    """Returns a dense array of the keys, in the order that the earlier keys have given."""
    if order is None:
        return key if _is_dense(key) else compacted(work, key)
    out = work.allocate(key.shape, _element_of(key).dtype)
    gather(work, key, order, out)
    return out


def _greatest(element: ScalarType, reverse: bool) -> Any:
    """Returns a number whose word has all its bits set."""
    if element.kind != "f":
        return element.dtype.type(element.bounds[not reverse])
    sign = 1 << element.bits - 1
    bits = sign + GREATEST[element.name] if reverse else sign - 1
    return np.array(bits, UNSIGNED[element.size]).view(element.dtype)[()]


def _launch_passes(
    work: Work,
    keys: ArrayInfo,
    order: ArrayInfo | None,
    out: ArrayInfo,
    reverse: bool,
    gives_indices: bool,
) -> None:
    """Sorts dense rows. `out` gets the keys, or `order` as the keys move it, or their indices."""
    element, length, indices = _element_of(keys), keys.shape[-1], np.dtype(index_type(keys))
    count, passes = keys.size // length, element.size
    keys, out = flattened(work, keys), flattened(work, out)
    if element.kind == "b":  # the padding of a tile needs a greatest byte
        keys, element = part_of_each(keys, UINT8), UINT8
        out = out if gives_indices else part_of_each(out, UINT8)
    widest = max(4, element.size, indices.itemsize * gives_indices)
    is_large = keys.size >= _MIN_SIZE_FOR_LARGE_TILES and length >= 1 << 15
    items, blocks = _TILES[widest, gives_indices] if is_large else _SMALL_TILE
    tile = THREADS * items if work.has_warps else by_threads.TILE
    tiles = -(-length // tile)
    word = np.uint32 if tiles * tile < 1 << 32 - STATUS_BITS else np.uint64
    rows = Rows(
        work.zeros((count, lines_in_table(passes, tiles), DIGITS), word), length, tiles, reverse
    )

    def spare(dtype: Any, is_needed: bool) -> ArrayInfo:
        return work.allocate((keys.size if is_needed else 1,), dtype)

    odd = spare(element.dtype, passes > 1)
    routes: Any = Route(keys, out, odd), None, None
    if gives_indices:
        start = order and flattened(work, order)
        spares = spare(indices, passes > 2), spare(indices, passes > 1)
        routes = Route(keys, spare(element.dtype, passes > 2), odd), Route(start, *spares), out
    key = None, element, gives_indices
    if work.has_warps:
        share = min(-(-length // _LEAST_COUNTED), -(-_COUNTING_BLOCKS // count))
        counter = kernel_for(by_blocks.count_by_blocks, None, element, max_threads=THREADS)
        work.launch(counter, Grid(count * share, THREADS), keys, rows, share)
        bounds = {"max_threads": THREADS, "min_blocks": blocks}
        scatter = kernel_for(by_blocks.scatter_by_blocks, *key, items, **bounds)
        grid, more = Grid(count * tiles, THREADS), (_greatest(element, reverse), items)
    else:
        scatter, grid, more = (
            kernel_for(by_threads.scatter_by_threads, *key),
            Grid(count * tiles, 1),
            (),
        )
        for function in (by_threads.survey_by_threads, by_threads.count_by_threads):
            work.launch(kernel_for(function, None, element), grid, keys, rows)
    for byte in range(passes):
        work.launch(scatter, grid, *routes, rows, byte, *more)
