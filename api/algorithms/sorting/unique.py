"""`fp.unique`."""

from typing import Any

import numpy as np

from fencepost.algorithms import views
from fencepost.algorithms.calls.calling import kernel_for
from fencepost.algorithms.calls.replaying import Call
from fencepost.algorithms.calls.work import Size, Work
from fencepost.algorithms.kernels.selecting import Differs, measure_runs, number_runs
from fencepost.algorithms.mapping import flattened
from fencepost.algorithms.selecting import (
    gather_selected,
    only_operand,
    run_and_trim,
    select_elements,
    select_indices,
    with_head,
)
from fencepost.algorithms.sorting.radix import gather
from fencepost.algorithms.sorting.sort import arrange
from fencepost.core.types.arrays import ArrayInfo
from fencepost.core.types.dtypes import dtype_of
from fencepost.core.types.value_types import ScalarType


def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    *,
    equal_nan: bool = True,
) -> Any:
    """Returns the distinct elements of an array in order, as `np.unique` does.

    With any of the three flags, it returns a tuple of arrays. The call waits for the device.
    """
    call = prepare_unique(ar, return_index, return_inverse, return_counts, equal_nan=equal_nan)
    results = run_and_trim("unique", call)
    return results[0] if len(results) == 1 else tuple(results)


def prepare_unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    *,
    equal_nan: Any = True,
) -> Call:
    return (
        _unique,
        tuple(map(bool, (return_index, return_inverse, return_counts, equal_nan))),
        [None, ar],
    )


def _unique(
    work: Work, gives_index: bool, gives_inverse: bool, gives_counts: bool, equal_nan: bool
) -> tuple[Any, ...]:
    whole = only_operand(work)
    with work.joining_capture():
        ordered, order = _sorted(work, flattened(work, whole), gives_index or gives_inverse)
        is_number = isinstance(whole.type.element, ScalarType)  # NumPy's records keep each NaN
        rule = Differs(tuple(views.columns_of("ar", ordered)), equal_nan and is_number)
        if not (order or gives_counts):
            size, values = select_elements(work, None, rule, ordered)
            return size, with_head(work, values)
        count, starts = select_indices(work, None, rule, ordered)
        results: list[Any] = [Size(count), gather_selected(work, ordered, starts, count)]
        if order and gives_index:
            results.append(gather_selected(work, order, starts, count))
        if gives_inverse:
            results.append((inverse := work.allocate(whole.shape, np.int64),))
            arguments = starts, count, order, flattened(work, inverse)
            work.launch(kernel_for(number_runs, None), starts.shape, *arguments)
        if gives_counts:
            results.append(counts := work.allocate(starts.shape, np.int64))
            work.launch(kernel_for(measure_runs, None), starts.shape, starts, count, counts)
        return tuple(with_head(work, x) if type(x) is ArrayInfo else x for x in results)


def _sorted(work: Work, a: ArrayInfo, with_order: bool) -> tuple[ArrayInfo, ArrayInfo | None]:
    """Returns the sorted elements of a 1-d array, and their indices if those are wanted."""
    ordered = work.allocate(a.shape, dtype_of(a.type.element))
    order = work.allocate(a.shape, np.int64) if with_order else None
    if a.size:
        (row, result, indices), _ = views.along(0, [a, ordered, order or ordered])
        if order:
            arrange(work, views.columns_of("ar", row), None, indices, False)
            gather(work, row, indices, result)
        else:
            arrange(work, views.columns_of("ar", row), row, result, False)
    return ordered, order
