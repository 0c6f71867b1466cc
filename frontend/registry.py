"""The dispatch tables that give syntax, builtins and attributes their meaning.

A handler registers itself with one of the decorators here when its file is imported. The tracer and
the call machinery find it through the tables, so they need not import it.

- `@statement(ast.If)` and `@expression(ast.Call)` handle a kind of syntax node; see `syntax/`.
- `@builtin(math.sqrt)` handles calls of a Python object. `builtins/__init__.py` has an example and
  the steps for adding one.
- `@attribute("array", "shape")` handles an attribute of every array, number, list or dict.
- `@special("getitem", Dict)` handles an operator for one class of value, as a special method does
  in Python. `SPECIALS` lists the operators.

Each handler takes the current `Tracer` as its first argument.
"""

import ast
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from .values import Intrinsic, Partial, Value

_F = TypeVar("_F", bound=Callable[..., Any])

EXPRESSIONS: dict[type[ast.expr], Callable[..., Value]] = {}
STATEMENTS: dict[type[ast.stmt], Callable[..., None]] = {}
ATTRIBUTES: dict[tuple[str, str], Callable[..., Value]] = {}
"""The handlers of attributes, keyed by the kind of value and the attribute's name."""
LAZY_METHODS: set[tuple[str, str]] = set()
"""The methods that can be called on an array expression that is not yet computed."""
WITH_RULES: dict[Any, Callable[..., Value]] = {}
"""For each function of the library that has a derivative of its own, the handler of its calls."""
SPECIALS: dict[str, dict[type[Value], Callable[..., Any]]] = {
    "settle": {},  # (value): the value that `Tracer.settle` returns
    "truth": {},  # (value): `bool(value)`
    "unary": {},  # (operator, value)
    "binary": {},  # (operator, left, right), also for comparisons; None if it does not apply
    "elementwise": {},  # (intrinsic, arguments, keywords): a function of numbers, on arrays
    "function": {},  # (intrinsic, arguments, keywords): any other builtin, or None to go on
    "items": {},  # (value): its `IndexedItems`
    "all_items": {},  # (value): the list of its items, if it can give them only all at once
    "getitem": {},  # (value, index, the source text of the value)
    "store": {},  # (value, accessor, new part): a `Replacement`, or None if memory was written
    "getattr": {},  # (value, name), or None if it has no such attribute
    "broadcast": {},  # (array, shape): a `SmallArray` of that shape with its present elements
    "moved": {},  # (value, place): the value with the parts that have to be in memory put there
    "format": {},  # (value, conversion): its text
}
"""For each operator, its handlers by the class of value. A comment gives a handler's arguments."""

_builtins: dict[int, Intrinsic] = {}  # by the `id` of the Python object that kernels call
_registered: list[object] = []  # keeps those objects alive, so that their ids are not reused
_deferred: dict[str, Callable[[], None]] = {}


def _adding_to(table: dict[Any, Any], keys: tuple[Any, ...]) -> Callable[[_F], _F]:
    """Returns a decorator that stores its function in `table` under each of `keys`."""

    def register(handler: _F) -> _F:
        table.update(dict.fromkeys(keys, handler))
        return handler

    return register


def expression(*kinds: type[ast.expr]) -> Callable[[_F], _F]:
    """Registers `handler(tracer, node)`, which returns the node's value."""
    return _adding_to(EXPRESSIONS, kinds)


def statement(*kinds: type[ast.stmt]) -> Callable[[_F], _F]:
    """Registers `handler(tracer, node)`, which evaluates the statement."""
    return _adding_to(STATEMENTS, kinds)


def attribute(kind: str, name: str) -> Callable[[_F], _F]:
    """Registers `handler(tracer, value)`, which returns `value.name`.

    `kind` is `"number"`, `"array"`, `"tile"`, `"list"` or `"dict"`. See also `method_of`.
    """
    return _adding_to(ATTRIBUTES, ((kind, name),))


def method_of(kind: str, name: str, **flags: bool) -> Callable[[_F], _F]:
    """Registers `handler(tracer, value, *arguments)` as a method. `flags` are `Intrinsic`'s."""

    def register(handler: _F) -> _F:
        intrinsic = Intrinsic(name, handler, **flags)
        LAZY_METHODS.update([(kind, name)] * intrinsic.takes_lazy_arrays)
        ATTRIBUTES[kind, name] = lambda _, value: Partial((intrinsic, value))  # pyright: ignore
        return handler

    return register


def special(operator: str, *classes: type[Value]) -> Callable[[_F], _F]:
    """Registers the handler of an operator for these classes of value and their subclasses."""
    return _adding_to(SPECIALS[operator], classes)


def special_for(operator: str, *values: Value) -> Callable[..., Any] | None:
    """Returns the handler of an operator for the first of `values` that has one, or None."""
    table = SPECIALS[operator]
    return next((table[c] for value in values for c in type(value).__mro__ if c in table), None)


def builtin(*targets: Any, **flags: bool) -> Callable[[_F], _F]:
    """Registers `handler(tracer, *arguments)` for calls of the Python objects `targets`.

    A call must match the handler's own signature, so its parameters need the names that users
    write, and their defaults must be `Value`s or None. The handler returns a `Value`, which is
    `NONE` if there is no result. With `takes_generators`, a generator expression in the first
    position arrives unevaluated, for the functions of `syntax/comprehensions.py` to consume.
    `Intrinsic` has the other `flags`.
    """

    def register(handler: _F) -> _F:
        for target in targets:
            _registered.append(target)
            _builtins[id(target)] = Intrinsic(target.__name__, handler, **flags)
        return handler

    return register


def once_imported(module: str) -> Callable[[_F], _F]:
    """Defers a function that registers builtins until something else has imported `module`.

    No kernel can refer to the module's objects before then, so the compiler need not import it.
    """
    return _adding_to(_deferred, (module,))


def builtin_for(found: object) -> Intrinsic | None:
    """Returns the compiler's implementation of a Python object, or None if it is not a builtin."""
    for module in [name for name in _deferred if name in sys.modules]:
        _deferred[module]()
        del _deferred[module]
    return _builtins.get(id(found))
