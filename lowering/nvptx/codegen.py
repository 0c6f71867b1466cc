"""A lowered module to PTX, and PTX to a cubin."""

import functools
import importlib
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ...core.errors import refusal
from ...core.targets import Target
from ..backend import Machine
from ..facts import Facts
from ..llvm_api import binding
from ..optimise import load, optimise
from .libdevice import link_libdevice
from .ptxas_faults import avoid_ptxas_faults


@functools.cache
def _machine(name: str, version: int) -> Any:
    nvptx = binding.Target.from_triple("nvptx64-nvidia-cuda")
    return nvptx.create_target_machine(name, f"+ptx{version}", opt=3, codemodel="default")


def generate(module: ModuleOp, target: Target, facts: Facts, readable: bool) -> Machine:
    machine, context = _machine(target.name, facts.isa_version), binding.create_context()
    loaded = load(module, machine, context)
    link_libdevice(loaded, machine, context)
    optimise(loaded, machine, vectorise=False)
    llvm_ir = str(loaded) if readable else ""
    ptx = avoid_ptxas_faults(machine.emit_assembly(loaded))
    try:
        cubin, log = _assemble(ptx, target)
    except _NoAssemblerError as error:
        return Machine(llvm_ir, ptx, None, str(error))
    return Machine(llvm_ir, ptx, cubin, log=log)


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
    options = [f"-arch={target.name}", "-Xptxas=-v", "-verbose", "-no-cache"]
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
        help = "if the pipeline is the default one, this is a fault in fencepost: please report it"
        raise refusal("E0504", f"nvJitLink {version} rejects the PTX", help, log) from None
    finally:
        linker.destroy(handle)
