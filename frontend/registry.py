"""The tables that give syntax, builtins and attributes their meaning."""

import ast
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from .values import Intrinsic, Value

_F = TypeVar("_F", bound=Callable[..., Any])

EXPRESSIONS: dict[type[ast.expr], Callable[..., Value]] = {}
STATEMENTS: dict[type[ast.stmt], Callable[..., None]] = {}
ATTRIBUTES: dict[tuple[str, str], Callable[..., Value]] = {}
"""By `"number"` or `"array"`, and the attribute's name."""

_builtins: dict[int, Intrinsic] = {}  # by the `id` of the Python object that kernels call
_registered: list[object] = []  # keeps those ids from being reused
_deferred: dict[str, Callable[[], None]] = {}


def _entering(table: dict[Any, Any], keys: tuple[Any, ...]) -> Callable[[_F], _F]:
    def register(handler: _F) -> _F:
        table.update(dict.fromkeys(keys, handler))
        return handler

    return register


def expression(*kinds: type[ast.expr]) -> Callable[[_F], _F]:
    """Registers `handler(tracer, node)`, which returns the node's value."""
    return _entering(EXPRESSIONS, kinds)


def statement(*kinds: type[ast.stmt]) -> Callable[[_F], _F]:
    """Registers `handler(tracer, node)`, which runs the node."""
    return _entering(STATEMENTS, kinds)


def attribute(kind: str, name: str) -> Callable[[_F], _F]:
    """Registers `handler(tracer, value)`, which returns the attribute."""
    return _entering(ATTRIBUTES, ((kind, name),))


def builtin(*targets: Any, takes_generators: bool = False) -> Callable[[_F], _F]:
    """Registers `handler(tracer, *arguments)` for calls of `targets`.

    The handler's own signature is the one that calls must match. With `takes_generators`, a
    generator expression arrives unevaluated.
    """

    def register(handler: _F) -> _F:
        for target in targets:
            _registered.append(target)
            _builtins[id(target)] = Intrinsic(target.__name__, handler, takes_generators)
        return handler

    return register


def once_imported(module: str) -> Callable[[_F], _F]:
    """Puts off a function that registers `module`'s builtins until a kernel could meet one."""
    return _entering(_deferred, (module,))


def builtin_for(found: object) -> Intrinsic | None:
    """What a kernel's call of this Python object does, if the compiler implements it."""
    for module in [name for name in _deferred if name in sys.modules]:
        _deferred[module]()
        del _deferred[module]
    return _builtins.get(id(found))
