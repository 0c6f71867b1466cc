"""A lowered module to PTX, and PTX to a cubin."""

import importlib
import re
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ...core.errors import refusal
from ...core.targets import Target
from ..arithmetic import library_functions
from ..backend import LibraryCache, Machine
from ..facts import Facts
from ..llvm_api import binding
from ..optimise import load, optimise
from .libdevice import PREFIX, link_libdevice, pruned_functions
from .ptxas_faults import avoid_ptxas_faults
from .signed_zeros import keep_signed_zeros

_VERSIONS = (*range(40, 44), 50, *range(60, 66), *range(70, 79), *range(80, 89), 90)


def _machine(name: str, version: int) -> Any:
    """A new one each time: it numbers calls, so a used one would give the same kernel other PTX."""
    nvptx = binding.Target.from_triple("nvptx64-nvidia-cuda")
    return nvptx.create_target_machine(name, f"+ptx{version}", opt=3, codemodel="default")


def generate(
    module: ModuleOp, target: Target, facts: Facts, readable: bool, cache: LibraryCache
) -> Machine:
    if facts.isa_version not in _VERSIONS or facts.isa_version < target.isa_version:
        message = f"PTX {facts.isa_version / 10} is not a version for {target.name}"
        raise refusal("E0507", message, "edit a stage before `lower-to-llvm` instead")
    machine = _machine(target.name, facts.isa_version)
    with load(module, machine, lines=True) as (loaded, context):
        link_libdevice(loaded, machine, context, cache)
        optimise(loaded, machine, vectorise=False)
        llvm_ir = str(loaded) if readable else ""
        # Each function numbers its registers afresh.
        functions = re.split(r"(?<=\n}\n)", machine.emit_assembly(loaded))
    ptx = "".join(keep_signed_zeros(avoid_ptxas_faults(function)) for function in functions)
    try:
        cubin, log = _assemble(ptx, target)
    except _NoAssemblerError as error:
        return Machine(llvm_ir, ptx, None, str(error))
    return Machine(llvm_ir, ptx, cubin, log=log)


def prepare_library(cache: LibraryCache) -> int:
    return len(
        pruned_functions([PREFIX + name for name in library_functions()], cache, reuse=False)
    )


class _NoAssemblerError(Exception):
    """The driver will have to assemble the PTX."""


def _assemble(ptx: str, target: Target) -> tuple[bytes, str]:
    try:
        linker: Any = importlib.import_module("cuda.bindings.nvjitlink")
        version = ".".join(map(str, linker.version()))
    except (ImportError, RuntimeError) as error:
        raise _NoAssemblerError(
            "nvJitLink is not installed (the `nvidia-nvjitlink` wheel)"
        ) from error
    options = [f"-arch={target.name}", "-lineinfo", "-Xptxas=-v", "-verbose", "-no-cache"]
    try:
        handle = linker.create(len(options), options)
    except linker.nvJitLinkError as error:
        raise _NoAssemblerError(f"nvJitLink {version} does not know {target.name}") from error

    def fetch(what: str) -> bytearray:
        data = bytearray(getattr(linker, f"get_{what}_size")(handle))
        getattr(linker, f"get_{what}")(handle, data)
        return data

    try:
        data = ptx.encode() + b"\0"
        linker.add_data(handle, linker.InputType.PTX, data, len(data), "kernel")
        linker.complete(handle)
        return bytes(fetch("linked_cubin")), fetch("info_log").decode(errors="replace")
    except linker.nvJitLinkError:
        log = fetch("error_log").decode(errors="replace").strip("\0\n")
        help = "check any inline assembly and passes of your own; without those, please report this"
        raise refusal("E0504", f"nvJitLink {version} rejects the PTX", help, log) from None
    finally:
        linker.destroy(handle)
