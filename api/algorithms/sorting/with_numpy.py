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
    """Whether NumPy should sort these. Narrower numbers take at most two passes of a radix sort."""
    return element.size >= 4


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


def _has_many_values(row: Any) -> bool:
    """Guesses from a sample. With few distinct values, a partition takes as long as the sort."""
    return len(np.unique(row[:: len(row) // _SAMPLE])) > _SAMPLE // 4
