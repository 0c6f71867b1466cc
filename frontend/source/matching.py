"""Rewrites each `match` statement as a chain of `if` statements, which the tracer evaluates."""

import ast
import copy
from typing import Any, TypeVar

_N = TypeVar("_N", bound=ast.AST)
_MATCH_THEMSELVES = ("bool", "dict", "float", "int", "list", "str", "tuple")


def without_matches(function: _N) -> _N:
    """Returns `function`, or a copy of it that has no `match` statement."""
    if not any(isinstance(node, ast.Match) for node in ast.walk(function)):
        return function
    return _Rewriter().visit(copy.deepcopy(function))  # the tree is shared with other captures


def _constant(value: Any) -> ast.expr:
    """No `compile` sees this tree, so a constant may be a builtin, which no name can hide."""
    return ast.Constant(value)


def _call(function: Any, *arguments: ast.expr) -> ast.expr:
    return ast.Call(_constant(function), [*arguments], [])


def _item(subject: ast.expr, index: ast.expr) -> ast.expr:
    return ast.Subscript(subject, index, ast.Load())


def _all_of(tests: list[ast.expr]) -> ast.expr:
    return ast.BoolOp(ast.And(), tests) if len(tests) > 1 else (*tests, _constant(True))[0]


def _located(node: _N, place: ast.AST) -> _N:
    for part in ast.walk(node):
        if not hasattr(part, "lineno"):
            ast.copy_location(part, place)
    return node


class _Rewriter(ast.NodeTransformer):
    def visit_Match(self, node: ast.Match) -> Any:
        self.generic_visit(node)
        name = f"match.{node.lineno}"
        first = _located(ast.Assign([ast.Name(name, ast.Store())], node.subject), node.subject)
        rest: list[ast.stmt] = []
        for case in reversed(node.cases):
            tests = _Pattern(case.pattern, ast.Name(name, ast.Load())).conditions()
            test = _located(_all_of([*tests, *filter(None, [case.guard])]), case.pattern)
            rest = [ast.copy_location(ast.If(test, case.body, rest), case.pattern)]
        return [first, *rest]


class _Pattern:
    """The tests that decide whether a pattern matches, and the assignments that then follow."""

    def __init__(self, pattern: ast.pattern, subject: ast.expr) -> None:
        self._tests: list[ast.expr] = []
        self._assignments: list[ast.expr] = []
        self._add(pattern, subject)

    def conditions(self) -> list[ast.expr]:
        return [*self._tests, *self._assignments]

    def _bind(self, name: str | None, value: ast.expr) -> None:
        if name:  # a tuple with an item is true
            walrus = ast.NamedExpr(ast.Name(name, ast.Store()), value)
            self._assignments.append(ast.Tuple([walrus], ast.Load()))

    def _add(self, pattern: ast.pattern, subject: ast.expr) -> None:
        match pattern:
            case ast.MatchValue():
                self._tests.append(ast.Compare(subject, [ast.Eq()], [pattern.value]))
            case ast.MatchSingleton():
                self._tests.append(ast.Compare(subject, [ast.Is()], [_constant(pattern.value)]))
            case ast.MatchAs():
                if pattern.pattern:
                    self._add(pattern.pattern, subject)
                self._bind(pattern.name, subject)
            case ast.MatchOr():
                sides = [_all_of(_Pattern(each, subject).conditions()) for each in pattern.patterns]
                self._tests.append(ast.BoolOp(ast.Or(), sides))
            case ast.MatchSequence():
                self._add_sequence(pattern.patterns, subject)
            case ast.MatchMapping():
                self._add_mapping(pattern, subject)
            case _:
                assert isinstance(pattern, ast.MatchClass)
                self._add_class(pattern, subject)

    def _add_sequence(self, parts: list[ast.pattern], subject: ast.expr) -> None:
        stars = [i for i, part in enumerate(parts) if isinstance(part, ast.MatchStar)]
        count = _constant(len(parts) - len(stars))
        self._tests.append(_call(isinstance, subject, _constant(tuple | list | range)))
        self._tests.append(
            ast.Compare(_call(len, subject), [ast.GtE() if stars else ast.Eq()], [count])
        )
        for i, part in enumerate(parts):
            if isinstance(part, ast.MatchStar):
                middle = ast.Slice(_constant(i), _constant(i + 1 - len(parts) or None))
                self._bind(part.name, _call(list, _item(subject, middle)))
            else:
                at = i - len(parts) if stars and i > stars[0] else i
                self._add(part, _item(subject, _constant(at)))

    def _add_mapping(self, pattern: ast.MatchMapping, subject: ast.expr) -> None:
        self._tests.append(_call(isinstance, subject, _constant(dict)))
        for key, part in zip(pattern.keys, pattern.patterns, strict=True):
            self._tests.append(ast.Compare(key, [ast.In()], [subject]))
            self._add(part, _item(subject, key))
        name = ast.Name("match.key", ast.Load())
        is_other = ast.Compare(name, [ast.NotIn()], [ast.Tuple(pattern.keys, ast.Load())])
        clause = ast.comprehension(ast.Name(name.id, ast.Store()), subject, [is_other], 0)
        pairs = ast.ListComp(ast.Tuple([name, _item(subject, name)], ast.Load()), [clause])
        self._bind(pattern.rest, _call(dict, pairs))

    def _add_class(self, pattern: ast.MatchClass, subject: ast.expr) -> None:
        cls = pattern.cls
        self._tests.append(_call(isinstance, subject, cls))
        if pattern.patterns and isinstance(cls, ast.Name) and cls.id in _MATCH_THEMSELVES:
            self._add(pattern.patterns[0], subject)
            return
        order = ast.Attribute(cls, "__match_args__", ast.Load())
        names = [_item(order, _constant(i)) for i in range(len(pattern.patterns))]
        names += map(_constant, pattern.kwd_attrs)
        for name, part in zip(names, [*pattern.patterns, *pattern.kwd_patterns], strict=True):
            self._tests.append(_call(hasattr, subject, name))
            self._add(part, _call(getattr, subject, name))
