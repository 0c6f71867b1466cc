"""A lowered module to PTX, and PTX to a cubin."""

import re
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ...core.errors import CompileError
from ...core.targets.ptx_versions import OLDEST_RELEASE, version_of, with_version
from ...core.targets.resources import resources_in
from ...core.targets.target import Target
from ..backend import LibraryCache, Machine
from ..bitcode.linking import Linkage, link
from ..bitcode.trial import Processor
from ..facts import Facts
from ..llvm.api import binding
from ..llvm.optimise import load, optimise
from .assembler import NoAssemblerError, assembler
from .export_policy import EXPORT_POLICY
from .libdevice import LIBDEVICE
from .processors import processor_for
from .ptxas_faults import avoid_ptxas_faults, spare_a_predicate
from .signed_zeros import keep_signed_zeros
from .text import with_target

_FEW_REGISTERS, _FEW_SPILLED_BYTES = 32, 16
_OUT_OF_PREDICATES = "Register allocation failed with register count of '7'"
_LATER_VERSION = re.compile(r"requires PTX ISA \.version (\d+)\.(\d)")


def _machine(processor: Processor) -> Any:
    """A new one each time: it numbers calls, so a used one would give the same kernel other PTX."""
    nvptx = binding.Target.from_triple("nvptx64-nvidia-cuda")
    # Level 3 only adds a second round of value numbering, which is slow on long kernels.
    return nvptx.create_target_machine(*processor, opt=2, codemodel="default")


def generate(
    module: ModuleOp, target: Target, facts: Facts, readable: bool, cache: LibraryCache
) -> Machine:
    processor = processor_for(target, facts.isa_version)
    machine = _machine(processor)
    with load(module, machine, EXPORT_POLICY, lines=True) as loaded:
        link(module, loaded.module, loaded.context, Linkage(processor, [LIBDEVICE]), cache)
        optimise(loaded, machine, vectorise=False)
        llvm_ir = str(loaded.module) if readable else ""
        ptx = keep_signed_zeros(machine.emit_assembly(loaded.module), binding.llvm_version_info[0])
    ptx = with_target(with_version(ptx, facts.isa_version), target.name)
    try:
        ptx, cubin, log = _assemble_until_accepted(ptx, target)
        reason = ""
    except NoAssemblerError as error:
        cubin, log, reason = None, "", str(error)
    # Any driver may get this text, and so may the user's own ptxas.
    return Machine(llvm_ir, avoid_ptxas_faults(ptx, OLDEST_RELEASE), cubin, reason, log)


def _assemble_until_accepted(ptx: str, target: Target) -> tuple[str, bytes, str]:
    """Returns the PTX with the changes that its refusals called for, the cubin and the log."""
    release, has_spared = assembler().version, False
    while True:
        try:
            return ptx, *_assemble_for_occupancy(avoid_ptxas_faults(ptx, release), target)
        except CompileError as error:
            # Only the assembler knows which version a user's instructions need.
            needed = max((int(a + b) for a, b in _LATER_VERSION.findall(str(error))), default=0)
            if needed > version_of(ptx):
                ptx = with_version(ptx, needed)
            elif _OUT_OF_PREDICATES in str(error) and not has_spared:
                ptx, has_spared = spare_a_predicate(ptx), True
            else:
                raise


def _assemble_for_occupancy(ptx: str, target: Target) -> tuple[bytes, str]:
    """With one register over 32, a multiprocessor holds one block of 1,024 threads and not two.

    It then idles at every barrier, so a kernel that has one is squeezed if it nearly fits.
    """
    cubin, log = _assemble(ptx, target)
    used = resources_in(log)
    may_squeeze = "barrier.sync" in ptx and ".maxntid" not in ptx
    if may_squeeze and used and _FEW_REGISTERS < used.registers <= _FEW_REGISTERS + 8:
        smaller, its_log = _assemble(ptx, target, f"-maxrregcount={_FEW_REGISTERS}")
        if (squeezed := resources_in(its_log)) and squeezed.spill_store_bytes <= _FEW_SPILLED_BYTES:
            return smaller, its_log
    return cubin, log


def _assemble(ptx: str, target: Target, *more: str) -> tuple[bytes, str]:
    return assembler().assemble(ptx, target.name, *more)
