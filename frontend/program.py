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
from .draws import Draw
from .objects.host import Host
from .source.definitions import Definition
from .values import Binding, Value


@dataclass(eq=False)
class Specialisation:
    """One function, captured for arguments of one key."""

    name: str
    result: Value | None = None
    """Like what it returns. None if it never returns, as far as is known yet."""
    op: FuncOp | None = None
    """None while it is being captured."""
    recursive: bool = False
    """Whether it was called while it was being captured."""
    used: list[bool] | None = None
    """Which run-time parts of the arguments `op` takes, if not all."""
    remarks: list[Diagnostic] = field(default_factory=list[Diagnostic])


class Program:
    """Functions, errors and host reads."""

    def __init__(self, options: Options, host: Host, domain: Domain | None, lanes: int) -> None:
        self._lanes = lanes
        self.warp_size: int | None = None
        """None unless the IR depends on it."""
        self.domain = domain
        self.options = options
        self.host = host
        self.errors: list[Diagnostic] = []
        self.failures = 0
        """How often evaluation has failed, counting failures that only follow from others."""
        self.steps = 0
        self.specialisations: dict[Hashable, Specialisation] = {}
        self.in_progress: dict[Hashable, list[Value]] = {}
        """The arguments of the specialisations being captured, by their key without constants."""
        self.definitions: dict[int, tuple[CodeType, Definition]] = {}
        self.loop_types: dict[Hashable, dict[str, Binding]] = {}
        """Where each loop's search for its variables' types ended, to start there next time."""
        self.draws: dict[CallOp, Draw] = {}
        self.exceptions: dict[str, type[BaseException]] = {}
        self.result: ResultType | None = None
        self.sources: dict[str, StringAttr] = {}
        self._names: dict[str, int] = {}

    def lanes(self) -> int:
        self.warp_size = self._lanes
        return self._lanes

    def unique(self, name: str) -> str:
        """A name that is safe in IR, assembly and object files, and that nothing else has."""
        safe = re.sub(r"[^A-Za-z0-9_]+", "_", name).strip("_") or "function"
        safe = f"f{safe}" if safe[0].isdigit() else safe
        self._names[safe] = taken = self._names.get(safe, 0) + 1
        return safe if taken == 1 else f"{safe}.{taken}"

    def file_name(self, path: str) -> StringAttr:
        """The short name by which locations know a source file."""
        if path not in self.sources:
            name = re.sub(r"[^A-Za-z0-9_.<>-]", "_", os.path.basename(path))
            while StringAttr(name) in self.sources.values():
                name += "'"
            self.sources[path] = StringAttr(name)
        return self.sources[path]

    def exception_name(self, cls: type[BaseException]) -> str:
        """The name by which the IR knows an exception class."""
        if getattr(builtins, cls.__name__, None) is cls:
            return cls.__name__
        name = f"{cls.__module__}.{cls.__qualname__}"
        while self.exceptions.setdefault(name, cls) is not cls:
            name += "'"
        return name
