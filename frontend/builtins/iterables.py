"""Python's builtins that make or consume sequences."""

import functools
import math
import operator

from ...language.compile_time import static_range
from ..evaluate.calls import call
from ..evaluate.comparisons import compare
from ..evaluate.folding import known
from ..evaluate.functions import call_library
from ..evaluate.operators import ADD, FALSE, GT, LT, MUL, NE, Operator, binary, negate, truth
from ..evaluate.selection import select
from ..library import sequences
from ..objects.indexing import python_int
from ..objects.iteration import items_of
from ..objects.structs import method
from ..registry import builtin
from ..remarks import note_narrow_sum
from ..syntax.comprehensions import any_item, collect_items, reduce_items
from ..tracer import Tracer
from ..values import (
    NONE,
    ArrayValue,
    Constant,
    Intrinsic,
    LazyIterator,
    List,
    Range,
    Scalar,
    Slice,
    Tuple,
    Value,
    known_int,
)

_ZERO, _ONE, _EMPTY = Constant(0), Constant(1), Tuple(())


@builtin(len)
def _len(t: Tracer, value: Value, /) -> Value:
    if bound := method(t, value, "__len__"):
        return python_int(t, call(t, bound, []), "a length")
    if isinstance(value, LazyIterator):
        t.fail("E0306", f"a `{value}` has no length", "take `len` of what it iterates over")
    if isinstance(value, Range):
        return call_library(t, sequences.range_len, *value.items)
    return items_of(t, value).length


def _require(t: Tracer, condition: Constant | Scalar, message: str) -> None:
    """Raises `ValueError` at run time unless `condition` holds."""
    if isinstance(condition, Scalar):
        t.check(condition.ir, ValueError, message)
    elif not condition.value:
        t.throw(ValueError, message)


def _range_bounds(t: Tracer, given: tuple[Value | None, ...]) -> tuple[Value, ...]:
    """Returns the start, stop and step for the one to three arguments of `range`."""
    values = [python_int(t, value, "a bound of `range`") for value in given if value]
    start, stop, step = (_ZERO, *values, _ONE) if len(values) == 1 else (*values, _ONE)[:3]
    _require(t, truth(t, compare(t, NE, step, _ZERO)), "range() arg 3 must not be zero")
    return start, stop, step


@builtin(range)
def _range(
    t: Tracer, start: Value, stop: Value | None = None, step: Value | None = None, /
) -> Value:
    return Range(_range_bounds(t, (start, stop, step)))


@builtin(static_range)
def _static_range(
    t: Tracer, start: Value, stop: Value | None = None, step: Value | None = None, /
) -> Value:
    bounds = _range_bounds(t, (start, stop, step))
    for bound in bounds:
        known(t, bound, "the bounds of `static_range`")
    return Range(bounds, static=True)


@builtin(slice)
def _slice(t: Tracer, start: Value, stop: Value | None = None, step: Value = NONE, /) -> Value:
    return Slice((start, stop, step) if stop else (NONE, start, NONE))


@builtin(enumerate)
def _enumerate(t: Tracer, iterable: Value, start: Value = _ZERO) -> Value:
    return LazyIterator((iterable, python_int(t, start, "the start")), "enumerate")


@builtin(zip)
def _zip(t: Tracer, *iterables: Value, strict: Value = FALSE) -> Value:
    if known(t, strict, "`strict`"):
        lengths = [items_of(t, iterable).length for iterable in iterables]
        for length in lengths[1:]:
            same = negate(t, compare(t, NE, length, lengths[0]))
            _require(t, same, "zip() arguments have different lengths")
    return LazyIterator(iterables, "zip")


@builtin(reversed)
def _reversed(t: Tracer, sequence: Value, /) -> Value:
    if isinstance(sequence, LazyIterator):
        t.fail("E0306", f"a `{sequence}` cannot be reversed", "reverse what it iterates over")
    return LazyIterator((sequence,), "reversed")


@builtin(iter)
def _iter(t: Tracer, iterable: Value, /) -> Value:
    return LazyIterator((iterable,), "iter")


@builtin(map)
def _map(t: Tracer, function: Value, iterable: Value, /, *more: Value) -> Value:
    return LazyIterator((function, iterable, *more), "map")


@builtin(tuple, takes_generators=True)
def _tuple(t: Tracer, iterable: Value = _EMPTY, /) -> Value:
    return Tuple(tuple(collect_items(t, iterable)))


@builtin(list, takes_generators=True)
def _list(t: Tracer, iterable: Value = _EMPTY, /) -> Value:
    return List(tuple(collect_items(t, iterable)))


@builtin(sum, takes_generators=True)
def _sum(t: Tracer, iterable: Value, /, start: Value = _ZERO) -> Value:
    total = reduce_items(t, iterable, start, functools.partial(binary, t, ADD))
    note_narrow_sum(t, total)
    return total


@builtin(math.prod, takes_generators=True)
def _product(t: Tracer, iterable: Value, /, *, start: Value = _ONE) -> Value:
    return reduce_items(t, iterable, start, functools.partial(binary, t, MUL))


@builtin(functools.reduce)
def _reduce(t: Tracer, function: Value, iterable: Value, initial: Value | None = None, /) -> Value:
    if initial is None:
        items = collect_items(t, iterable)
        if not items:
            t.throw(TypeError, "reduce() of empty iterable with no initial value")
        initial, iterable = items[0], Tuple(tuple(items[1:]))
    return reduce_items(t, iterable, initial, lambda a, b: call(t, function, [a, b]))


@builtin(any, takes_generators=True)
def _any(t: Tracer, iterable: Value, /) -> Value:
    return any_item(t, iterable, functools.partial(truth, t))


@builtin(all, takes_generators=True)
def _all(t: Tracer, iterable: Value, /) -> Value:
    return negate(t, any_item(t, iterable, functools.partial(negate, t)))


def _identity(t: Tracer, value: Value) -> Value:
    return value


def _min_or_max(
    t: Tracer, better: Operator, values: tuple[Value, ...], key: Value, default: Value | None
) -> Value:
    """Implements `min` and `max`. An item replaces the best so far if its key compares `better`."""
    key = Intrinsic("key", _identity) if key.key == NONE.key else key
    source = values[0] if len(values) == 1 else Tuple(values)
    is_long = (
        isinstance(source, ArrayValue | Range) and known_int(items_of(t, source).length) is None
    )
    if is_long and default is None:
        return call_library(t, sequences.extreme, source, Constant(better.function), key)
    items = collect_items(t, source)
    if not items:
        return default or t.throw(ValueError, "min() or max() of an empty sequence")
    best, best_key = items[0], call(t, key, items[:1])
    for item in items[1:]:
        item_key = call(t, key, [item])
        wins = truth(t, compare(t, better, item_key, best_key))
        same = item_key is item and best_key is best
        best = select(t, wins, item, best)
        best_key = best if same else select(t, wins, item_key, best_key)
    return best


@builtin(min, takes_generators=True)
def _min(
    t: Tracer, first: Value, /, *rest: Value, key: Value = NONE, default: Value | None = None
) -> Value:
    return _min_or_max(t, LT, (first, *rest), key, default)


@builtin(max, takes_generators=True)
def _max(
    t: Tracer, first: Value, /, *rest: Value, key: Value = NONE, default: Value | None = None
) -> Value:
    return _min_or_max(t, GT, (first, *rest), key, default)


@builtin(operator.index)
def _index(t: Tracer, value: Value, /) -> Value:
    return python_int(t, value, "the argument of `operator.index`")
