"""The back end of each family of targets."""

from collections.abc import Callable
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp

from ..core.settings import Options
from ..core.targets.target import Target
from .amdgcn import backend as amdgcn_backend
from .amdgcn import codegen as amdgcn_codegen
from .amdgcn.rocm import OCML
from .backend import Backend, LibraryCache, Machine
from .bitcode.libraries import DeviceLibrary
from .bitcode.trial import Processor
from .cpu import backend as cpu_backend
from .cpu import codegen as cpu_codegen
from .facts import Facts
from .nvptx import backend as nvptx_backend
from .nvptx import codegen as nvptx_codegen
from .nvptx.libdevice import LIBDEVICE
from .rules.arithmetic import LIBRARY_FUNCTIONS


class Family(NamedTuple):
    """How to lower and compile for one family of targets."""

    backend: Callable[[Target, Options], Backend]
    generate: Callable[[ModuleOp, Target, Facts, bool, LibraryCache], Machine]
    """Compiles a lowered module. The bool asks for the text of the LLVM IR and the assembly too."""
    machine: Callable[[Target, int], tuple[Any, Processor]]
    """Gives a new target machine of LLVM's and its processor, for a version of the assembly."""
    library: DeviceLibrary | None = None
    """The library of its math functions, or None if they come from the host process."""
    more_functions: tuple[str, ...] = ()
    """The functions of that library which its back end calls for reasons of its own."""

    def prepare_library(self, cache: LibraryCache) -> int:
        """Puts every math function in the cache, and returns how many there are."""
        if (library := self.library) is None:
            return 0
        names = *LIBRARY_FUNCTIONS, *self.more_functions
        symbols = [library.symbol(name, bits) for name in names for bits in (32, 64)]
        return len(library.pieces(symbols, cache, reuse=False))


FAMILIES = {
    "cpu": Family(cpu_backend.CpuBackend, cpu_codegen.generate, cpu_codegen.machine_for),
    "nvptx": Family(
        nvptx_backend.NvptxBackend,
        nvptx_codegen.generate,
        nvptx_codegen.machine_for,
        LIBDEVICE,
        ("sincos",),
    ),
    "amdgcn": Family(
        amdgcn_backend.AmdgcnBackend, amdgcn_codegen.generate, amdgcn_codegen.machine_for, OCML
    ),
}
