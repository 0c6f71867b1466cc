"""Renames a comprehension's variable if a nested function reads another variable of that name.

A function's variables are one table, in which a comprehension hides those that it shadows. A
closure looks in that table when it is called, and so would find the comprehension's.
"""

import ast
import copy
from collections.abc import Iterator, Set
from typing import Any, NamedTuple

from .lookup import FunctionNode
from .syntax_tree import (
    Comprehension,
    assigned_names,
    body_of,
    defaults_of,
    parameters_of,
    targets_of,
)


class _Scope(NamedTuple):
    node: FunctionNode | Comprehension
    names: Set[str]


class _Use(NamedTuple):
    name: ast.Name
    binder: FunctionNode | Comprehension
    """The scope whose variable it is. A global counts as the outermost function's."""
    is_captured: bool


def unshadowed(function: FunctionNode) -> FunctionNode:
    """`function`, or a copy in which such an `i` is `i.1`. The IR still calls that `i`."""
    uses = list(_uses(function))
    binders: dict[str, set[ast.AST]] = {}
    for use in uses:
        if use.is_captured:
            binders.setdefault(use.name.id, set()).add(use.binder)
    clashing = [
        use
        for use in uses
        if isinstance(use.binder, Comprehension) and binders.get(use.name.id, set()) - {use.binder}
    ]
    if not clashing:
        return function
    copies: dict[int, Any] = {}
    renamed = copy.deepcopy(function, copies)  # the tree is shared with other captures
    numbers: dict[ast.AST, int] = {}
    for use in clashing:
        copies[id(use.name)].id += f".{numbers.setdefault(use.binder, len(numbers) + 1)}"
    return renamed


def _uses(function: FunctionNode) -> Iterator[_Use]:
    pending: list[tuple[ast.AST, tuple[_Scope, ...]]] = [
        (statement, (_Scope(function, frozenset()),)) for statement in body_of(function)
    ]
    while pending:
        node, scopes = pending.pop()
        if isinstance(node, ast.Name):
            at = max((i for i, scope in enumerate(scopes) if node.id in scope.names), default=0)
            # A generator may become a closure too.
            is_captured = any(not isinstance(s.node, ast.ListComp) for s in scopes[at + 1 :])
            yield _Use(node, scopes[at].node, is_captured)
        elif isinstance(node, FunctionNode | Comprehension):
            names, outside, inside = _parts(node)
            pending += [(part, scopes) for part in outside]
            pending += [(part, (*scopes, _Scope(node, names))) for part in inside]
        else:
            pending += [(part, scopes) for part in ast.iter_child_nodes(node)]


def _parts(node: FunctionNode | Comprehension) -> tuple[set[str], list[ast.AST], list[ast.AST]]:
    """A scope's own names, what is evaluated around it, and what is evaluated in it."""
    if isinstance(node, Comprehension):
        first, *others = node.generators
        return targets_of(node), [first.iter], [first.target, *first.ifs, *others, node.elt]
    body = body_of(node)
    names = {parameter.arg for parameter in parameters_of(node)} | assigned_names(body)
    return names, [*defaults_of(node).values(), *getattr(node, "decorator_list", ())], [*body]
