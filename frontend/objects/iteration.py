"""Iteration: describes each iterable as a length and a function from an index to an item."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...core import limits
from ...core.messages.diagnostics import count
from ..evaluate.calls import call
from ..evaluate.comparisons import compare
from ..evaluate.operators import ADD, LT, SUB, binary, truth
from ..evaluate.selection import select
from ..numeric import ranges
from ..numeric.conversions import materialise
from ..tracer import Tracer
from ..values import (
    ArrayValue,
    Constant,
    Keywords,
    LazyIterator,
    Range,
    Record,
    Scalar,
    Tuple,
    Value,
    known_int,
    tuple_items,
)
from .elements import extent, record_fields
from .indexing import row
from .structs import method

SHORT_LENGTH = 64
"""The longest generator that is unrolled, so that its variable can index a tuple of mixed types."""


@dataclass(frozen=True)
class IndexedItems:
    """An iterable whose items are `item(i)`, for each `i` below `length`.

    If `unrolled` is set, `i` must be a constant, so a loop over the items has to be unrolled.
    `unrolled` is then an upper bound on the length.
    """

    length: Value
    item: Callable[[Value], Value]
    unrolled: int | None = None


def _listed(values: Sequence[Value]) -> IndexedItems:
    return IndexedItems(Constant(len(values)), lambda i: values[known_int(i) or 0], len(values))


def items_of(t: Tracer, value: Value) -> IndexedItems:
    """Returns the items of `value`, or reports that it is not iterable."""
    if bound := method(t, value, "__iter__"):
        return items_of(t, call(t, bound, []))
    if (values := tuple_items(value)) is not None:
        return _listed(values)
    if isinstance(value, ArrayValue) and value.type.ndim:
        return IndexedItems(extent(t, value, 0), lambda i: row(t, value, materialise(t, i)))
    if isinstance(value, Range):
        length = ranges.iterations(t, value)
        unrolled = known_int(length) if value.static else None
        return IndexedItems(length, lambda i: ranges.item_from_start(t, value, i), unrolled)
    if isinstance(value, LazyIterator):
        return _iterator_items(t, value)
    if isinstance(value, Record):
        return _listed(record_fields(t, value))
    if isinstance(value, Keywords):
        return _listed([Constant(name) for name in value.names])
    if isinstance(value, Constant) and isinstance(value.value, str | enum.EnumType):
        return _listed([Constant(each) for each in value.value])  # pyright: ignore
    t.fail(
        "E0306",
        f"a `{value}` cannot be iterated",
        "iterate over a range, a tuple, or an array that has an axis",
        about=[value],
    )


def _iterator_items(t: Tracer, value: LazyIterator) -> IndexedItems:
    if value.kind == "map":
        function, *sources = value.items
        rows = _zipped(t, [items_of(t, source) for source in sources])
        # A short `map` is unrolled, so that the function can use its item at compile time.
        length = known_int(rows.length)
        unrolled = length if length is not None and length <= SHORT_LENGTH else rows.unrolled
        return IndexedItems(
            rows.length, lambda i: call(t, function, tuple_items(rows.item(i)) or ()), unrolled
        )
    if value.kind == "zip":
        return _zipped(t, [items_of(t, each) for each in value.items])
    inner = items_of(t, value.items[0])
    if value.kind == "iter":
        return inner
    if value.kind == "enumerate":
        start = value.items[1]
        return IndexedItems(
            inner.length,
            lambda i: Tuple((_enumerate_count(t, start, i), inner.item(i))),
            inner.unrolled,
        )
    if isinstance(source := value.items[0], Range):
        return IndexedItems(
            inner.length, lambda i: ranges.item_from_end(t, source, i), inner.unrolled
        )
    last = binary(t, SUB, inner.length, Constant(1))
    return IndexedItems(inner.length, lambda i: inner.item(binary(t, SUB, last, i)), inner.unrolled)


def _enumerate_count(t: Tracer, start: Value, position: Value) -> Value:
    """Returns the count that `enumerate` gives the item at `position`.

    It is checked for overflow only if `start` may be large, since no loop runs long enough
    otherwise.
    """
    number, known = binary(t, ADD, position, start), known_int(start)
    if t.checked and isinstance(number, Scalar) and (known is None or known > 2**62):
        message = "the count of `enumerate` does not fit in 64 signed bits"
        t.check(t.ir.compare("sge", number.ir, materialise(t, start)), OverflowError, message)
    return number


def _zipped(t: Tracer, columns: Sequence[IndexedItems]) -> IndexedItems:
    if not columns:
        return _listed(())
    length = columns[0].length
    for column in columns[1:]:
        length = select(t, truth(t, compare(t, LT, column.length, length)), column.length, length)
    bounds = [column.unrolled for column in columns if column.unrolled is not None]
    return IndexedItems(
        length,
        lambda i: Tuple(tuple([column.item(i) for column in columns])),
        min(bounds, default=None),
    )


def check_unrolling(t: Tracer, length: int) -> None:
    """Fails if `length` iterations are too many to unroll."""
    if length > limits.UNROLL:
        t.fail(
            "E0105",
            f"this would unroll {length:,} iterations, and the limit is {limits.UNROLL:,}",
            "use a `for` loop over `range`, with `fp.local` for its results",
        )


def fixed_items(t: Tracer, value: Value) -> list[Value]:
    """Returns all the items of an iterable whose length must be known at compile time."""
    items = items_of(t, value)
    length = known_int(items.length)
    if length is None:
        t.fail(
            "E0205",
            "the length of this sequence must be known at compile time",
            "use a `for` loop, or take the length from a constant or an `fp.Const` parameter",
        )
    check_unrolling(t, length)
    return [items.item(Constant(i)) for i in range(length)]


def unpack(t: Tracer, value: Value, wanted: int) -> list[Value]:
    """Returns exactly `wanted` items. A length that is not a constant is checked at run time."""
    items = items_of(t, value)
    length = known_int(items.length)
    if length is None and (items.unrolled is None or items.unrolled >= wanted):
        found = materialise(t, items.length)
        message = f"expected {wanted} values to unpack, and got {{int}}"
        t.check(t.ir.compare("eq", found, wanted), ValueError, message, found)
    elif length != wanted:
        t.fail(
            "E0306",
            f"this unpacks {count(wanted, 'value')} from a `{value}`, which has "
            f"{items.unrolled if length is None else length}",
            "give one name for each value, or collect the rest with `*rest`",
        )
    return [items.item(Constant(i)) for i in range(wanted)]
