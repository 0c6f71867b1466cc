"""Records reads for the user's code that the compiler runs: passes, builtins and enum methods.

Such code is run and not traced, so we cannot see what it reads. Instead, everything that it could
reach is read: its methods, the globals and closure cells that they name, and so on from there. A
launch then notices an edit to any of it.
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
from .class_snapshots import snapshot_member
from .libraries import OURS, Origin, is_versioned, module_of, origin_of_module, package_of
from .reads import MISSING, Expectation, Read, ReadLog, Step, contents, value_key
from .steps import cell, length

_PURE_MODULES = {
    *(OURS, "xdsl", "numpy", "ml_dtypes", "abc", "builtins", "cmath"),
    *("collections", "copy", "dataclasses", "enum", "fractions", "functools", "itertools", "math"),
    *("operator", "re", "string", "struct", "types", "typing", "_collections"),
}
"""Their functions give the same results in every process, except for `_IMPURE_NAMES`."""
_IMPURE_NAMES = {
    *("breakpoint", "eval", "exec", "fromfile", "globals", "input", "load", "loadtxt", "open"),
    *("print", "print_op", "random"),
}
_VALUES = (bool, int, float, complex, str, bytes, range, np.generic)
_CONTAINERS = (Mapping, list, tuple, set, frozenset, deque, np.ndarray, bytearray, array.array)
_WRAPPER_ATTRIBUTES: dict[Any, tuple[str, ...]] = {
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    type(functools.cache(len)): ("__wrapped__",),
}
"""For each type that wraps a function, the attributes that lead to the user's code."""


class CodeWatcher:
    """Watches what is reachable from `roots`. Create it before the code runs, and `record` after.

    State that the code changes in between, such as a counter, is its output and is not recorded.
    Otherwise the kernel would be compiled again at every launch.
    """

    def __init__(self, roots: Sequence[Any]) -> None:
        self._roots = roots
        self._before = _Traversal(ReadLog(), roots, None)

    def record(self, log: ReadLog) -> None:
        """Adds the reads to `log`, and clears `log.portable` if they must not be cached."""
        _Traversal(log, self._roots, self._before.states)


