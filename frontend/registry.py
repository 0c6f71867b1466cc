"""The tables that give syntax, builtins and attributes their meaning."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from .values import Intrinsic, Value

if TYPE_CHECKING:
    from .tracer import Tracer

_F = TypeVar("_F", bound=Callable[..., Any])

EXPRESSIONS: dict[type[ast.expr], Callable[[Tracer, Any], Value]] = {}
STATEMENTS: dict[type[ast.stmt], Callable[[Tracer, Any], None]] = {}
BUILTINS: dict[int, Intrinsic] = {}
"""By the `id` of the Python object that kernels call."""
ATTRIBUTES: dict[tuple[str, str], Callable[[Tracer, Any], Value]] = {}
"""By `"number"` or `"array"`, and the attribute's name."""

_registered: list[object] = []  # keeps each id in BUILTINS from being reused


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
            BUILTINS[id(target)] = Intrinsic(target.__name__, handler, takes_generators)
        return handler

    return register
