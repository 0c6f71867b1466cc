"""The methods that change a list's length or order, such as `append`.

A list's length is known at compile time, so these always rebind the one variable that holds it.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..evaluate.calls import call
from ..evaluate.folding import known
from ..evaluate.operators import FALSE
from ..objects.changes import Path, Replacement, replace_last
from ..objects.indexing import python_int
from ..objects.iteration import fixed_items
from ..tracer import Tracer
from ..values import NONE, Cell, Constant, Intrinsic, List, Partial, Tuple, Value

_LAST = Constant(-1)


def change_list(t: Tracer, path: Path, items: Sequence[Value]) -> None:
    """Gives the list at the end of `path` other items."""
    old = path.values[-1]
    assert isinstance(old, List)
    t.check_size(changed := replace(old, items=tuple(items)))
    has_cells = any(isinstance(item, Cell) for item in (*old.items, *items))
    replace_last(t, path, Replacement(None if has_cells else changed, ()))


def _append(t: Tracer, items: list[Value], item: Value, /) -> Value:
    items.append(item)
    return NONE


def _extend(t: Tracer, items: list[Value], iterable: Value, /) -> Value:
    items += fixed_items(t, iterable)
    return NONE


def _insert(t: Tracer, items: list[Value], index: Value, item: Value, /) -> Value:
    at = known(t, python_int(t, index, "a list's index"), "the place of a new item")
    items[at:at] = [item]
    return NONE


def _pop(t: Tracer, items: list[Value], index: Value = _LAST, /) -> Value:
    at = known(t, python_int(t, index, "a list's index"), "the index of `pop`")
    if not -len(items) <= at < len(items):
        t.throw(IndexError, "pop index out of range" if items else "pop from empty list")
    return items.pop(at)


def _clear(t: Tracer, items: list[Value], /) -> Value:
    items.clear()
    return NONE


def _reverse(t: Tracer, items: list[Value], /) -> Value:
    items.reverse()
    return NONE


def _sort(t: Tracer, items: list[Value], /, *, key: Value = NONE, reverse: Value = FALSE) -> Value:
    options = {"key": key, "reverse": reverse}
    items[:] = fixed_items(t, call(t, Constant(sorted), [Tuple(tuple(items))], options))
    return NONE


CHANGING_METHODS: dict[str, Callable[..., Value]] = {
    handler.__name__[1:]: handler
    for handler in (_append, _extend, _insert, _pop, _clear, _reverse, _sort)
}


def changing_method(name: str, path: Path) -> Value:
    """Returns one of `CHANGING_METHODS`, bound to the list at the end of `path`."""

    @functools.wraps(CHANGING_METHODS[name])
    def handler(t: Tracer, old: List, /, *arguments: Value, **keywords: Value) -> Value:
        items = list(old.items)
        result = CHANGING_METHODS[name](t, items, *arguments, **keywords)
        change_list(t, path, items)
        return result

    return Partial((Intrinsic(name, handler), path.values[-1]))
