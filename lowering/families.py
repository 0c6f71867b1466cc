"""The back end of each family of targets."""

from collections.abc import Callable
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from ..core.settings import Options
from ..core.targets import Target
from .backend import Backend, LibraryCache, Machine
from .cpu import backend as cpu_backend
from .cpu import codegen as cpu_codegen
from .facts import Facts
from .nvptx import backend as nvptx_backend
from .nvptx import codegen as nvptx_codegen


class Family(NamedTuple):
    backend: Callable[[Target, Options], Backend]
    generate: Callable[[ModuleOp, Target, Facts, bool, LibraryCache], Machine]
    """The bool asks for the LLVM IR and the assembly even where a launch needs neither."""
    prepare_library: Callable[[LibraryCache], int] = lambda _: 0
    """Puts every function of its device library in the cache, and says how many there are."""


FAMILIES = {
    "cpu": Family(cpu_backend.CpuBackend, cpu_codegen.generate),
    "nvptx": Family(
        nvptx_backend.NvptxBackend, nvptx_codegen.generate, nvptx_codegen.prepare_library
    ),
}
