"""Python's builtins that make or consume sequences."""

import bisect
import functools
import itertools
import math
import operator
from typing import Any

import numpy as np

from ...core import limits
from ...language.compile_time import static_range
from ..evaluate.calls import call
from ..evaluate.comparisons import compare
from ..evaluate.folding import at_compile_time, known
from ..evaluate.functions import call_library, in_library
from ..evaluate.operators import ADD, FALSE, GT, LT, MUL, NE, Operator, binary, negate, truth
from ..evaluate.selection import select, sorted_by_swaps
from ..library import iterators, searching, sequences
from ..needs import Need
from ..objects.attributes import get_attribute
from ..objects.containers import key_of, make_set
from ..objects.indexing import get_item, python_int
from ..objects.iteration import check_unrolling, items_of, unpack
from ..objects.structs import method
from ..registry import builtin
from ..remarks import note_narrow_sum
from ..syntax.comprehensions import any_item, collect_items, reduce_items
from ..tracer import Abandoned, Tracer
from ..values import (
    NONE,
    ArrayValue,
    Constant,
    Dict,
    Intrinsic,
    LazyIterator,
    List,
    Range,
    Scalar,
    Slice,
    Tuple,
    Value,
    is_none,
    known_int,
    to_python,
    tuple_items,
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


@builtin(dict)
def _dict(t: Tracer, source: Value = _EMPTY, /, **entries: Value) -> Value:
    if isinstance(source, Dict):
        found = dict(zip(source.names, source.items, strict=True))
    else:
        pairs = [unpack(t, pair, 2) for pair in collect_items(t, source)]
        found = {key_of(t, key, "a dict's key"): value for key, value in pairs}
    found |= entries
    return Dict(tuple(found.values()), tuple(found))


@builtin(set, takes_generators=True)
def _set(t: Tracer, iterable: Value = _EMPTY, /) -> Value:
    return make_set(collect_items(t, iterable))


@builtin(sorted, takes_generators=True)
def _sorted(t: Tracer, iterable: Value, /, *, key: Value = NONE, reverse: Value = FALSE) -> Value:
    items = collect_items(t, iterable)
    if len(items) > limits.SORTED:
        message = (
            f"`sorted` takes at most {limits.SORTED} items in a kernel, and this has {len(items)}"
        )
        t.fail("E0105", message, "put them in an array, and use `np.sort` or `np.argsort`")
    keys = items if is_none(key) else [call(t, key, [item]) for item in items]
    order = GT if known(t, reverse, "`reverse`") else LT
    pairs: list[Value] = [
        Tuple((k,) if is_none(key) else (k, x)) for k, x in zip(keys, items, strict=True)
    ]

    def is_before(a: Value, b: Value) -> Constant | Scalar:
        return truth(t, compare(t, order, get_item(t, a, _ZERO), get_item(t, b, _ZERO)))

    return List(
        tuple(get_item(t, pair, Constant(-1)) for pair in sorted_by_swaps(t, pairs, is_before))
    )


@builtin(itertools.product)
def _cartesian_product(t: Tracer, *iterables: Value, repeat: Value = _ONE) -> Value:
    # Python takes all the items first, so a later change to an array does not show.
    pools = [x if isinstance(x, Range) else Tuple(tuple(collect_items(t, x))) for x in iterables]
    count = min(known(t, python_int(t, repeat, "`repeat`"), "`repeat`"), limits.CALL_DEPTH)
    return call_library(t, iterators.product, _EMPTY, *pools * count)


@builtin(np.ndindex)
def _ndindex(t: Tracer, *shape: Value) -> Value:
    extents = tuple_items(shape[0]) if len(shape) == 1 else None
    ranges = [_range(t, extent) for extent in (shape if extents is None else extents)]
    for each in ranges:
        is_valid = negate(t, compare(t, LT, get_attribute(t, each, "stop"), _ZERO))
        _require(t, is_valid, "negative dimensions are not allowed")
    return call_library(t, iterators.product, _EMPTY, *ranges)


def _register_selection(function: Any) -> None:
    """Registers a function such as `itertools.combinations`, which picks items by position."""

    @builtin(function)
    def selections(t: Tracer, iterable: Value, r: Value | None = None) -> Value:  # pyright: ignore[reportUnusedFunction]
        items = collect_items(t, iterable)

        def positions(*count: int) -> list[Any]:
            return [*itertools.islice(function(range(len(items)), *count), limits.UNROLL + 1)]

        chosen: list[tuple[int, ...]] = to_python(at_compile_time(t, positions, [r] if r else []))
        check_unrolling(t, len(chosen))
        return LazyIterator(
            (Tuple(tuple(Tuple(tuple(items[i] for i in x)) for x in chosen)),), "iter"
        )


for _name in ("combinations", "combinations_with_replacement", "pairwise", "permutations"):
    _register_selection(getattr(itertools, _name))

in_library(itertools.chain, iterators.chain)
in_library(bisect.bisect_left, searching.bisect_left)
in_library(bisect.bisect_right, searching.bisect_right)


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
    if (Need.STREAMED, t.node) in t.program.needs:
        return _streamed_extreme(t, better, source, key, default)
    before = t.program.needs.checkpoint()
    try:
        items = collect_items(t, source)
    except Abandoned:
        t.program.needs.withdraw_since(before)  # a loop needs no extent to be a constant
        t.program.needs.ask(Need.STREAMED, t.node)
        raise
    if t.program.needs.withdraw_since(before):
        t.program.needs.ask(Need.STREAMED, t.node)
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


def _streamed_extreme(
    t: Tracer, better: Operator, source: Value, key: Value, default: Value | None
) -> Value:
    """Implements `min` or `max` as a loop, in which the best item so far starts as None."""

    def step(best: Value, item: Value) -> Value:
        return call_library(t, sequences.better_of, best, item, key, Constant(better.function))

    best = reduce_items(t, source, NONE, step)
    return call_library(t, sequences.best_item, best, Tuple((default,) if default else ()))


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
