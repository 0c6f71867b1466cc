"""Seals closures with the variables that they read. See `Closure`."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from .definitions import Definition
from .syntax_tree import defaults_of
from .tracer import Tracer
from .values import Closure, Group, Unusable, Value


def unassigned(name: str) -> Unusable:
    return Unusable(
        "E0202",
        f"`{name}` may be unassigned",
        "it is a local variable, so give it a value before this use, and before any loop around it",
    )


def default_count(closure: Closure) -> int:
    return len(defaults_of(closure.definition.node))


def _open_closures(value: Value) -> Iterator[Closure]:
    if isinstance(value, Closure) and value.names is not None:
        return
    if isinstance(value, Closure):
        yield value
    if isinstance(value, Group):
        for item in value.items:
            yield from _open_closures(item)


def sealed_closures(value: Value) -> Iterator[Closure]:
    if isinstance(value, Closure) and value.names is not None:
        yield value
    if isinstance(value, Group):
        for item in value.items:
            yield from sealed_closures(item)


def _seal(value: Value, lookup: Callable[[str], Value | None], home: Definition | None) -> Value:
    if not isinstance(value, Group) or next(_open_closures(value), None) is None:
        return value
    value = value.map(lambda item: _seal(item, lookup, home))
    if not isinstance(value, Closure):
        return value
    # Sibling functions stay open inside the seal, which holds their variables too. That is how
    # nested functions can be recursive.
    captured: dict[str, Value] = {}
    names = list(value.definition.free)
    for name in names:
        if name not in captured and (found := lookup(name)) is not None:
            captured[name] = found
            names += [n for inner in _open_closures(found) for n in inner.definition.free]
    names = sorted(captured)
    items = (*value.items, *(captured[name] for name in names))
    return replace(value, items=items, names=tuple(names), home=home)


def seal(t: Tracer, value: Value, *, final: bool = False) -> Value:
    """Gives the closures that `t` made its current variables. If `final`, those never change."""

    def lookup(name: str) -> Value | None:
        if binding := t.variables.get(name):
            return binding.value
        return unassigned(name) if name in t.definition.locals else t.outer.get(name)

    home = None if final else t.definition

    def refresh(value: Value) -> Value:
        if not isinstance(value, Group) or next(sealed_closures(value), None) is None:
            return value
        ours = isinstance(value, Closure) and value.home is t.definition
        if ours and isinstance(value, Closure) and value.definition not in t.inherited:
            defaults = tuple(map(refresh, value.items[: default_count(value)]))
            return _seal(replace(value, items=defaults, names=None), lookup, home)
        return value.map(refresh)

    return _seal(refresh(value), lookup, home)


def captured_variables(closure: Closure) -> dict[str, Value]:
    """What the body of a sealed closure sees of the function that made it."""
    held = dict(zip(closure.names or (), closure.items[default_count(closure) :], strict=True))
    return {
        name: _seal(held[name], held.get, closure.home)
        for name in closure.definition.free
        if name in held
    }
