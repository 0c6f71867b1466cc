"""Reads for the code that the compiler runs on a user's behalf: their passes and their builtins.

Such code is run and not traced, so all that it could reach is read: its methods, the globals and
closure cells that they name, and so on from there. A launch then notices an edit to any of it.
"""

import argparse
import dis
import enum
import functools
import inspect
import sys
import types
from collections import deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from . import limits
from .reads import MISSING, Check, Read, ReadLog, Step, contents, value_key

_PURE_MODULES = {
    *(__name__.partition(".")[0], "xdsl", "numpy", "ml_dtypes", "abc", "builtins", "cmath"),
    *("collections", "copy", "dataclasses", "enum", "fractions", "functools", "itertools", "math"),
    *("operator", "re", "string", "struct", "types", "typing"),
}
"""Their functions answer alike in every process, but for those named below."""
_IMPURE_NAMES = {
    *("breakpoint", "eval", "exec", "fromfile", "globals", "input", "load", "loadtxt", "open"),
    *("print", "print_op", "random"),
}
_VALUES = (bool, int, float, complex, str, bytes, range, np.generic)
_CONTAINERS = (Mapping, list, tuple, set, frozenset, deque, np.ndarray)
_PARTS: dict[Any, tuple[str, ...]] = {
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    type(functools.cache(len)): ("__wrapped__",),
}


class _Visit(NamedTuple):
    read: Read
    found: Any
    names: frozenset[str]
    """The attributes that the code which led here may take of a module."""


