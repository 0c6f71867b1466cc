"""Compiles a lowered module to AMD GPU assembly, and to a code object that HIP can load."""

import subprocess
import tempfile
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ...core.errors import refusal
from ...core.targets import rocm
from ...core.targets.target import Target
from ..backend import LibraryCache, Machine
from ..bitcode.linking import link
from ..bitcode.trial import Processor
from ..facts import Facts
from ..llvm.api import binding, option
from ..llvm.optimise import load, optimise
from .export_policy import EXPORT_POLICY
from .rocm import linkage_for

_INSTALL = "install LLVM's `lld`, or set ROCM_PATH to a ROCm that has it"


def machine_for(target: Target, _: int) -> tuple[Any, Processor]:
    processor, amdgcn = (
        linkage_for(target).processor,
        binding.Target.from_triple("amdgcn-amd-amdhsa"),
    )
    return amdgcn.create_target_machine(
        *processor, opt=3, reloc="pic", codemodel="small"
    ), processor


def generate(
    module: ModuleOp, target: Target, facts: Facts, readable: bool, cache: LibraryCache
) -> Machine:
    linkage, machine = linkage_for(target), machine_for(target, facts.isa_version)[0]
    # Code object version 5 is the first that passes a kernel the size of its grid. LLVM's default,
    # version 6, would need a newer ROCm.
    version = option("amdhsa-code-object-version", "5", default="6")
    with version, load(module, machine, EXPORT_POLICY, lines=True) as loaded:
        link(module, loaded.module, loaded.context, linkage, cache)
        code = loaded.module
        code.get_function(facts.symbol).visibility = "protected"
        optimise(loaded, machine, vectorise=False)
        llvm_ir = str(code) if readable else ""
        with code.clone() as copy:  # emitting code modifies the module
            assembly, relocatable = machine.emit_assembly(copy), machine.emit_object(code)
    metadata = assembly.rpartition("amdhsa.kernels:")[2]
    if (linker := rocm.linker()) is None:
        return Machine(llvm_ir, assembly, None, f"`ld.lld` is not installed: {_INSTALL}", metadata)
    return Machine(llvm_ir, assembly, _shared_object(linker, relocatable), log=metadata)


def _shared_object(linker: str, relocatable: bytes) -> bytes:
    """Links an object file into a shared object, which is the form that HIP loads."""
    with tempfile.TemporaryDirectory(prefix="fencepost-") as folder:
        Path(folder, "kernel.o").write_bytes(relocatable)
        command = [linker, "-shared", "--no-undefined", "kernel.o", "-o", "kernel.hsaco"]
        try:
            subprocess.run(command, cwd=folder, capture_output=True, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            output = getattr(error, "stderr", b"").decode(errors="replace").strip() or str(error)
            raise refusal(
                "E0504", f"{linker} cannot link the code object", _INSTALL, output
            ) from None
        return Path(folder, "kernel.hsaco").read_bytes()
