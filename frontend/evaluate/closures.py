"""Closure conversion: seals a nested function with the variables that it captures.

`Closure` in `values/groups.py` explains open and sealed closures.
"""

from collections.abc import Callable, Iterator, Set
from dataclasses import replace

from ..source.definitions import Definition
from ..source.syntax_tree import defaults_of
from ..tracer import Tracer
from ..values import Closure, Group, Unusable, Value


def unassigned(name: str) -> Unusable:
    """Returns the value of a local variable that has not been assigned."""
    return Unusable(
        "E0202",
        f"`{name}` may be unassigned",
        "it is a local variable, so give it a value before this use, and before any loop around it",
        variable=name,
    )


def default_count(closure: Closure) -> int:
    return len(defaults_of(closure.definition.node))


def _open_closures(value: Value) -> Iterator[Closure]:
    """Yields the open closures in `value`, except those that a sealed closure holds."""
    if isinstance(value, Closure) and value.names is not None:
        return
    if isinstance(value, Closure):
        yield value
    if isinstance(value, Group):
        for item in value.items:
            yield from _open_closures(item)


def sealed_closures(value: Value) -> Iterator[Closure]:
    """Yields the sealed closures in `value`, at any depth."""
    if isinstance(value, Closure) and value.names is not None:
        yield value
    if isinstance(value, Group):
        for item in value.items:
            yield from sealed_closures(item)


def _seal(
    value: Value, lookup: Callable[[str], Value | None], home: Definition | None, ended: Set[str]
) -> Value:
    """Seals each open closure in `value` with the variables that `lookup` finds."""
    if not isinstance(value, Group) or next(_open_closures(value), None) is None:
        return value
    value = value.map(lambda item: _seal(item, lookup, home, ended))
    if not isinstance(value, Closure):
        return value
    # A captured sibling function stays open, and this closure stores the sibling's variables too.
    # That keeps the value finite when nested functions are recursive.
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
    """Returns `value` with the current variables of `t` stored in each closure that `t` defined.

    A closure that `t` sealed earlier is sealed again, since the variables may have changed. With
    `final`, as when the function returns, that never happens afterwards. The variables in `ended`
    have gone out of scope, and keep the values that they have here.
    """
    current: dict[str, Value] = {}

    def lookup(name: str) -> Value | None:
        if binding := t.variables.get(name):
            if name not in current:
                current[name] = binding.value  # for a closure in it that captures `name`
                current[name] = refresh(binding.value)
            return current[name]
        return unassigned(name) if name in t.definition.locals else t.outer.get(name)

    home = None if final else t.definition

    def refresh(value: Value) -> Value:
        """Seals again the closures in `value` that this activation sealed before."""
        if not isinstance(value, Group) or next(sealed_closures(value), None) is None:
            return value
        ours = isinstance(value, Closure) and value.home is t.definition
        if ours and isinstance(value, Closure) and value.definition not in t.inherited:
            defaults = tuple(map(refresh, value.items[: default_count(value)]))
            stored, finished = _stored_variables(value), value.ended
            return _seal(
                replace(value, items=defaults, names=None),
                lambda name: stored[name] if name in finished else lookup(name),
                home,
                finished | ended,
            )
        return value.map(refresh)

    return _seal(refresh(value), lookup, home, ended)


def seal_comprehension_variables(t: Tracer, value: Value, names: Set[str]) -> Value:
    """Seals the closures in `value` with the last values of a comprehension's variables, `names`.

    The other variables that those closures capture may still change.
    """
    sealed = seal(t, value, ended=names)
    # In recursion, `seal` cannot tell these closures from the caller's, so seal them as final.
    if any(c.home is t.definition and c.definition in t.inherited for c in sealed_closures(sealed)):
        return seal(t, value, final=True)
    return sealed


def _stored_variables(closure: Closure) -> dict[str, Value]:
    return dict(zip(closure.names or (), closure.items[default_count(closure) :], strict=True))


def captured_variables(closure: Closure) -> dict[str, Value]:
    """Returns the enclosing functions' variables, as the body of a sealed closure sees them."""
    stored = _stored_variables(closure)
    return {
        name: _seal(stored[name], stored.get, closure.home, closure.ended)
        for name in closure.definition.free
        if name in stored
    }
