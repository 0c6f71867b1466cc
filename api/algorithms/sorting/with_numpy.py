"""Sorts plain numbers on the CPU with NumPy, whose quicksort beats a radix sort there."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from fencepost.algorithms.calls.calling import kernel_for
from fencepost.algorithms.calls.work import Grid, Work
from fencepost.algorithms.mapping import flattened
from fencepost.algorithms.sorting.kernels.by_threads import TILE, copy_and_survey
from fencepost.algorithms.sorting.kernels.passes import Rows
from fencepost.core.types.arrays import ArrayInfo
from fencepost.core.types.value_types import ScalarType
from fencepost.runtime.cores import core_count

_LEAST_FOR_A_THREAD = 1 << 17
_SAMPLE = 512


def is_faster(element: ScalarType) -> bool:
    """Whether NumPy should sort these. A radix sort beats it where it has no vector code."""
    is_short_integer = element.size == 2 and element.dtype.kind in "iu"
    return element.size >= 4 or (is_short_integer and _has_vectors_of_16_bits())


@functools.cache
def _has_vectors_of_16_bits() -> bool:
    features: Any = np.show_config(mode="dicts").get("SIMD Extensions", {})
    return "AVX512_ICL" in (*features.get("baseline", ()), *features.get("found", ()))


def sort(work: Work, keys: ArrayInfo, out: ArrayInfo, reverse: bool) -> None:
    """Sorts each row of a dense array into another, as a stable sort would."""
    length, found = keys.shape[-1], work.zeros((2,), np.uint32)
    tiles, flat = -(-length // TILE), [flattened(work, each) for each in (keys, out)]
    kernel = kernel_for(copy_and_survey, None, keys.type.element)
    work.launch(
        kernel,
        Grid(keys.size // length * tiles, 1),
        *flat,
        found,
        Rows(None, length, tiles, reverse),
    )
    work.call_numpy(functools.partial(_sort_copy, reverse=reverse), keys, out, found)


def _sort_copy(a: Any, out: Any, found: Any, *, reverse: bool) -> None:
    descends, has_ties_that_differ = found
    if not descends:
        return
    a, out = (each.reshape(-1, each.shape[-1]) for each in (a, out))
    workers = max(1, min(core_count(), a.size // _LEAST_FOR_A_THREAD))
    with ThreadPoolExecutor(workers) as pool:
        pieces = np.array_split(out, min(workers, len(out)))
        while 2 * len(pieces) <= workers and _has_many_values(out[0]):
            pieces = [half for halves in pool.map(_halved, pieces) for half in halves]
        if len(pieces) == 1 < workers:
            _sort_few_values(pool, workers, out[0])
        else:
            list(pool.map(np.ndarray.sort, pieces))
    if reverse:
        out[...] = out[:, ::-1]
    if has_ties_that_differ:  # a quicksort loses the order and the bits of zeros and NaNs
        out[out == 0] = a[a == 0]
        out[np.isnan(out)] = a[np.isnan(a)]


def _halved(rows: Any) -> tuple[Any, Any]:
    """Splits each row at its median, so that the halves can be sorted apart."""
    rows.partition(middle := rows.shape[1] // 2)
    return rows[:, :middle], rows[:, middle:]


def _sort_few_values(pool: ThreadPoolExecutor, workers: int, row: Any) -> None:
    """Sorts pieces of a row apart, and then writes their runs of equal values in order."""
    found = list(pool.map(_sorted_runs, np.array_split(row, workers)))
    runs = [run for each in found for run in each]
    lengths = np.array([length for _, length in runs])
    if lengths.sum() < len(row):  # the sample missed many values, so merge the sorted pieces
        return row.sort(kind="stable")
    values = np.array([value for value, _ in runs], row.dtype)
    order = values.argsort()
    parts = np.split(row, lengths[order].cumsum()[:-1])
    list(pool.map(np.ndarray.fill, parts, values[order]))


def _sorted_runs(piece: Any) -> list[tuple[Any, int]]:
    """Sorts a piece, and returns the value and the length of each of its first `_SAMPLE` runs."""
    piece.sort()
    runs, start = list[tuple[Any, int]](), 0
    while start < len(piece) and len(runs) < _SAMPLE:
        stop = int(piece.searchsorted(piece[start], "right"))
        runs.append((piece[start], stop - start))
        start = stop
    return runs


def _has_many_values(row: Any) -> bool:
    """Guesses from a sample. With few distinct values, a partition takes as long as the sort."""
    return len(np.unique(row[:: len(row) // _SAMPLE])) > _SAMPLE // 4
