"""The back end of each family of targets."""

from collections.abc import Callable
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from ..core.targets import Target
from .backend import Backend, Machine
from .cpu import backend as cpu_backend
from .cpu import codegen as cpu_codegen
from .facts import Facts
from .nvptx import backend as nvptx_backend
from .nvptx import codegen as nvptx_codegen


class Family(NamedTuple):
    backend: Callable[[Target], Backend]
    generate: Callable[[ModuleOp, Target, Facts, bool], Machine]
    """The last argument asks for the LLVM IR and the assembly even where a launch needs neither."""


FAMILIES = {
    "cpu": Family(cpu_backend.CpuBackend, cpu_codegen.generate),
    "nvptx": Family(nvptx_backend.NvptxBackend, nvptx_codegen.generate),
}
