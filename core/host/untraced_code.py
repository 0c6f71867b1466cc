"""Reads for the code that the compiler runs on a user's behalf: their passes and their builtins.

Such code is run and not traced, so all that it could reach is read: its methods, the globals and
closure cells that they name, and so on from there. A launch then notices an edit to any of it.
"""

import argparse
import array
import dis
import enum
import functools
import inspect
import sys
import types
from collections import deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .. import limits
from ..types.dtypes import is_generated
from .annotations import ANNOTATE
from .class_snapshots import held
from .libraries import OURS, Origin, is_versioned, module_of, origin_of_module, package_of
from .reads import MISSING, Expectation, Read, ReadLog, Step, contents, value_key
from .steps import cell, length

_PURE_MODULES = {
    *(OURS, "xdsl", "numpy", "ml_dtypes", "abc", "builtins", "cmath"),
    *("collections", "copy", "dataclasses", "enum", "fractions", "functools", "itertools", "math"),
    *("operator", "re", "string", "struct", "types", "typing", "_collections"),
}
"""Their functions answer alike in every process, but for those named below."""
_IMPURE_NAMES = {
    *("breakpoint", "eval", "exec", "fromfile", "globals", "input", "load", "loadtxt", "open"),
    *("print", "print_op", "random"),
}
_VALUES = (bool, int, float, complex, str, bytes, range, np.generic)
_CONTAINERS = (Mapping, list, tuple, set, frozenset, deque, np.ndarray, bytearray, array.array)
_PARTS: dict[Any, tuple[str, ...]] = {
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    type(functools.cache(len)): ("__wrapped__",),
}


class CodeWatcher:
    """Make one before the code runs, and `record` it afterwards.

    Whatever the code changed meanwhile is its output, such as a count, and is left out.
    """

    def __init__(self, roots: Sequence[Any]) -> None:
        self._roots = roots
        self._before = _Traversal(ReadLog(), roots, None)

    def record(self, log: ReadLog) -> None:
        """Adds the reads to `log`, and says there whether they hold in another process."""
        _Traversal(log, self._roots, self._before.states)


