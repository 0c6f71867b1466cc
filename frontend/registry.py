"""The dispatch tables that give syntax, builtins and attributes their meaning.

A handler registers itself with one of the decorators here when its file is imported. The tracer and
the call machinery find it through the tables, so they need not import it.

- `@statement(ast.If)` and `@expression(ast.Call)` handle a kind of syntax node; see `syntax/`.
- `@builtin(math.sqrt)` handles calls of a Python object. `builtins/__init__.py` has an example and
  the steps for adding one.
- `@attribute("array", "shape")` handles an attribute of every array or of every number.

Each handler takes the current `Tracer` as its first argument.
"""

import ast
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from .values import Intrinsic, Value

_F = TypeVar("_F", bound=Callable[..., Any])

EXPRESSIONS: dict[type[ast.expr], Callable[..., Value]] = {}
STATEMENTS: dict[type[ast.stmt], Callable[..., None]] = {}
ATTRIBUTES: dict[tuple[str, str], Callable[..., Value]] = {}
"""The handlers of attributes, keyed by `"number"` or `"array"` and the attribute's name."""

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

    `kind` is `"number"` or `"array"`. For a method, return a `Partial` of an `Intrinsic` and the
    value.
    """
    return _adding_to(ATTRIBUTES, ((kind, name),))


def builtin(*targets: Any, takes_generators: bool = False) -> Callable[[_F], _F]:
    """Registers `handler(tracer, *arguments)` for calls of the Python objects `targets`.

    A call must match the handler's own signature, so its parameters need the names that users
    write, and their defaults must be `Value`s or None. The handler returns a `Value`, which is
    `NONE` if there is no result. With `takes_generators`, a generator expression in the first
    position arrives unevaluated, for the functions of `syntax/comprehensions.py` to consume.
    """

    def register(handler: _F) -> _F:
        for target in targets:
            _registered.append(target)
            _builtins[id(target)] = Intrinsic(target.__name__, handler, takes_generators)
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
