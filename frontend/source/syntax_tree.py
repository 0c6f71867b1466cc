"""Helpers that query Python's syntax trees."""

import ast
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from .lookup import FunctionNode

Comprehension: TypeAlias = ast.GeneratorExp | ast.ListComp


def body_of(node: FunctionNode) -> list[ast.stmt]:
    if isinstance(node, ast.Lambda):
        return [ast.copy_location(ast.Return(node.body), node.body)]
    return node.body


def parameters_of(node: FunctionNode) -> list[ast.arg]:
    """Returns all the parameters, in the order of `inspect.signature`."""
    a = node.args
    return [p for p in (*a.posonlyargs, *a.args, a.vararg, *a.kwonlyargs, a.kwarg) if p]


def defaults_of(node: FunctionNode) -> dict[str, ast.expr]:
    """Returns the default expression of each parameter that has one, by name."""
    a = node.args
    positional = [*a.posonlyargs, *a.args]
    pairs = [
        *zip(positional[len(positional) - len(a.defaults) :], a.defaults, strict=True),
        *zip(a.kwonlyargs, a.kw_defaults, strict=True),
    ]
    return {parameter.arg: default for parameter, default in pairs if default}


def walk_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Like `ast.walk`, but stays out of the bodies of nested functions and classes."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, FunctionNode):
            pending += defaults_of(node).values()
            pending += getattr(node, "decorator_list", ())
        elif not isinstance(node, ast.ClassDef):
            pending += ast.iter_child_nodes(node)


def assigned_names(nodes: Iterable[ast.AST]) -> set[str]:
    """Returns the variables of the enclosing function that `nodes` bind or delete."""
    names: set[str] = set()
    private: set[ast.AST] = set()
    for node in walk_scope(nodes):
        if isinstance(node, ast.comprehension):
            private.update(ast.walk(node.target))
        elif isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load) and node not in private:
                names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        elif isinstance(name := getattr(node, "name", None), str):
            names.add(name)  # `def`, `class`, `except ... as` and patterns
    return names


def read_names(nodes: Iterable[ast.AST]) -> set[str]:
    """Returns the variables that `nodes` may read."""
    names: set[str] = set()
    for node in walk_scope(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            names.add(node.target.id)
    return names


def bound_names(target: ast.expr) -> set[str]:
    """Returns the variables that an assignment to `target` always binds."""
    if isinstance(target, ast.Tuple | ast.List):
        return {name for part in target.elts for name in bound_names(part)}
    if isinstance(target, ast.Starred):
        return bound_names(target.value)
    return {target.id} if isinstance(target, ast.Name) else set()


def targets_of(node: Comprehension) -> set[str]:
    """Returns the variables that a comprehension's `for` clauses bind."""
    return {name for clause in node.generators for name in bound_names(clause.target)}


def stored_names(nodes: Iterable[ast.AST]) -> set[str]:
    """Returns the variables at the start of the targets in `nodes`, as `m` is in `m[i][j] = 0`."""
    names: set[str] = set()
    for node in walk_scope(nodes):
        if isinstance(target := node, ast.Subscript) and isinstance(target.ctx, ast.Store):
            while isinstance(target, ast.Subscript):
                target = target.value
            names |= {target.id} if isinstance(target, ast.Name) else set[str]()
    return names
