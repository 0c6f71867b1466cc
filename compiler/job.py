"""The compiler's input, a `Job`, and its output, an `Artifact`."""

import inspect
import linecache
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..core.abi.assumptions import Assumptions, Values
from ..core.abi.domain import Domain, Walk
from ..core.abi.layout import Layout
from ..core.abi.status import Site
from ..core.host.reads import Interface, PythonFunction
from ..core.messages.diagnostics import Diagnostic
from ..core.settings import Options
from ..core.targets.target import Target
from ..core.types.value_types import ArrayType
from .pipeline import Pipeline


class Stage(NamedTuple):
    """The IR after capture or after one pass, and how long that step took."""

    name: str
    ir: str
    seconds: float


class SavedIr(NamedTuple):
    """IR text that is known to parse, with the facts from its module's attributes."""

    text: str
    file: str
    dialects: tuple[Any, ...]
    name: str
    signature: inspect.Signature
    options: Options
    target: Target
    target_is_fixed: bool
    is_lowered: bool
    has_assumptions: bool
    forgets_launch: bool = False
    """Whether to drop the description of the launch that the IR was being compiled for."""
    module: Any = None
    """The module that the text was printed from, which saves parsing. Each compile takes a copy."""
    converted: str = ""
    """If the text is in MLIR's own dialects, the kernel that `conversion` made of it."""
    conversion: Pipeline | None = None
    shape: tuple[Layout, Sequence[str]] | None = None
    """For a kernel that is called as a function, its parameters and the launch's shape in those."""

    @property
    def is_cacheable(self) -> bool:
        """Whether the text alone says what the kernel does. A user's dialect might change."""
        return not self.dialects

    def lines_of(self, path: str) -> list[str]:
        return self.text.splitlines() if path == self.file else linecache.getlines(path)


class LaunchExample(NamedTuple):
    """The launch that a job compiles for, so that passes may make assumptions about it."""

    values: Callable[[Interface, Layout, Mapping[int, Any]], Values | None]
    """Gives the launch's values from the objects that the reads found, or None if it cannot."""
    may_fix_constants: bool


@dataclass(frozen=True, eq=False, repr=False)
class Job:
    """A request to compile one kernel. `arguments` has an example or a type for each parameter."""

    source: PythonFunction | SavedIr
    arguments: Mapping[str, Any]
    options: Options
    pipeline: Pipeline
    target: Target | Callable[[Interface], Target]
    """A launch passes a function, since its target depends on which arrays capture finds."""
    domain: Domain | None = None
    """None for a launch with a grid and a block."""
    readable: bool = False
    """Whether to keep the stages, the LLVM IR and the assembly."""
    observer: Callable[[Stage], None] | None = None
    """Is called with each stage as soon as it exists, so it sees them even if a later one fails."""
    array_types: Mapping[str, ArrayType] = field(default_factory=dict[str, ArrayType])
    """Types to compile for in place of the examples' more specific ones, by each array's path."""
    launch: LaunchExample | None = None
    """None for general code, which takes any launch whose arguments have the right types."""
    threads: int | None = None
    """The size of the launch's blocks. Even general code with tiles is only for one size."""
    specific_target: Callable[[Interface], Target | None] | None = None
    """With a function as `target`, this gives the target that has all features of that device."""
    found: dict[int, Any] = field(default_factory=dict[int, Any])
    """An output: the host object that each read found, by the read's index.

    Another thread may rebind a name at any time, and the compiled code is right for these objects.
    """


@dataclass(frozen=True, eq=False, repr=False)
class Artifact:
    """A compiled kernel, with all that a launch needs."""

    name: str
    symbol: str
    target: Target
    options: Options
    layout: Layout
    walk: Walk | None
    interface: Interface
    sites: tuple[Site, ...]
    prints: bool
    recursive: bool
    cooperative: bool
    """Whether all its blocks have to be resident at once."""
    spins: bool
    """Whether a thread may wait for another in a loop."""
    assumptions: Assumptions
    shared_bytes: int
    assembler_log: str
    binary: bytes | None
    no_binary_reason: str
    asm: str
    llvm_ir: str
    stages: tuple[Stage, ...]
    sources: Mapping[str, str]
    """The path behind each short file name in the stages."""
    source_lines: Mapping[str, Sequence[str]]
    """The text of each of those files when it was compiled, if the stages were kept."""
    remarks: tuple[Diagnostic, ...]
    back_end_times: Sequence[tuple[str, float]] = ()
    """The seconds that LLVM took after the last stage, and then any assembler."""
    portable: bool = True
    """Whether equal reads in another process imply the same code, so that it may be cached."""


class Failure(NamedTuple):
    """What a compile had done when it raised `CompileError`, for the report."""

    name: str
    target: Target | None
    step: str
    """The pass or other step that failed."""
    stages: Sequence[Stage]
    sources: Mapping[str, str]
    lines_of: Callable[[str], Sequence[str]]
    errors: Sequence[Diagnostic]
