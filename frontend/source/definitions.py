"""The facts that the front end computes once for each `def` or `lambda`: its names and scopes."""

from __future__ import annotations

import ast
import linecache
import re
from functools import cached_property
from typing import Any

from ...core.messages.diagnostics import Span
from ...core.python_syntax import parse_python
from .liveness import Liveness
from .lookup import FunctionNode
from .syntax_tree import assigned_names, body_of, parameters_of, read_names, walk_scope

INITIALISERS = ("__init__", "__post_init__")
_CONST = re.compile(r"'?(\w+\.)?Const\b")


class Definition:
    """The syntax tree of one function, and the analyses of it.

    An `internal` function is fencepost's own, and its source is never shown to users.
    """

    def __init__(
        self, node: FunctionNode, file: str, *, internal: bool = False, owner: str = ""
    ) -> None:
        self.node = node
        self.file = file
        self.internal = internal
        self.in_bounds = False
        """Whether it is one of fencepost's own functions that needs no bounds checks."""
        self.has_moved = False
        """Whether it is at other lines of its file than its code and its fingerprint say."""
        self.owner = owner
        """The name of the class that the function is defined in, or the empty string."""
        self.name = "<lambda>" if isinstance(node, ast.Lambda) else node.name
        self.body = body_of(node)
        self._nested: dict[FunctionNode, Definition] = {}
        self._generators: dict[ast.GeneratorExp, Definition] = {}

    def nested(self, node: FunctionNode) -> Definition:
        """Returns the definition of a function that is nested in this one."""
        if node not in self._nested:
            self._nested[node] = Definition(
                node, self.file, internal=self.internal, owner=self.owner
            )
        return self._nested[node]

    def item_function(self, node: ast.GeneratorExp) -> Definition:
        """Returns a function from an item to the element, for a generator with one plain `for`."""
        if node not in self._generators:
            function: Any = parse_python("def f(_item_): _ = _item_; return _").body[0]
            for part in ast.walk(function):
                ast.copy_location(part, node)
            function.name = "<genexpr>"
            function.body[0].targets = [node.generators[0].target]
            function.body[1].value = node.elt
            self._generators[node] = self.nested(function)
        return self._generators[node]

    @cached_property
    def _nodes(self) -> list[ast.AST]:
        return list(walk_scope(self.body))

    @cached_property
    def locals(self) -> frozenset[str]:
        """The parameters, and the names that the function binds in its own scope."""
        parameters = {parameter.arg for parameter in parameters_of(self.node)}
        return frozenset((parameters | assigned_names(self.body)) - self.shared_names)

    @cached_property
    def shared_names(self) -> frozenset[str]:
        """The names that a `global` or a `nonlocal` statement declares."""
        nodes = (n for n in self._nodes if isinstance(n, ast.Global | ast.Nonlocal))
        return frozenset(name for node in nodes for name in node.names)

    @cached_property
    def globals(self) -> frozenset[str]:
        """The names that a `global` statement declares."""
        nodes = self._nodes
        return frozenset(name for n in nodes if isinstance(n, ast.Global) for name in n.names)

    @cached_property
    def free(self) -> tuple[str, ...]:
        """The names that the function takes from enclosing functions, or else from its module."""
        used = {node.id for node in self._nodes if isinstance(node, ast.Name)}
        return tuple(sorted((used | self.captured) - self.locals - self.globals))

    @cached_property
    def captured(self) -> frozenset[str]:
        """The names that nested functions and lazily run generators read."""
        loops = (node.iter for node in self._nodes if isinstance(node, ast.For))
        # A generator that a `for` statement iterates over runs between the loop's iterations.
        lazy = read_names(node for node in walk_scope(loops) if isinstance(node, ast.GeneratorExp))
        inner = (self.nested(node) for node in self._nodes if isinstance(node, FunctionNode))
        return frozenset(lazy.union(*(each.free for each in inner)))

    @cached_property
    def liveness(self) -> Liveness:
        always = self.captured | {
            p.arg for p in parameters_of(self.node)[:1] if "super" in self.free
        }
        return Liveness(self.body, always | {self.instance} - {""})

    @cached_property
    def rebound_inside(self) -> frozenset[str]:
        """The function's own variables that a nested function declares `nonlocal`."""
        nested = (
            x for node in self._nodes if isinstance(node, FunctionNode) for x in ast.walk(node)
        )
        names = {name for node in nested if isinstance(node, ast.Nonlocal) for name in node.names}
        return frozenset(names & self.locals & self.captured)

    @cached_property
    def instance(self) -> str:
        """For an `__init__` or a `__post_init__` that may assign fields, its first parameter."""
        attributes = [node for node in self._nodes if isinstance(node, ast.Attribute)]
        assigns = any(isinstance(x.ctx, ast.Store) or x.attr in INITIALISERS for x in attributes)
        is_initialiser = self.name == "__init__" or (self.name in INITIALISERS and assigns)
        return next((p.arg for p in parameters_of(self.node) if is_initialiser), "")

    @cached_property
    def stores(self) -> frozenset[tuple[str, str]]:
        """For each statement like `cells[i] = c`, its target dumped as a read, and the name."""
        return frozenset(
            (ast.dump(ast.Subscript(target.value, target.slice, ast.Load())), node.value.id)
            for node in self._nodes
            if isinstance(node, ast.Assign) and isinstance(node.value, ast.Name)
            for target in node.targets
            if isinstance(target, ast.Subscript)
        )

    @cached_property
    def compile_time_parameters(self) -> frozenset[str]:
        """The names of the parameters that are annotated `fp.Const`."""
        return frozenset(
            parameter.arg
            for parameter in parameters_of(self.node)
            if parameter.annotation and _CONST.match(ast.unparse(parameter.annotation))
        )

    @cached_property
    def is_generator(self) -> bool:
        return any(isinstance(n, ast.Yield | ast.YieldFrom) for n in self._nodes)

    def mangled(self, name: str) -> str:
        """Returns `name` after Python's mangling of private names, such as `__x`, in a class."""
        if self.owner.strip("_") and name.startswith("__") and not name.endswith("__"):
            return f"_{self.owner.lstrip('_')}{name}"
        return name

    def span(self, node: ast.AST) -> Span:
        """Returns the source span of `node`, or of its first line if it has several."""
        line: int = getattr(node, "lineno", self.node.lineno)
        start: int = getattr(node, "col_offset", 0)
        text = linecache.getline(self.file, line).rstrip()
        data = text.encode()
        on_one_line = getattr(node, "end_lineno", None) == line
        end: int = getattr(node, "end_col_offset", 0) if on_one_line else len(data)
        if len(data) != len(text):  # `ast` gives columns in bytes
            start, end = (len(data[:n].decode(errors="ignore")) for n in (start, end))
        return Span(self.file, line, start + 1, max(start, end) + 1)

    def text(self, node: ast.AST) -> str:
        """Returns the source of `node`, shortened to one line of 60 characters."""
        span = self.span(node)
        text = span.text[span.column - 1 : span.end - 1]
        cut = len(text) > 60 or getattr(node, "end_lineno", span.line) != span.line
        return text[:60] + "..." if cut else text