class _Traversal:
    """Nearest first, so that what the limit cuts off is furthest from the user's own code."""

    def __init__(
        self, log: ReadLog, roots: Sequence[Any], before: Mapping[Hashable, Hashable] | None
    ) -> None:
        self.states: dict[Hashable, Hashable] = {}
        """Of each step's value. The log keeps the objects alive, so that no `id` here is reused."""
        self._log, self._before = log, before
        self._homes = {_home(root) for root in roots}
        self._pending = deque[tuple[Read, Any]]()
        self._seen: set[int] = set()
        self._places: dict[Read, int] = {}
        """The `id` of the object that a step is taken from, which two walks agree on."""
        self._names: set[str] = set()
        """Every name and string in the code so far: any may be taken from a module."""
        self._modules: list[tuple[Read, dict[str, Any], set[str]]] = []
        for root in roots:
            name = root.__name__ if isinstance(root, type) else type(root).__name__
            self._pending.append((log.read(None, Step.OBJECT, root, name, root), root))
            if self._is_library(root):  # a string may name a file for one of xDSL's passes to read
                log.portable &= not any(isinstance(x, str | tuple) for x in vars(root).values())
        limit = len(log.reads) + limits.WATCHED
        while self._pending and len(log.reads) < limit:
            self._visit(*self._pending.popleft())
            if not self._pending:
                self._take_from_modules()
        log.portable &= not self._pending

    def _is_library(self, found: Any) -> bool:
        home = _home(found)
        if is_versioned(home):
            return True
        return origin_of_module(home) is Origin.INSTALLED and home not in self._homes

    def _step(self, parent: Read, step: Step, key: Any, found: Any) -> None:
        is_container = isinstance(found, _CONTAINERS)
        items = contents(found) if is_container else (found,)
        edge = (self._places[parent], step, key)
        self.states[edge] = state = tuple(map(value_key, items))
        if self._before is not None and self._before.get(edge) != state:
            self._log.portable = False
            return
        path = f"{parent.path}.{key}" if isinstance(key, str) else f"{parent.path}[{key}]"
        path = parent.path if step is Step.LENGTH else path
        self._pending.append((self._log.read(parent, step, key, path, found), found))

    def _through(self, parent: Read, step: Step, key: str | None, found: Any) -> Read:
        """A table that is read only on the way to its entries."""
        table = self._log.read(parent, step, key, parent.path, found)
        self._places[table] = self._places[parent]
        return table

    def _visit(self, read: Read, found: Any) -> None:
        log = self._log
        cls: Any = found.__class__
        if issubclass(cls, _VALUES) and not issubclass(cls, enum.Enum):
            log.expect(read, Expectation.VALUE, found)
            self._names.update([found] * (cls is str))
            return
        is_plain = issubclass(cls, (*_CONTAINERS, types.SimpleNamespace, argparse.Namespace))
        is_open = is_plain or cls in _PARTS or not self._is_library(found)
        if is_open and not issubclass(cls, (type, types.ModuleType, enum.Enum)):
            log.expect(read, Expectation.TYPE, cls)
        else:
            log.expect(read, Expectation.IDENTITY, found)
            log.portable &= is_open or _home(found) in _PURE_MODULES
        is_shared = is_open and cls is not tuple  # equal tuples may or may not be one object
        first = (log.first_read(read, found) if is_shared else None) or read
        if id(found) in self._seen and cls is not tuple:
            return
        self._seen.add(id(found))
        self._places[first] = id(found)
        if cls is types.FunctionType:
            self._function(first, found, is_open)
        elif is_open and issubclass(cls, types.ModuleType):
            self._modules.append((first, found.__dict__, set()))
        elif is_open and issubclass(cls, type):
            self._class(first, found)
        elif is_open:
            self._instance(first, found)

    def _take_from_modules(self) -> None:
        is_dynamic = not self._names.isdisjoint(("getattr", "vars", "__dict__"))
        for read, namespace, taken in self._modules:
            names = self._names & namespace.keys()
            if is_dynamic:  # any setting may be asked for, even one that is not there yet
                names |= {n for n, x in namespace.items() if isinstance(x, _VALUES + _CONTAINERS)}
                names = {name for name in names if not name.startswith("__")}
                names |= {name for name in self._names if name.isupper()}
            for name in sorted(names - taken):
                self._step(read, Step.ATTRIBUTE, name, namespace.get(name, MISSING))
            taken.update(names)

    def _function(self, read: Read, function: types.FunctionType, is_users: bool) -> None:
        for position in range(len(function.__closure__ or ())):
            inner = cell(function, position)
            # A library's wrapper matters only for the user's code in it.
            if is_users or (callable(inner) and not self._is_library(inner)):
                self._step(read, Step.CELL, position, inner)
        for name, found in vars(function).items():
            # The handlers of `functools.singledispatch` are in its `registry`.
            if (is_users and not name.startswith("__")) or name == "registry":
                self._step(read, Step.ATTRIBUTE, name, found)
        if not is_users:
            return
        instructions = list(_instructions(function.__code__))
        names = {each.argval for each in instructions if each.opcode in dis.hasname}
        self._log.portable &= not names & _IMPURE_NAMES
        self._names |= names | {each.argval for each in instructions if type(each.argval) is str}
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            self._step(read, Step.ATTRIBUTE, name, getattr(function, name))
        namespace = self._through(read, Step.ATTRIBUTE, "__globals__", function.__globals__)
        for name in _named_by(instructions, "LOAD_GLOBAL", "LOAD_NAME"):
            self._step(namespace, Step.ENTRY, name, function.__globals__.get(name, MISSING))
        for name in _named_by(instructions, "IMPORT_NAME"):
            self._log.portable &= package_of(name) in _PURE_MODULES and _is_real(name)
            if (module := sys.modules.get(name)) and not self._is_library(module):
                self._pending.append(
                    (self._log.read(None, Step.OBJECT, module, name, module), module)
                )

    def _class(self, read: Read, cls: type) -> None:
        table = self._through(read, Step.ATTRIBUTE, "__dict__", vars(cls))
        self._step(table, Step.LENGTH, None, length(vars(cls)))
        self._step(read, Step.ATTRIBUTE, "__bases__", cls.__bases__)
        for name, member in vars(cls).items():
            is_method = isinstance(member, types.FunctionType) or type(member) in _PARTS
            is_method &= name != ANNOTATE
            is_special = name.startswith(("__", "_abc_")) or (name[0] == name[-1] == "_")
            if not is_special or (
                is_method and not is_generated(getattr(member, "__func__", member))
            ):
                self._step(
                    read, Step.CLASS_ATTRIBUTE, name, held(cls, name) if is_method else member
                )

    def _instance(self, read: Read, found: Any) -> None:
        cls: Any = found.__class__
        bases: tuple[type, ...] = cls.__mro__
        if issubclass(cls, _CONTAINERS):
            items = contents(found)
            listing = self._through(read, Step.CONTENTS, None, items)
            self._step(listing, Step.LENGTH, None, len(items))
            for position, item in enumerate(items[: limits.WATCHED]):
                self._step(listing, Step.ITEM, position, item)
        slots = (n for b in bases for n, m in vars(b).items() if inspect.ismemberdescriptor(m))
        for name in _PARTS.get(cls) or [*getattr(found, "__dict__", ()), *slots]:
            if cls in _PARTS or not name.startswith("__"):
                self._step(read, Step.ATTRIBUTE, name, getattr(found, name, MISSING))
        if not self._is_library(cls):
            self._step(read, Step.ATTRIBUTE, "__class__", cls)


def _home(found: Any) -> str:
    return package_of(module_of(found))


def _is_real(module: str) -> bool:
    """False for a user's module under a library's name. One that never ran has changed nothing."""
    return is_versioned(module) or package_of(module) not in sys.modules


def _named_by(instructions: list[dis.Instruction], *operations: str) -> list[str]:
    return sorted({each.argval for each in instructions if each.opname in operations})


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)
