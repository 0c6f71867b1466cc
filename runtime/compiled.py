"""What `k.compile(...)` returns."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

from ..compiler.job import Artifact, Stage
from ..core.arrays import CPU
from ..core.diagnostics import Diagnostic, listing, suggestion
from ..core.errors import LaunchError, refusal
from ..core.reads import Check, Read
from .device import Geometry, Loaded
from .devices import get_device
from .geometry import parse_geometry
from .specialisation import guard_for, match_arguments, plain_arity, start


class CompiledKernel:
    """A kernel compiled for one target and one set of types. It launches as a kernel does."""

    def __init__(self, function: FunctionType, artifact: Artifact) -> None:
        self._function = function
        self._artifact = artifact
        self._arity = plain_arity(function)
        self._guard = guard_for(artifact, exact=False)
        self._loaded: dict[str | None, Loaded] = {}

    def __repr__(self) -> str:
        return f"<fencepost kernel {self._artifact.name}, compiled for {self.target}>"

    @property
    def target(self) -> str:
        """The target's name."""
        return self._artifact.target.name

    @property
    def asm(self) -> str:
        """The PTX, or the host's assembly."""
        return self._artifact.asm

    @property
    def llvm_ir(self) -> str:
        """The LLVM IR, after optimisation."""
        return self._artifact.llvm_ir

    @property
    def binary(self) -> bytes:
        """The cubin, or the host's object file."""
        if self._artifact.binary is None:
            message = f"there is no binary for {self.target}: {self._artifact.no_binary_reason}"
            raise refusal("E0504", message, "use the PTX in `.asm`, which the driver can load")
        return self._artifact.binary

    @property
    def stages(self) -> list[Stage]:
        """The IR after capture, and after each pass."""
        return list(self._artifact.stages)

    @property
    def remarks(self) -> list[Diagnostic]:
        """What is legal but probably not meant, by source line."""
        return list(self._artifact.remarks)

    def stage(self, name: str) -> Stage:
        """The stage called `"capture"`, or that which follows the pass of this name."""
        stages = {stage.name: stage for stage in self._artifact.stages}
        if name not in stages:
            help = suggestion(name, stages) or f"the stages are {listing(stages, 'and')}"
            raise ValueError(f"there is no stage `{name}`; {help}")
        return stages[name]

    def __getitem__(self, config: tuple[Any, ...]) -> Callable[..., None]:
        """`c[grid, block]`."""
        return functools.partial(self._launch, parse_geometry(config))

    def _launch(self, geometry: Geometry, /, *arguments: Any, **keywords: Any) -> None:
        if keywords or len(arguments) != self._arity:
            arguments = tuple(match_arguments(self._function, arguments, keywords).values())
        bound = self._guard(self._function, arguments)
        if isinstance(bound, Read):
            raise LaunchError(
                f"`{self._artifact.name}` was compiled for {_expectation(bound)}\n"
                "help: compile it again, or launch the kernel itself, which compiles as needed"
            )
        place, slots = bound
        if place not in self._loaded:
            device = get_device(place or (CPU if self.target == CPU else "cuda"))
            if not device.can_run(self._artifact.target):
                raise LaunchError(
                    f"`{self._artifact.name}` was compiled for {self.target}, but its arrays "
                    f"are on {device.name}, which needs {device.target.name}\n"
                    "help: compile it for that target, or move the arrays with `fp.asarray`"
                )
            self._loaded[place] = device.load(self._artifact)
        start(self._loaded[place], geometry, slots, arguments)


def _expectation(read: Read) -> str:
    if read.check in (Check.ARRAY, Check.TYPE):
        name = read.expected.__name__ if read.check is Check.TYPE else read.expected
        return f"`{read.path}` of type `{name}`, and this is not one"
    was = f" ({read.expected!r})" if read.check is Check.VALUE else ""
    return f"another value of `{read.path}`{was}"
