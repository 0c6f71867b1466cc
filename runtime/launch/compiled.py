"""What `k.compile(...)` returns."""

from __future__ import annotations

import os
from collections.abc import Mapping, Set
from typing import Any, NoReturn

from ...compiler.building import reading
from ...compiler.job import Artifact, Stage
from ...compiler.pipeline import position_of
from ...core.abi.domain import Domain
from ...core.abi.layout import Slot
from ...core.errors import LaunchError, refusal
from ...core.forking import lazy_import
from ...core.host.guards import Bound
from ...core.host.reads import Read
from ...core.messages.diagnostics import Diagnostic
from ...core.messages.report import Report, saved_report
from ...core.targets.resources import Resources, resources_in
from ...core.types.arrays import CPU
from ..device import LoadedKernel
from ..devices import get_device
from ..instruments import Instrument
from .arguments import (
    added_keywords,
    guard_for,
    match_arguments,
    mismatch,
    require_known,
    split_keywords,
)
from .launchable import Launchable
from .launcher import Launcher
from .variants import Requirements, Sizes, admitted


class CompiledKernel(Launchable):
    """A kernel compiled for one target and one set of types. It launches as a kernel does."""

    def __init__(self, artifact: Artifact, origin: Launcher) -> None:
        super().__init__(_ArtifactLauncher(artifact, origin))
        self._artifact = artifact

    def __repr__(self) -> str:
        return f"<fencepost kernel {self._artifact.name}, compiled for {self.target}>"

    def __fencepost_artifact__(self) -> Artifact:
        return self._artifact

    def __reduce__(self) -> NoReturn:
        raise TypeError("a compiled kernel cannot be pickled; pickle the kernel itself")

    @property
    def target(self) -> str:
        """The target's name."""
        return self._artifact.target.name

    @property
    def asm(self) -> str:
        """The PTX, or the assembly for an AMD GPU or the host."""
        return self._artifact.asm

    @property
    def llvm_ir(self) -> str:
        """The LLVM IR, after optimisation."""
        return self._artifact.llvm_ir

    @property
    def mlir(self) -> str:
        """The lowered module, in the `llvm` dialect that `mlir-opt` and `mlir-translate` read."""
        return reading().upstream_text_of(self._artifact.stages[-1].ir)

    @property
    def binary(self) -> bytes:
        """The cubin, the code object, or the host's object file."""
        if self._artifact.binary is None:
            message = f"there is no binary for {self.target}: {self._artifact.no_binary_reason}"
            is_ptx = self._artifact.target.assembly == "ptx"
            help = "use the PTX in `.asm`, which the driver can load"
            raise refusal("E0504", message, help if is_ptx else "`.asm` is there without it")
        return self._artifact.binary

    @property
    def symbol(self) -> str:
        """The kernel's name in the binary."""
        return self._artifact.symbol

    @property
    def layout(self) -> list[Slot]:
        """The machine-level parameters, in order, for another program that launches the kernel."""
        return self._artifact.layout.slots()

    @property
    def header(self) -> str:
        """A C header with the parameters as a struct, and the places where the kernel raises."""
        return lazy_import("...compiler.header", __package__).header_for(self._artifact)

    @property
    def assumptions(self) -> list[str]:
        """The conditions that a launch of this code must satisfy. General code has none."""
        return list(self._artifact.assumptions.conditions)

    @property
    def stages(self) -> list[Stage]:
        """The IR after capture, and after each pass."""
        return list(self._artifact.stages)

    @property
    def remarks(self) -> list[Diagnostic]:
        """Notes on code that is legal but probably not what was meant, by source line."""
        return list(self._artifact.remarks)

    @property
    def resources(self) -> Resources | None:
        """The registers and memory that the assembler allotted, or None if no assembler ran."""
        taken, tiles = resources_in(self._artifact.assembler_log), self._artifact.layout.tiling
        return taken and taken._replace(shared_bytes=taken.shared_bytes + tiles.shared_bytes)

    def stage(self, name: str, *, occurrence: int | None = None) -> Stage:
        """Returns the stage called `"capture"`, or the one that follows the pass of this name.

        If the pass ran more than once, `occurrence` counts from 0, or back from -1.
        """
        stages = self._artifact.stages
        try:
            return stages[position_of(name, [stage.name for stage in stages], occurrence, "stage")]
        except ValueError as error:
            raise ValueError("; ".join(error.args)) from None

    def report(self, path: str | os.PathLike[str] | None = None) -> Report:
        """Returns an HTML page with each pass's diff, and the source beside the code made from it.

        The page is also written to `path`, if that is given. A notebook shows the result inline.
        """
        html = lazy_import("...compiler.report.page", __package__).render(self._artifact)
        return saved_report(html, path)

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()  # pyright: ignore[reportPrivateUsage]


class _ArtifactLauncher(Launcher):
    """Launches one artifact, and refuses arguments that it was not compiled for."""

    def __init__(self, artifact: Artifact, origin: Launcher) -> None:
        super().__init__(origin.function)
        self._artifact, self._origin = artifact, origin
        self._added: Set[str] = added_keywords(artifact)
        self._guard = guard_for(artifact, exact=False)
        self._loaded: dict[str | None, LoadedKernel] = {}

    def for_domain(self, domain: Domain) -> Launcher:
        return self

    def for_instrument(self, instrument: Instrument) -> Launcher:
        return self._origin.for_instrument(instrument)  # the tool needs code of its own

    def definition_for(self, domain: Domain | None) -> Any:
        return self._origin.definition_for(domain)

    def compile(self, *_: Any, **__: Any) -> NoReturn:
        raise AttributeError("'CompiledKernel' object has no attribute 'compile'")

    def bind(
        self, arguments: tuple[Any, ...], keywords: Mapping[str, Any], sizes: Sizes = None, /
    ) -> tuple[LoadedKernel, Bound]:
        target = self._artifact.target
        if not target.can_launch:
            raise LaunchError(
                f"fencepost compiles for {target.name}, but cannot launch there\n"
                "help: load `.binary` in a HIP program, which `.header` gives the arguments"
            )
        if len(arguments) != self.arity or keywords.keys() != self._added:
            own, others = split_keywords(self.function, keywords)
            require_known(self._artifact, others)
            arguments = tuple(match_arguments(self.function, arguments, own).values())
        bound = self._guard(self.function, arguments, keywords)
        if isinstance(bound, Read):
            help = "compile it again, or launch the kernel itself, which compiles as needed"
            raise mismatch(self._artifact, bound, arguments, keywords, help)
        place = bound[0]
        if place not in self._loaded:
            device = get_device(place or (CPU if target.family == CPU else "cuda"))
            if not device.can_run(target):
                raise LaunchError(
                    f"`{self._artifact.name}` was compiled for {target.name}, but its arrays "
                    f"are on {device.name}, which needs {device.target.name}\n"
                    "help: compile it for that target, or move the arrays with `fp.asarray`"
                )
            self._loaded[place] = loaded = device.load(self._artifact)
            loaded.gate = Requirements.of(self._artifact)
        loaded = self._loaded[place]
        return loaded, (admitted(loaded.gate, bound, sizes) if loaded.gate else None) or bound
