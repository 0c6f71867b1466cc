"""Finds the syntax tree of a function object, and verifies that it matches the function's code.

The file may have been edited since it was imported, so a definition is accepted only if compiling
it gives the function's own bytecode.
"""

import __future__

import ast
import copy
import functools
import inspect
import linecache
import os
import re
import sys
import textwrap
import unicodedata
import warnings
from collections.abc import Generator, Hashable, Iterator
from contextlib import contextmanager, suppress
from types import CodeType, FunctionType
from typing import Any, TypeAlias

from ...core.host import received_sources
from ...core.host.libraries import Origin, origin_of
from ...core.host.reads import value_key
from ...core.python_syntax import parse_python

FunctionNode: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_PATCHED_CLASS = "__autoreload_class__"
_PATCHED_FILE = "<string>"
"""The file name of code from IPython's autoreload, unless one plain function replaced another."""
_BLOCK_FIELDS = ("finalbody", "orelse", "handlers", "cases", "body")
"""The fields of a syntax node that lead to statements, last in the source first."""
_FUTURE_FLAGS = __future__.annotations.compiler_flag
_QUIET_FILE = "<fencepost source>"
_QUIET_FILTER = ("ignore", None, Warning, re.compile(_QUIET_FILE), 0)


class NoSourceError(Exception):
    """Python kept no source for the function."""


class ChangedSourceError(Exception):
    """The source no longer holds the function."""


def find_definition(function: FunctionType) -> tuple[FunctionNode, str]:
    """Returns the `def` or `lambda` node that made `function`, and the name of its file."""
    code = function.__code__
    found_source = False
    for filename, text in _candidate_sources(function):
        found_source = True
        if code.co_name.strip("<>") in unicodedata.normalize("NFKC", text) and (
            parsed := _parse(text, filename)
        ):
            node = parsed.find(code, function.__globals__)
            if not node and _may_be_patched(filename):
                node = parsed.find_patched(code)
            if node:
                return node, filename
    for text in _texts_that_ran(code):
        filename, source = received_sources.named_after_itself(text)
        if (parsed := _parse(source, filename)) and (
            node := parsed.find(code, function.__globals__)
        ):
            received_sources.receive({filename: source})
            return node, filename
    # A name such as `<string>` is shared, so its text may belong to unrelated code.
    is_file = not code.co_filename.startswith("<")
    raise ChangedSourceError if found_source and is_file else NoSourceError


def first_line(node: FunctionNode) -> int:
    """Returns the line of the first decorator, or else of the `def`, as `co_firstlineno` does."""
    decorators: list[ast.expr] = getattr(node, "decorator_list", [])
    return min(part.lineno for part in (node, *decorators))


def _candidate_sources(function: FunctionType) -> Iterator[tuple[str, str]]:
    """Yields each file name and text that the function may have been compiled from.

    These are the texts that came in pickles, the one in `linecache`, and the file on disk.
    """
    filename = function.__code__.co_filename
    yield from received_sources.each_in_turn(filename)
    module_file = function.__globals__.get("__file__")
    if module_file and filename == received_sources.NO_FILE:
        filename = module_file
    elif module_file and filename == _PATCHED_FILE and _may_be_patched(module_file):
        yield from received_sources.each_in_turn(module_file)
        yield from _file_contents(module_file, function)
    yield from _file_contents(filename, function)


def _texts_that_ran(code: CodeType) -> Iterator[str]:
    """Yields the strings that `python -c` or `exec` may have compiled to `code`.

    Python does not keep them, so these are the command line, and the variables and the constants of
    the functions that are running. Only a text that compiles to the same bytecode is used.
    """
    if not code.co_filename.startswith("<"):
        return
    found: dict[str, None] = dict.fromkeys(
        [*sys.orig_argv, *(x[2:] for x in sys.orig_argv if x[:2] == "-c")]
    )
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if origin_of(frame) is not Origin.FENCEPOST:
            values = *frame.f_locals.values(), *frame.f_globals.values(), *frame.f_code.co_consts
            found |= dict.fromkeys(x for x in values if type(x) is str)
    word = "lambda" if code.co_name == "<lambda>" else f"def {code.co_name}"
    for text in found:
        if word in text:
            yield from dict.fromkeys([text, textwrap.dedent(text)])


