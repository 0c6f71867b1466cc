"""Renames a comprehension's variable if a nested function reads another variable of that name.

The front end keeps a function's variables in one table, in which a comprehension's variable hides
any that it shadows. A closure looks in that table when it is called, so it would find the wrong
one.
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


class _NameUse(NamedTuple):
    """One occurrence of a name, and the scope that it resolves to."""

    name: ast.Name
    binder: FunctionNode | Comprehension
    """The scope that binds the name. For a global, it is the outermost function."""
    is_captured: bool
    """Whether the occurrence is in a function or a generator that is nested in that scope."""


def unshadowed(function: FunctionNode) -> FunctionNode:
    """Returns `function`, or a copy in which each clashing variable is renamed, as `i` to `i.1`.

    The IR still shows such a variable as `i`.
    """
    uses = list(_name_uses(function))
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


def _name_uses(function: FunctionNode) -> Iterator[_NameUse]:
    pending: list[tuple[ast.AST, tuple[_Scope, ...]]] = [
        (statement, (_Scope(function, frozenset()),)) for statement in body_of(function)
    ]
    while pending:
        node, scopes = pending.pop()
        if isinstance(node, ast.Name):
            at = max((i for i, scope in enumerate(scopes) if node.id in scope.names), default=0)
            # A generator may become a closure too.
            is_captured = any(not isinstance(s.node, ast.ListComp) for s in scopes[at + 1 :])
            yield _NameUse(node, scopes[at].node, is_captured)
        elif isinstance(node, FunctionNode | Comprehension):
            names, outside, inside = _split_scope(node)
            pending += [(part, scopes) for part in outside]
            pending += [(part, (*scopes, _Scope(node, names))) for part in inside]
        else:
            pending += [(part, scopes) for part in ast.iter_child_nodes(node)]


def _split_scope(
    node: FunctionNode | Comprehension,
) -> tuple[set[str], list[ast.AST], list[ast.AST]]:
    """Returns a scope's own names, its nodes that run in the enclosing scope, and the rest."""
    if isinstance(node, Comprehension):
        first, *others = node.generators
        return targets_of(node), [first.iter], [first.target, *first.ifs, *others, node.elt]
    body = body_of(node)
    names = {parameter.arg for parameter in parameters_of(node)} | assigned_names(body)
    return names, [*defaults_of(node).values(), *getattr(node, "decorator_list", ())], [*body]