class _Traversal:
    """Records reads breadth first, so that `limits.WATCHED` cuts off the most distant objects.

    `before` is the `states` of an earlier traversal. A step whose value has changed since is not
    followed.
    """

    def __init__(
        self, log: ReadLog, roots: Sequence[Any], before: Mapping[Hashable, Hashable] | None
    ) -> None:
        self.states: dict[Hashable, Hashable] = {}
        """Each step's value, as keys. The log keeps the objects alive, so no `id` is reused."""
        self._log, self._before = log, before
        self._root_packages = {_package(root) for root in roots}
        self._pending = deque[tuple[Read, Any]]()
        self._seen: set[int] = set()
        self._object_ids: dict[Read, int] = {}
        """The `id` of each read's object. Unlike the read, it is the same in both traversals."""
        self._names: set[str] = set()
        """Every name and string in the code so far. Any of them may name a module's attribute."""
        self._modules: list[tuple[Read, dict[str, Any], set[str]]] = []
        for root in roots:
            name = root.__name__ if isinstance(root, type) else type(root).__name__
            self._pending.append((log.read(None, Step.OBJECT, root, name, root), root))
            if self._is_library(root):  # a string option of an xDSL pass may name an input file
                log.portable &= not any(isinstance(x, str | tuple) for x in vars(root).values())
        limit = len(log.reads) + limits.WATCHED
        while self._pending and len(log.reads) < limit:
            self._visit(*self._pending.popleft())
            if not self._pending:
                self._read_module_attributes()
        log.portable &= not self._pending

    def _is_library(self, found: Any) -> bool:
        """Whether to stop here. An installed package is entered only if a root is in it."""
        home = _package(found)
        if is_versioned(home):
            return True
        return origin_of_module(home) is Origin.INSTALLED and home not in self._root_packages

    def _step(self, parent: Read, step: Step, key: Any, found: Any) -> None:
        """Records a step and queues its value, unless that changed while the code ran."""
        is_container = isinstance(found, _CONTAINERS)
        items = contents(found) if is_container else (found,)
        edge = (self._object_ids[parent], step, key)
        self.states[edge] = state = tuple(map(value_key, items))
        if self._before is not None and self._before.get(edge) != state:
            self._log.portable = False
            return
        path = f"{parent.path}.{key}" if isinstance(key, str) else f"{parent.path}[{key}]"
        path = parent.path if step is Step.LENGTH else path
        self._pending.append((self._log.read(parent, step, key, path, found), found))

    def _read_table(self, parent: Read, step: Step, key: str | None, found: Any) -> Read:
        """Records a step to a table that matters only for its entries, and returns the read."""
        table = self._log.read(parent, step, key, parent.path, found)
        self._object_ids[table] = self._object_ids[parent]
        return table

    def _visit(self, read: Read, found: Any) -> None:
        """Sets what a launch expects of `found`, and queues what is reachable from it."""
        log = self._log
        cls: Any = found.__class__
        if issubclass(cls, _VALUES) and not issubclass(cls, enum.Enum):
            log.expect(read, Expectation.VALUE, found)
            self._names.update([found] * (cls is str))
            return
        is_plain = issubclass(cls, (*_CONTAINERS, types.SimpleNamespace, argparse.Namespace))
        is_inspected = is_plain or cls in _WRAPPER_ATTRIBUTES or not self._is_library(found)
        if is_inspected and not issubclass(cls, (type, types.ModuleType, enum.Enum)):
            log.expect(read, Expectation.TYPE, cls)
        else:
            log.expect(read, Expectation.IDENTITY, found)
            log.portable &= is_inspected or _package(found) in _PURE_MODULES
        is_shared = is_inspected and cls is not tuple  # equal tuples may or may not be one object
        first = (log.first_read(read, found) if is_shared else None) or read
        if id(found) in self._seen and cls is not tuple:
            return
        self._seen.add(id(found))
        self._object_ids[first] = id(found)
        if cls is types.FunctionType:
            self._visit_function(first, found, is_inspected)
        elif is_inspected and issubclass(cls, types.ModuleType):
            self._modules.append((first, found.__dict__, set()))
        elif is_inspected and issubclass(cls, type):
            self._visit_class(first, found)
        elif is_inspected:
            self._visit_instance(first, found)

    def _read_module_attributes(self) -> None:
        """Reads, from each module met so far, the attributes that any code met so far names."""
        is_dynamic = not self._names.isdisjoint(("getattr", "vars", "__dict__"))
        for read, namespace, taken in self._modules:
            names = self._names & namespace.keys()
            if is_dynamic:  # the code may look up any setting, even one that is not defined yet
                names |= {n for n, x in namespace.items() if isinstance(x, _VALUES + _CONTAINERS)}
                names = {name for name in names if not name.startswith("__")}
                names |= {name for name in self._names if name.isupper()}
            for name in sorted(names - taken):
                self._step(read, Step.ATTRIBUTE, name, namespace.get(name, MISSING))
            taken.update(names)

    def _visit_function(self, read: Read, function: types.FunctionType, is_users: bool) -> None:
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
        namespace = self._read_table(read, Step.ATTRIBUTE, "__globals__", function.__globals__)
        for name in _named_by(instructions, "LOAD_GLOBAL", "LOAD_NAME"):
            self._step(namespace, Step.ENTRY, name, function.__globals__.get(name, MISSING))
        for name in _named_by(instructions, "IMPORT_NAME"):
            self._log.portable &= package_of(name) in _PURE_MODULES and _is_unshadowed(name)
            if (module := sys.modules.get(name)) and not self._is_library(module):
                self._pending.append(
                    (self._log.read(None, Step.OBJECT, module, name, module), module)
                )

    def _visit_class(self, read: Read, cls: type) -> None:
        table = self._read_table(read, Step.ATTRIBUTE, "__dict__", vars(cls))
        self._step(table, Step.LENGTH, None, length(vars(cls)))
        self._step(read, Step.ATTRIBUTE, "__bases__", cls.__bases__)
        for name, member in vars(cls).items():
            is_method = (
                isinstance(member, types.FunctionType) or type(member) in _WRAPPER_ATTRIBUTES
            )
            is_method &= name != ANNOTATE
            is_special = name.startswith(("__", "_abc_")) or (name[0] == name[-1] == "_")
            if not is_special or (
                is_method and not is_generated(getattr(member, "__func__", member))
            ):
                self._step(
                    read,
                    Step.CLASS_ATTRIBUTE,
                    name,
                    snapshot_member(cls, name) if is_method else member,
                )

    def _visit_instance(self, read: Read, found: Any) -> None:
        cls: Any = found.__class__
        bases: tuple[type, ...] = cls.__mro__
        if issubclass(cls, _CONTAINERS):
            items = contents(found)
            listing = self._read_table(read, Step.CONTENTS, None, items)
            self._step(listing, Step.LENGTH, None, len(items))
            for position, item in enumerate(items[: limits.WATCHED]):
                self._step(listing, Step.ITEM, position, item)
        slots = (n for b in bases for n, m in vars(b).items() if inspect.ismemberdescriptor(m))
        for name in _WRAPPER_ATTRIBUTES.get(cls) or [*getattr(found, "__dict__", ()), *slots]:
            if cls in _WRAPPER_ATTRIBUTES or not name.startswith("__"):
                self._step(read, Step.ATTRIBUTE, name, getattr(found, name, MISSING))
        if not self._is_library(cls):
            self._step(read, Step.ATTRIBUTE, "__class__", cls)


def _package(found: Any) -> str:
    return package_of(module_of(found))


def _is_unshadowed(module: str) -> bool:
    """False if a user's module has a library's name. One that was never imported has no effect."""
    return is_versioned(module) or package_of(module) not in sys.modules


def _named_by(instructions: list[dis.Instruction], *operations: str) -> list[str]:
    return sorted({each.argval for each in instructions if each.opname in operations})


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)