class Watch:
    """Make one before the code runs, and `record` it afterwards.

    Whatever the code changed meanwhile is its output, such as a count, and is left out.
    """

    def __init__(self, roots: Sequence[Any]) -> None:
        self._roots = roots
        self._homes = {_home(root) for root in roots}
        self._states: dict[Hashable, Hashable] = {}
        self._is_first = True
        self.record(ReadLog())
        self._kept, self._is_first = self._log, False  # so that no `id` in a state is reused

    def record(self, log: ReadLog) -> None:
        """Adds the reads to `log`, and says there whether they hold in another process."""
        self._log, self._pending = log, deque[_Visit]()
        self._seen: set[Hashable] = set()
        self._places: dict[Read, int] = {}
        """The `id` of the object that each step is taken from, which both walks agree on."""
        for root in self._roots:
            name = root.__name__ if isinstance(root, type) else type(root).__name__
            read = log.read(None, Step.OBJECT, root, name, root)
            self._pending.append(_Visit(read, root, frozenset()))
        limit = len(log.reads) + limits.WATCHED
        while self._pending and len(log.reads) < limit:
            self._visit(*self._pending.popleft())
        log.portable &= not self._pending

    def _is_library(self, found: Any) -> bool:
        home = _home(found)
        if home in _PURE_MODULES or home in sys.stdlib_module_names:
            return True
        file = getattr(sys.modules.get(home), "__file__", None) or ""
        return "-packages" in file and home not in self._homes

    def _step(
        self, parent: Read, step: Step, key: Any, found: Any, names: frozenset[str] = frozenset()
    ) -> None:
        is_container = isinstance(found, _CONTAINERS)
        state = tuple(map(value_key, contents(found))) if is_container else value_key(found)
        edge = (self._places[parent], step, key)
        if self._is_first:
            self._states[edge] = state
        elif self._states.get(edge, MISSING) != state:
            self._log.portable = False
            return
        path = f"{parent.path}.{key}" if isinstance(key, str) else f"{parent.path}[{key}]"
        self._pending.append(_Visit(self._log.read(parent, step, key, path, found), found, names))

    def _table(self, parent: Read, attribute: str, found: Any) -> Read:
        table = self._log.read(parent, Step.ATTRIBUTE, attribute, parent.path, found)
        self._places[table] = self._places[parent]
        return table

    def _visit(self, read: Read, found: Any, names: frozenset[str]) -> None:
        log = self._log
        cls: Any = found.__class__
        if isinstance(found, _VALUES) and not isinstance(found, enum.Enum):
            log.expect(read, Check.VALUE, found)
            return
        found = cast(Any, found)
        is_module = issubclass(cls, types.ModuleType)
        is_plain = issubclass(cls, (*_CONTAINERS, types.SimpleNamespace, argparse.Namespace))
        is_open = is_plain or cls in _PARTS or not self._is_library(found)
        if is_open and not issubclass(cls, (type, types.ModuleType, enum.Enum)):
            log.expect(read, Check.TYPE, cls)
        else:
            log.expect(read, Check.IDENTITY, found)
            log.portable &= is_open or _home(found) in _PURE_MODULES
        first = log.first_read(read, found) if is_open and cls is not tuple else read
        key = (id(found), names if is_module else None)
        if first is None or key in self._seen:
            return
        self._seen.add(key)
        self._places[first] = id(found)
        if isinstance(found, types.FunctionType):
            self._function(first, found, is_open)
        elif not is_open:
            return
        elif is_module:
            namespace: dict[str, Any] = found.__dict__
            for name in sorted(names & namespace.keys()):
                self._step(first, Step.ATTRIBUTE, name, namespace[name], names)
        elif isinstance(found, type):
            self._class(first, found)
        else:
            self._instance(first, found, names)

    def _function(self, read: Read, function: types.FunctionType, is_users: bool) -> None:
        names, globals_, imports = _names_in(function.__code__)
        for position, cell in enumerate(function.__closure__ or ()):
            inner = _cell(cell)
            # A library's wrapper matters only for the user's code in it.
            if is_users or (callable(inner) and not self._is_library(inner)):
                self._step(read, Step.CELL, position, inner, names)
        if not is_users:
            return
        self._log.portable &= not names & _IMPURE_NAMES
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            self._step(read, Step.ATTRIBUTE, name, getattr(function, name))
        namespace = self._table(read, "__globals__", function.__globals__)
        for name in globals_:
            self._step(namespace, Step.ENTRY, name, function.__globals__.get(name, MISSING), names)
        for name in imports:
            self._log.portable &= name.partition(".")[0] in _PURE_MODULES
            if (module := sys.modules.get(name)) and not self._is_library(module):
                root = self._log.read(None, Step.OBJECT, module, name, module)
                self._pending.append(_Visit(root, module, names))

    def _class(self, read: Read, cls: type) -> None:
        self._step(self._table(read, "__dict__", vars(cls)), Step.LENGTH, None, len(vars(cls)))
        self._step(read, Step.ATTRIBUTE, "__bases__", cls.__bases__)
        for name, member in vars(cls).items():
            is_method = isinstance(member, types.FunctionType) or type(member) in _PARTS
            is_special = name.startswith(("__", "_abc_")) or (name[0] == name[-1] == "_")
            if not is_special or (is_method and not _is_generated(member)):
                self._step(read, Step.CLASS_ATTRIBUTE, name, member)

    def _instance(self, read: Read, found: Any, names: frozenset[str]) -> None:
        cls: Any = found.__class__
        bases: tuple[type, ...] = cls.__mro__
        if issubclass(cls, _CONTAINERS):
            items = contents(found)
            listing = self._log.read(read, Step.CONTENTS, None, read.path, items)
            self._places[listing] = id(found)
            self._step(listing, Step.LENGTH, None, len(items))
            for position, item in enumerate(items[: limits.WATCHED]):
                self._step(listing, Step.ITEM, position, item, names)
        slots = (n for b in bases for n, m in vars(b).items() if inspect.ismemberdescriptor(m))
        own = _PARTS.get(cls) or [*getattr(found, "__dict__", ()), *slots]
        for name in own:
            if cls in _PARTS or not name.startswith("__"):
                self._step(read, Step.ATTRIBUTE, name, getattr(found, name, MISSING), names)
        if not self._is_library(cls):
            self._step(read, Step.ATTRIBUTE, "__class__", cls)


def _home(found: Any) -> str:
    """The top-level package that a module, a function, a class or an instance comes from."""
    if isinstance(found, types.ModuleType):
        name = found.__name__
    elif isinstance(found, types.FunctionType):
        name = found.__globals__.get("__name__")
    elif isinstance(found, type | types.BuiltinFunctionType):
        name = found.__module__ or "builtins"
    else:
        return _home(found.__class__)
    if name in ("abc", "types") and isinstance(found, type):
        # A class that was made by a call claims the module of its metaclass.
        return name if hasattr(sys.modules[name], found.__name__) else ""
    return str(name).partition(".")[0]


def _cell(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _is_generated(method: Any) -> bool:
    code = getattr(inspect.unwrap(getattr(method, "__func__", method)), "__code__", None)
    return code is None or code.co_filename == "<string>"


def _names_in(code: types.CodeType) -> tuple[frozenset[str], list[str], list[str]]:
    """Every name in the code, then the globals that it reads, then the modules that it imports."""
    instructions = list(_instructions(code))

    def named_by(*operations: str) -> list[str]:
        return sorted({each.argval for each in instructions if each.opname in operations})

    names = frozenset(each.argval for each in instructions if each.opcode in dis.hasname)
    return names, named_by("LOAD_GLOBAL", "LOAD_NAME"), named_by("IMPORT_NAME")


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)