def _may_be_patched(filename: str) -> bool:
    """Whether IPython's autoreload may have replaced the file's functions, here or in a sender."""
    return "IPython.extensions.autoreload" in sys.modules or bool(
        received_sources.versions(filename)
    )


def _file_contents(filename: str, function: FunctionType) -> Iterator[tuple[str, str]]:
    """Yields the file's text as `linecache` has it, and then as it is on disk."""
    if cached := linecache.getlines(filename, function.__globals__):
        yield filename, "".join(cached)
    if os.path.isfile(filename):
        linecache.cache.pop(filename, None)
        yield filename, "".join(linecache.getlines(filename))
    elif not cached:
        # Newer interactive interpreters keep their input where only `inspect` finds it.
        try:
            yield filename, "".join(inspect.findsource(function)[0])
        except OSError:
            return


@contextmanager
def _without_warnings() -> Generator[None]:
    """Silences warnings about a user's source, which Python already gave when it first compiled it.

    `warnings.catch_warnings` would silence every thread, and undo their changes to the filters.
    """
    filters: Any = warnings.filters
    filters.insert(0, _QUIET_FILTER)
    try:
        yield
    finally:
        with suppress(ValueError):  # another thread has reset the filters
            filters.remove(_QUIET_FILTER)


@functools.lru_cache(maxsize=32)
def _parse(text: str, filename: str) -> "_ParsedFile | None":
    try:
        with _without_warnings():
            return _ParsedFile(text, parse_python(text, _QUIET_FILE), filename)
    except (SyntaxError, ValueError):
        return None


class _ParsedFile:
    """One version of a source file, with its functions indexed by name and first line."""

    def __init__(self, text: str, tree: ast.Module, filename: str) -> None:
        self.text = text
        self.tree = tree
        self.filename = filename
        self.compiled: dict[Hashable, dict[Hashable, list[CodeType]]] = {}
        self.defs = {
            (node.name, first_line(node)): node
            for node in _statements(tree, in_functions=True)
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        }

    @functools.cached_property
    def lambdas(self) -> dict[int, list[FunctionNode]]:
        """The lambdas by line. Finding them visits every expression, so it waits until needed."""
        found: dict[int, list[FunctionNode]] = {}
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Lambda):
                found.setdefault(node.lineno, []).append(node)
        return found

    def find(self, code: CodeType, namespace: dict[str, Any]) -> FunctionNode | None:
        """Returns the node that compiles to `code`, or None. `namespace` is the code's globals."""
        wanted = _fingerprint(code)
        # Python compiles a file whole. Notebooks compile each statement of a cell on its own,
        # which changes how calls through an imported name are encoded.
        for by_statement in (False, True):
            codes = self._compile(code.co_flags & _FUTURE_FLAGS, by_statement, namespace)
            # An edit elsewhere in the file may have moved the function.
            if matches := codes.get(wanted):
                nearest = min(matches, key=lambda c: abs(c.co_firstlineno - code.co_firstlineno))
                same_line = nearest.co_firstlineno == code.co_firstlineno
                exact = same_line and any(match == code for match in matches)
                return self._node_of(code if exact else nearest)
        return None

    def find_patched(self, code: CodeType) -> FunctionNode | None:
        """Like `find`, for code that IPython's autoreload made.

        Autoreload compiles an edited statement alone, from the text that `ast.unparse` gives.
        """
        for statement in _statements(self.tree, in_functions=False):
            functions = _functions_in(statement)
            if all(getattr(node, "name", "<lambda>") != code.co_name for node in functions):
                continue
            text = ast.unparse(statement)
            if code.co_qualname.startswith(_PATCHED_CLASS):
                text = f"class {_PATCHED_CLASS}:\n{textwrap.indent(text, '    ')}"
            if (alone := _parse(text, self.filename)) and (match := alone.find(code, {})):
                return functions[_functions_in(alone.tree).index(match)]
        return None

    def _compile(
        self, flags: int, by_statement: bool, namespace: dict[str, Any]
    ) -> dict[Hashable, list[CodeType]]:
        """Compiles the file, and returns all its code objects, grouped by `_fingerprint`."""
        rewritten = "@pytest_ar" in namespace
        key = (flags, by_statement, rewritten)
        if key not in self.compiled:
            codes: dict[Hashable, list[CodeType]] = {}
            with _without_warnings():
                tree = self._as_pytest_runs_it(namespace) if rewritten else self.tree
                for unit in [ast.Module([s], []) for s in tree.body] if by_statement else [tree]:
                    options = flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
                    try:
                        whole = compile(unit, _QUIET_FILE, "exec", options, dont_inherit=True)
                    except SyntaxError:
                        continue
                    for code in _codes_in(whole):
                        codes.setdefault(_fingerprint(code), []).append(code)
            self.compiled[key] = codes  # stored last, since other threads may read it
        return self.compiled[key]

    def _as_pytest_runs_it(self, namespace: dict[str, Any]) -> ast.Module:
        """Returns the file's tree with pytest's rewriting of `assert` statements applied."""
        tree = parse_python(self.text, _QUIET_FILE)
        config = getattr(namespace.get("__loader__"), "config", None)
        rewrite = sys.modules["_pytest.assertion.rewrite"].rewrite_asserts
        rewrite(tree, self.text.encode(), _QUIET_FILE, config)
        return tree

    def _node_of(self, code: CodeType) -> FunctionNode | None:
        if code.co_name != "<lambda>":
            return self.defs.get((code.co_name, code.co_firstlineno))
        nodes = self.lambdas.get(code.co_firstlineno, [])
        if len(nodes) < 2:
            return nodes[0] if nodes else None
        # Several lambdas start on the line. Take the innermost whose body contains all the code.
        starts = [
            (line, a) for line, _, a, b in code.co_positions() if line and a is not None and b
        ]
        if starts:
            enclosing = [
                node for node in nodes if all(_body_contains(node, start) for start in starts)
            ]
            return max(enclosing, key=lambda node: node.col_offset, default=None)
        # A lambda that only returns a constant has no columns.
        return next((node for node in nodes if _compiles_alone_to(node, code)), None)


