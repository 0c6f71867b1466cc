"""Iteration: describes each iterable as a length and a function from an index to an item."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from ...core import limits
from ...core.messages.diagnostics import count
from ..evaluate.calls import call
from ..evaluate.comparisons import compare
from ..evaluate.folding import known, known_length
from ..evaluate.functions import call_library
from ..evaluate.operators import ADD, LT, SUB, binary, truth
from ..evaluate.selection import select
from ..evaluate.unions import for_each_option
from ..library import iterators
from ..numeric import ranges
from ..numeric.conversions import materialise
from ..registry import special, special_for
from ..tracer import Tracer
from ..values import (
    ArrayValue,
    Constant,
    Dict,
    GeneratorCall,
    LazyIterator,
    Range,
    Record,
    Scalar,
    Set,
    Struct,
    Tuple,
    Union,
    Value,
    from_python,
    is_none,
    known_int,
    tuple_items,
)
from .elements import extent, record_fields, row
from .indexing import get_item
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


def listed(t: Tracer, values: Sequence[Value]) -> IndexedItems:
    def item(i: Value) -> Value:
        return t.settle(values[known_int(i) or 0])

    return IndexedItems(Constant(len(values)), item, len(values))


def iterator_of(t: Tracer, value: Value) -> Value:
    """Returns what a loop over `value` takes its items from, which may be a generator's call."""
    if isinstance(value, Union) and any(map(is_none, value.options)):
        return for_each_option(t, [value], lambda x: _refuse_iteration(t, x) if is_none(x) else x)
    if isinstance(value, LazyIterator) and isinstance(
        value.items[-1 if value.kind == "map" else 0] if value.items else None, GeneratorCall
    ):
        if value.kind == "enumerate":
            return call_library(t, iterators.enumerated, *value.items)
        if value.kind == "map" and len(value.items) == 2:
            return call_library(t, iterators.mapped, *value.items)
    bound = method(t, value, "__iter__")
    return iterator_of(t, call(t, bound, [])) if bound else value


def items_of(t: Tracer, value: Value) -> IndexedItems:
    """Returns the items of `value`, or reports that it is not iterable."""
    value = iterator_of(t, value)
    handler = special_for("items", value)
    return (handler and handler(t, value)) or _refuse_iteration(t, value)


def _refuse_iteration(t: Tracer, value: Value) -> NoReturn:
    help = "iterate over a range, a tuple, or an array that has an axis"
    if isinstance(value, GeneratorCall):
        help = "loop over it directly, or make a `tuple(...)` of it first"
    t.fail(
        "E0306",
        f"a `{value}` cannot be iterated{' here' * isinstance(value, GeneratorCall)}",
        help,
        about=[value],
    )


@special("items", Tuple, Struct)
def _items_of_tuple(t: Tracer, value: Value) -> IndexedItems | None:
    values = value.items if isinstance(value, Struct) and value.is_record else tuple_items(value)
    return None if values is None else listed(t, values)


@special("items", ArrayValue)
def _rows(t: Tracer, array: ArrayValue) -> IndexedItems | None:
    if not array.type.ndim:
        return None
    return IndexedItems(extent(t, array, 0), lambda i: row(t, array, materialise(t, i)))


@special("items", Union)
def _items_of_options(t: Tracer, union: Union) -> IndexedItems:
    length = for_each_option(t, [union], lambda each: items_of(t, each).length)

    def item(i: Value) -> Value:
        return for_each_option(t, [union], lambda each: get_item(t, each, i))

    return IndexedItems(length, item)


@special("items", Range)
def _items_of_range(t: Tracer, value: Range) -> IndexedItems:
    length = ranges.iterations(t, value)
    unrolled = known_int(length) if value.static else None
    return IndexedItems(length, lambda i: ranges.item_from_start(t, value, i), unrolled)


@special("items", Record)
def _fields(t: Tracer, record: Record) -> IndexedItems:
    return listed(t, record_fields(t, record))


@special("items", Dict)
def _keys(t: Tracer, value: Dict) -> IndexedItems:
    return listed(t, [from_python(name) for name in value.names])


@special("items", Set)
def _members(t: Tracer, value: Set) -> IndexedItems:
    known(t, Tuple(value.items), "the members of a set that is counted or iterated")
    return listed(t, value.items)


@special("items", Constant)
def _items_of_constant(t: Tracer, constant: Constant) -> IndexedItems | None:
    value: Any = constant.value
    return listed(t, [*map(Constant, value)]) if isinstance(value, str | enum.EnumType) else None


special("items", GeneratorCall)(lambda t, call: None)  # pyright: ignore


@special("items", LazyIterator)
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
        return listed(t, ())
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
    value = iterator_of(t, value)
    if handler := special_for("all_items", value):
        return handler(t, value)
    items = items_of(t, value)
    help = "use a `for` loop, or take the length from a constant or an `fp.Const` parameter"
    length = known_length(t, items.length, "the length of this sequence", help)
    check_unrolling(t, length)
    return [items.item(Constant(i)) for i in range(length)]


def unpack(t: Tracer, value: Value, wanted: int) -> list[Value]:
    """Returns exactly `wanted` items. A length that is not a constant is checked at run time."""
    value = iterator_of(t, value)
    items = items_of(
        t, Tuple(tuple(fixed_items(t, value))) if isinstance(value, GeneratorCall) else value
    )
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
