"""`np.sort` and `np.argsort`: a network of exchanges for a short axis, and loops for a long one."""

from collections.abc import Iterator

import numpy as np

from ...core.types.value_types import INT64
from ..evaluate.calls import call
from ..evaluate.functions import call_library
from ..evaluate.operators import truth
from ..evaluate.selection import select
from ..library import searching
from ..numeric.conversions import convert
from ..objects.indexing import set_item
from ..registry import builtin, method_of
from ..tracer import Tracer
from ..values import NONE, ArrayValue, Constant, SmallArray, Tuple, Value, is_none
from .lazy import (
    allocate,
    in_memory,
    is_small,
    known_shape,
    numeric,
    of_numbers,
    small,
    static_size,
)
from .reductions import comes_before, lanes_of
from .shapes import axes_in

_LAST = Constant(-1)
_LONGEST_NETWORK = 32


def _exchanges(count: int) -> Iterator[tuple[int, int]]:
    """Yields the pairs of positions of Batcher's odd-even merge sort."""
    for run in (1 << level for level in range((count - 1).bit_length())):
        for gap in (run >> level for level in range(run.bit_length())):
            for start in range(gap % run, count - gap, 2 * gap):
                for at in range(start, min(start + gap, count - gap)):
                    if at // (2 * run) == (at + gap) // (2 * run):
                        yield at, at + gap


def _by_network(t: Tracer, a: Value, axis: Value, *, wants_positions: bool) -> SmallArray:
    array = small(t, a)
    shape, lanes = lanes_of(t, array, axis)
    items = list(array.items)
    for lane in lanes:
        line = [
            Tuple((items[at], convert(t, Constant(i), INT64))[: 1 + wants_positions])
            for i, at in enumerate(lane)
        ]
        for low, high in _exchanges(len(lane)):
            t.step()
            x, y = line[low], line[high]
            swaps = comes_before(t, np.less, y.items[0], x.items[0], nan_wins=False)
            if wants_positions:  # equal elements keep their order
                stays = comes_before(t, np.less, x.items[0], y.items[0], nan_wins=False)
                is_tied = of_numbers(
                    t, np.greater, of_numbers(t, np.less, y.items[1], x.items[1]), stays
                )
                swaps = truth(t, of_numbers(t, np.logical_or, swaps, is_tied))
            line[low], line[high] = select(t, swaps, y, x), select(t, swaps, x, y)  # pyright: ignore
        for at, found in zip(lane, line, strict=True):
            items[at] = found.items[-1]
    return SmallArray(tuple(items), shape, INT64 if wants_positions else array.element)


def _is_short(t: Tracer, a: Value, axis: Value) -> bool:
    shape = numeric(t, a).shape
    return (
        is_small(shape)
        and static_size([shape[i] for i in axes_in(t, axis, len(shape))]) <= _LONGEST_NETWORK
    )


def _copy_for_loops(t: Tracer, a: Value, axis: Value) -> tuple[Value, Value]:
    """Returns a new array with the elements of `a`, and the axis to sort it along."""
    copy = call(t, Constant(np.array), [a])
    if is_none(axis):
        copy, axis = call(t, Constant(np.ravel), [copy]), _LAST
    return (in_memory(t, copy) if isinstance(copy, SmallArray) else copy), axis


def _lines(t: Tracer, array: Value, axis: Value) -> Value:
    return call(t, Constant(np.moveaxis), [array, axis, _LAST])


@builtin(np.sort, takes_lazy_arrays=True)
def _sort(
    t: Tracer, a: Value, axis: Value = _LAST, kind: Value = NONE, *, stable: Value = NONE
) -> Value:
    if _is_short(t, a, axis):
        return _by_network(t, a, axis, wants_positions=False)
    copy, axis = _copy_for_loops(t, a, axis)
    call_library(t, searching.sort_lines, _lines(t, copy, axis))
    return copy


@method_of("array", "sort")
def _sort_in_place(
    t: Tracer, a: Value, axis: Value = _LAST, kind: Value = NONE, *, stable: Value = NONE
) -> Value:
    if isinstance(a, ArrayValue) and not _is_short(t, a, axis):
        return call_library(t, searching.sort_lines, _lines(t, a, axis))
    set_item(t, a, Constant(...), _sort(t, a, axis))
    return NONE


@builtin(np.argsort, takes_lazy_arrays=True)
@method_of("array", "argsort", takes_lazy_arrays=True)
def _argsort(
    t: Tracer, a: Value, axis: Value = _LAST, kind: Value = NONE, *, stable: Value = NONE
) -> Value:
    if _is_short(t, a, axis):
        return _by_network(t, a, axis, wants_positions=True)
    copy, axis = _copy_for_loops(t, a, axis)
    order = allocate(t, known_shape(t, numeric(t, copy).shape), INT64)
    call_library(t, searching.rank_lines, _lines(t, copy, axis), _lines(t, order, axis))
    return order