def _statements(tree: ast.Module, *, in_functions: bool) -> Iterator[ast.stmt]:
    """Yields the statements in source order, with or without those inside functions."""
    pending: list[ast.AST] = [tree]
    while pending:
        if isinstance(node := pending.pop(), ast.stmt):
            yield node
        if in_functions or not isinstance(node, FunctionNode):
            for field in _BLOCK_FIELDS:
                pending += reversed(getattr(node, field, ()))


def _functions_in(tree: ast.AST) -> list[FunctionNode]:
    return [node for node in ast.walk(tree) if isinstance(node, FunctionNode)]


def _codes_in(outermost: CodeType) -> list[CodeType]:
    codes = [outermost]
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    return codes


def _body_contains(node: FunctionNode, position: tuple[int, int]) -> bool:
    body = node.body
    assert isinstance(body, ast.expr)
    return (body.lineno, body.col_offset) <= position < (body.end_lineno, body.end_col_offset)


def _compiles_alone_to(node: FunctionNode, code: CodeType) -> bool:
    assert isinstance(node, ast.Lambda)
    with _without_warnings():
        alone = compile(ast.Expression(copy.deepcopy(node)), _QUIET_FILE, "eval", dont_inherit=True)
    return any(
        _behaviour(inner) == _behaviour(code)
        for inner in alone.co_consts
        if isinstance(inner, CodeType)
    )


def _behaviour(code: CodeType) -> Hashable:
    """Returns the parts of a code object that decide what it does, without its name or lines."""
    return (
        code.co_code,
        tuple(map(_fingerprint, code.co_consts)),
        (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars),
        (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount),
        code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS),
    )


def _fingerprint(constant: Any) -> Hashable:
    """Returns a key that is equal for code with the same behaviour and name, at any position."""
    if isinstance(constant, CodeType):
        return constant.co_qualname, _behaviour(constant)
    if isinstance(constant, tuple | frozenset):
        return type(constant)(map(_fingerprint, constant))  # pyright: ignore
    if isinstance(constant, slice):  # a constant from Python 3.14 on
        return slice, _fingerprint((constant.start, constant.stop, constant.step))  # pyright: ignore
    return value_key(constant)
