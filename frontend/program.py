"""The state of one capture, across all the functions that the kernel reaches."""

from __future__ import annotations

import ast
import builtins
import os
import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import NamedTuple

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import SSAValue

from ..core.abi.domain import Domain
from ..core.messages.diagnostics import Diagnostic
from ..core.settings import Options
from ..core.types.results import ResultType
from ..dialects.ops.functions import CallOp, FuncOp
from .objects.host import Host
from .origins import Origin
from .random_draws import Draw
from .source.definitions import Definition
from .values import ArrayValue, Binding, Value


@dataclass(eq=False)
class Specialisation:
    """One function, captured for one combination of argument types and compile-time arguments."""

    name: str
    result: Value | None = None
    """The template of its result, or None if no path that returns has been found so far."""
    op: FuncOp | None = None
    """The function's IR, or None while it is being captured."""
    recursive: bool = False
    """Whether it was called while it was being captured."""
    may_write: bool | None = None
    """Whether it may change memory, once that has been asked."""
    used: list[bool] | None = None
    """For each leaf of the arguments, whether `op` takes it. None means that it takes all."""
    parameters: Sequence[Value] = ()
    """The templates of its inputs, whose origins get those of every call's arguments as parents."""
    remarks: list[Diagnostic] = field(default_factory=list[Diagnostic])


class Counter(NamedTuple):
    """The loop that an SSA value is the counter of."""

    node: ast.AST
    bounds: Sequence[SSAValue]
    trips: int | None


class SliceLength(NamedTuple):
    """The slice that an SSA value is the length of. Its step is a constant."""

    place: Hashable
    bounds: tuple[Value, Value]
    step: int
    extent: Value


class ViewAxis(NamedTuple):
    """Where a view lies along one axis of its array: at `start + step * index[axis]`."""

    start: SSAValue | None
    axis: int | None
    """The view's axis that runs along this one, or None if the position is fixed."""
    step: int = 1


class Change(NamedTuple):
    """A change to a mutable object that is not in memory. See `objects/changes.py`."""

    origin: Origin
    parts: Sequence[Hashable]
    others: Sequence[Origin] | None
    """The other objects that were in reach, or None if the change could not be made."""
    error: Diagnostic
    function: Specialisation | None


class Program:
    """The state that all tracers of a capture share: specialisations, errors and host reads."""

    def __init__(self, options: Options, host: Host, domain: Domain | None, lanes: int) -> None:
        self._lanes = lanes
        self.warp_size: int | None = None
        """The warp size if the IR depends on it, and otherwise None."""
        self.domain = domain
        self.options = options
        self.host = host
        self.needs = host.needs
        self.errors: list[Diagnostic] = []
        self.failures = 0
        """How often evaluation was abandoned, including for the follow-on effects of an error."""
        self.steps = 0
        self.specialisations: dict[Hashable, Specialisation] = {}
        self.in_progress: dict[Hashable, list[Value]] = {}
        """The argument templates of the specialisations being captured, to detect recursion.

        The keys leave out constant numbers and array extents.
        """
        self.definitions: dict[int, tuple[CodeType, Definition]] = {}
        """The attempts at one capture share these, so that needs can name their nodes."""
        self.flows: dict[SSAValue, Sequence[SSAValue]] = {}
        """For a parameter or the result of a join or call, some of the values that it may be."""
        self.counters: dict[SSAValue, Counter] = {}
        self.slices: dict[SSAValue, SliceLength] = {}
        self.views: dict[SSAValue, tuple[ArrayValue, Sequence[ViewAxis]]] = {}
        """For a view that an index made, the array that it was taken from, and its axes."""
        self.growth = 0
        """How many ops the loops that this attempt has asked to unroll would add."""
        self.changes: list[Change] = []
        self.kept: list[Origin] = []
        """The objects that a cell or a dict's view has copied, which must not change."""
        self.cached: list[Origin] = []
        """The objects that a `cached_property` reads or gives, which must not change."""
        self.cached_calls: dict[CallOp, Diagnostic] = {}
        """The calls of cached properties, with the error for each if what it reads is written."""
        self.viewed: list[Origin] = []
        """The small arrays that a view has copied, which can change only in memory."""
        self.unbound_reads: dict[ast.AST, Diagnostic | None] = {}
        """The error for a read of a variable that is never assigned there, or None if it may be."""
        self.has_compromised = False
        """Whether paths met with types that needed a union, or a type wider than either."""
        self.loop_types: dict[Hashable, dict[str, Binding]] = {}
        """The fixed point of each loop's carried types, to start from if it is traced again."""
        self.draws: dict[CallOp, Draw] = {}
        self.exceptions: dict[str, type[BaseException]] = {}
        self.result: ResultType | None = None
        """The type that `note_result` found, in a kernel that only probes a function."""
        self.sources: dict[str, StringAttr] = {}
        self._names: dict[str, int] = {}

    def lanes(self) -> int:
        """Returns the warp size, and records that the IR depends on it."""
        self.warp_size = self._lanes
        return self._lanes

    def reserve(self, symbols: Iterable[str]) -> None:
        """Makes `unique` avoid the symbols of an existing module."""
        for name, _, number in (symbol.partition(".") for symbol in symbols):
            self._names[name] = max(
                self._names.get(name, 0), int(number) if number.isdecimal() else 1
            )

    def unique(self, name: str) -> str:
        """Returns an unused symbol like `name` that is valid in IR, assembly and object files."""
        safe = re.sub(r"[^A-Za-z0-9_]+", "_", name).strip("_") or "function"
        safe = f"f{safe}" if safe[0].isdigit() else safe
        self._names[safe] = taken = self._names.get(safe, 0) + 1
        return safe if taken == 1 else f"{safe}.{taken}"

    def file_name(self, path: str) -> StringAttr:
        """Returns the short, unique name that IR locations use for a source file."""
        if path not in self.sources:
            name = re.sub(r"[^A-Za-z0-9_.<>-]", "_", os.path.basename(path))
            while StringAttr(name) in self.sources.values():
                name += "'"
            self.sources[path] = StringAttr(name)
        return self.sources[path]

    def exception_name(self, cls: type[BaseException]) -> str:
        """Returns the name that the IR uses for an exception class, and remembers the class."""
        if getattr(builtins, cls.__name__, None) is cls:
            return cls.__name__
        name = f"{cls.__module__}.{cls.__qualname__}"
        while self.exceptions.setdefault(name, cls) is not cls:
            name += "'"
        return name
