"""The state of one capture, across all the functions that the kernel reaches."""

from __future__ import annotations

import builtins
import os
import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from types import CodeType

from xdsl.dialects.builtin import StringAttr

from ..core.abi.domain import Domain
from ..core.messages.diagnostics import Diagnostic
from ..core.settings import Options
from ..core.types.results import ResultType
from ..dialects.ops.functions import CallOp, FuncOp
from .objects.host import Host
from .random_draws import Draw
from .source.definitions import Definition
from .values import Binding, Value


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
    used: list[bool] | None = None
    """For each leaf of the arguments, whether `op` takes it. None means that it takes all."""
    remarks: list[Diagnostic] = field(default_factory=list[Diagnostic])


class Program:
    """The state that all tracers of a capture share: specialisations, errors and host reads."""

    def __init__(self, options: Options, host: Host, domain: Domain | None, lanes: int) -> None:
        self._lanes = lanes
        self.warp_size: int | None = None
        """The warp size if the IR depends on it, and otherwise None."""
        self.domain = domain
        self.options = options
        self.host = host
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
