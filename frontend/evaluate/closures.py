"""Seals closures with the variables that they read. See `Closure`."""

from collections.abc import Callable, Iterator, Set
from dataclasses import replace

from ..source.definitions import Definition
from ..source.syntax_tree import defaults_of
from ..tracer import Tracer
from ..values import Closure, Group, Unusable, Value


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


def _seal(
    value: Value, lookup: Callable[[str], Value | None], home: Definition | None, ended: Set[str]
) -> Value:
    if not isinstance(value, Group) or next(_open_closures(value), None) is None:
        return value
    value = value.map(lambda item: _seal(item, lookup, home, ended))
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
    kept = frozenset(name for name in names if home and name in ended)
    return replace(value, items=items, names=tuple(names), home=home, ended=kept)


def seal(t: Tracer, value: Value, *, final: bool = False, ended: Set[str] = frozenset()) -> Value:
    """Gives the closures that `t` made its current variables. If `final`, those never change."""
    current: dict[str, Value] = {}

    def lookup(name: str) -> Value | None:
        if binding := t.variables.get(name):
            if name not in current:
                current[name] = binding.value  # what a closure in it finds if it reads `name`
                current[name] = refresh(binding.value)
            return current[name]
        return unassigned(name) if name in t.definition.locals else t.outer.get(name)

    home = None if final else t.definition

    def refresh(value: Value) -> Value:
        if not isinstance(value, Group) or next(sealed_closures(value), None) is None:
            return value
        ours = isinstance(value, Closure) and value.home is t.definition
        if ours and isinstance(value, Closure) and value.definition not in t.inherited:
            defaults = tuple(map(refresh, value.items[: default_count(value)]))
            held, over = _held(value), value.ended
            return _seal(
                replace(value, items=defaults, names=None),
                lambda name: held[name] if name in over else lookup(name),
                home,
                over | ended,
            )
        return value.map(refresh)

    return _seal(refresh(value), lookup, home, ended)


def end_variables(t: Tracer, value: Value, names: Set[str]) -> Value:
    """Gives closures the last values of a comprehension's variables. Others may still change."""
    sealed = seal(t, value, ended=names)
    # In recursion, `seal` could not tell these from those of the calling activation.
    if any(c.home is t.definition and c.definition in t.inherited for c in sealed_closures(sealed)):
        return seal(t, value, final=True)
    return sealed


def _held(closure: Closure) -> dict[str, Value]:
    return dict(zip(closure.names or (), closure.items[default_count(closure) :], strict=True))


def captured_variables(closure: Closure) -> dict[str, Value]:
    """What the body of a sealed closure sees of the function that made it."""
    held = _held(closure)
    return {
        name: _seal(held[name], held.get, closure.home, closure.ended)
        for name in closure.definition.free
        if name in held
    }
