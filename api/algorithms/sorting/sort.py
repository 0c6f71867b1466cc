"""`fp.sort` and `fp.argsort`: their arguments, their keys, and the choice of a method."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fencepost.algorithms import segments, views
from fencepost.algorithms.calls import operands
from fencepost.algorithms.calls.calling import kernel_for
from fencepost.algorithms.calls.replaying import Call, run
from fencepost.algorithms.calls.result_types import dtypes_for
from fencepost.algorithms.calls.work import Given, Grid, Work
from fencepost.algorithms.kernels.mapping import map_elements, type_of_map
from fencepost.algorithms.mapping import compacted, copy_into, flattened
from fencepost.algorithms.sorting import radix
from fencepost.algorithms.sorting.kernels import short_rows
from fencepost.algorithms.sorting.kernels.digits import THREADS
from fencepost.algorithms.sorting.kernels.getters import as_function
from fencepost.core.types.arrays import ArrayInfo
from fencepost.core.types.dtypes import dtype_of
from fencepost.core.types.value_types import INT64
from fencepost.runtime.arrays.array import Array
from fencepost.runtime.arrays.strides import may_overlap

_LONGEST_COUNTED, _LONGEST_COUNTED_ON_THE_CPU = 256, 32
_KEY, _ARRAY, _OUT, _SEGMENTS = range(4)


def sort(
    a: Any,
    *,
    key: Callable[[Any], Any] | None = None,
    reverse: bool = False,
    axis: int | None = -1,
    out: Any = None,
    segments: Any = None,
) -> Array:
    """Returns the elements of `a` in order along an axis. Equal ones keep their order.

    `key` and `reverse` are those of `sorted`, and a key is a number or a tuple of numbers. Numbers
    and records are ordered as by `np.sort`. With `segments`, an array of offsets, each
    `a[segments[i]:segments[i + 1]]` is sorted alone. `out` may be `a`.
    """
    return run(*prepare_sort(a, key=key, reverse=reverse, axis=axis, out=out, segments=segments))


def argsort(
    a: Any,
    *,
    key: Callable[[Any], Any] | None = None,
    reverse: bool = False,
    axis: int | None = -1,
    out: Any = None,
    segments: Any = None,
) -> Array:
    """Returns the indices along the axis, as int64, that the elements of `fp.sort` have in `a`."""
    return run(*prepare_argsort(a, key=key, reverse=reverse, axis=axis, out=out, segments=segments))


def prepare_sort(
    a: Any,
    *,
    key: Any = None,
    reverse: Any = False,
    axis: Any = -1,
    out: Any = None,
    segments: Any = None,
) -> Call:
    return (
        _sort,
        (False, bool(reverse), operands.one_axis(axis)),
        [as_function(key), a, out, segments],
    )


def prepare_argsort(a: Any, **keywords: Any) -> Call:
    _, (_, *options), values = prepare_sort(a, **keywords)
    return _sort, (True, *options), values


def _sort(work: Work, gives_indices: bool, reverse: bool, axis: int | None) -> ArrayInfo:
    a = work.operand(_ARRAY, operands.require_array("a", work.values[_ARRAY]))
    axis = operands.axis_in(axis, a.shape) if gives_indices else axis
    if work.values[_KEY] is not None:
        operands.require_callable("key", work.values[_KEY], comes_first=False)
    shape, element = (
        (a.size,) if axis is None else a.shape,
        INT64 if gives_indices else a.type.element,
    )
    at = normalize_axis_index(axis or 0, len(shape))
    out, offsets = (
        operands.output_in(work, _OUT, shape),
        operands.offsets_in(work, _SEGMENTS, shape),
    )
    if out and dtype_of(out.type.element) != dtype_of(element):
        raise TypeError(
            f"`out` must hold `{dtype_of(element)}`, not `{dtype_of(out.type.element)}`"
        )
    work.use_device_of({"a": a, "out": out, "segments": offsets})
    with work.joining_capture():
        if offsets:
            segments.check_offsets(work, offsets, a.size)
        if a.size and out and may_overlap(out, a):
            a, work.is_in_place = compacted(work, a), not offsets
        out = out or work.allocate(shape, dtype_of(element))
        if a.size:
            (result, lines), _ = views.along(at, [out, flattened(work, a) if axis is None else a])
            with work.unrecorded():
                columns = _keys(work, lines)
                if offsets:
                    first = segments.key_for(work, offsets, a.size, reverse)
                    columns.insert(0, views.along(0, [first])[0][0])
            arrange(work, columns, None if gives_indices else lines, result, reverse)
    return out


def _keys(work: Work, a: ArrayInfo) -> list[ArrayInfo]:
    """Returns an array for each number of the elements' keys, the most significant one first."""
    if (key := work.values[_KEY]) is None:
        return views.columns_of("a", a)
    example, columns = operands.stand_in(a.type.element, a.device), list[ArrayInfo]()

    def allocated(dtype: Any) -> Any:
        if type(dtype) is tuple:
            return tuple(map(allocated, dtype))  # pyright: ignore[reportUnknownArgumentType]
        if dtype.shape:
            raise TypeError("`key` gives a small array: give a tuple of its elements")
        columns.extend(views.columns_of("key", array := work.allocate(a.shape, dtype)))
        return array

    arrays = allocated(
        dtypes_for(work.result_type(kernel_for(type_of_map, key), Given(_KEY), (example,)))
    )
    if not columns:
        raise TypeError("`key` gives an empty tuple, and a key needs at least one number")
    work.launch(kernel_for(map_elements, key), a.shape, Given(_KEY), (a,), arrays)
    return columns


def arrange(
    work: Work,
    columns: Sequence[ArrayInfo],
    values: ArrayInfo | None,
    out: ArrayInfo,
    reverse: bool,
) -> None:
    """Sorts along the last axis by the keys `columns`. `out` gets `values`, or else the indices.

    All arrays have one shape, with at least two axes, and none is empty.
    """
    if work.is_taped:  # the tape sees only the last step, which has a plain derivative
        with work.unrecorded():
            arrange(work, columns, None, order := work.allocate(out.shape, np.int64), reverse)
        return radix.gather(work, values, order, out) if values else copy_into(work, out, order)
    if out.shape[-1] <= short_rows.LONGEST:
        return _arrange_short_rows(work, tuple(columns), values, out, reverse)
    if (
        values
        and len(columns) == 1
        and columns[0] is values
        and dtype_of(values.type.element).kind != "c"
    ):
        return radix.sort_numbers(work, values, out, reverse)
    if values is None:
        return radix.find_order(work, columns, out, reverse)
    order = work.allocate(out.shape, radix.index_type(out))
    radix.find_order(work, columns, order, reverse)
    radix.gather(work, values, order, out)


def _arrange_short_rows(
    work: Work,
    columns: tuple[ArrayInfo, ...],
    values: ArrayInfo | None,
    out: ArrayInfo,
    reverse: bool,
) -> None:
    given, length = (columns, values, out, reverse), out.shape[-1]
    key = None, len(columns), values is None
    if length <= (_LONGEST_COUNTED if work.has_warps else _LONGEST_COUNTED_ON_THE_CPU):
        work.launch(kernel_for(short_rows.sort_by_counting, *key), out.shape, *given)
    elif work.has_warps:
        items = 2 if length <= 2 * THREADS else short_rows.LONGEST // THREADS
        kernel = kernel_for(short_rows.sort_rows_by_blocks, *key, items, max_threads=THREADS)
        work.launch(kernel, Grid(out.size // length, THREADS), *given, items)
    else:
        work.launch(kernel_for(short_rows.sort_rows_by_threads, *key), out.shape[:-1], *given)
