"""Compiles a lowered module to PTX, and assembles the PTX into a cubin."""

import re
import time
from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ...core.errors import CompileError
from ...core.targets.ptx_versions import OLDEST_RELEASE, version_of, with_version
from ...core.targets.resources import resources_in
from ...core.targets.target import Target
from ...dialects.module import tiling_of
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

_LIMITS, _LIMITS_WITH_TILES, _MAX_SPILLED_BYTES = (32,), (32, 64), 16
_OUT_OF_PREDICATES = "Register allocation failed with register count of '7'"
_COPY_CALLEES, _COPIES_CALLEES = "-Xptxas=--enable-func-clone-sc=true", (13, 3)
_OTHERS_FUNCTIONS = re.compile(r"\.func +(\([^)]*\) *)?__internal_")
"""Libdevice's own functions. Ours may be recursive, or were split off to save compile time."""
_LATER_VERSION = re.compile(r"requires PTX ISA \.version (\d+)\.(\d)")


def machine_for(target: Target, ptx_version: int) -> tuple[Any, Processor]:
    """Returns a new target machine. It numbers call sites, so reusing one would change the PTX."""
    processor = processor_for(target, ptx_version)
    nvptx = binding.Target.from_triple("nvptx64-nvidia-cuda")
    # Level 3 only adds a second round of value numbering, which is slow on long kernels.
    return nvptx.create_target_machine(*processor, opt=2, codemodel="default"), processor


def generate(
    module: ModuleOp, target: Target, facts: Facts, readable: bool, cache: LibraryCache
) -> Machine:
    machine, processor = machine_for(target, facts.isa_version)
    with load(module, machine, EXPORT_POLICY, lines=True) as loaded:
        linkage = Linkage(processor, [LIBDEVICE], emits_objects=False)
        link(module, loaded.module, loaded.context, linkage, cache)
        optimise(loaded, machine, vectorise=False)
        llvm_ir = str(loaded.module) if readable else ""
        ptx = keep_signed_zeros(machine.emit_assembly(loaded.module), binding.llvm_version_info[0])
    ptx = with_target(with_version(ptx, facts.isa_version), target.name)
    limits = _LIMITS_WITH_TILES if tiling_of(module).threads else _LIMITS
    started = time.perf_counter()
    try:
        ptx, cubin, log = _assemble_until_accepted(ptx, target, limits)
        reason = ""
    except NoAssemblerError as error:
        cubin, log, reason = None, "", str(error)
    seconds = (time.perf_counter() - started) * bool(cubin)
    # Any driver or the user's own ptxas may assemble this PTX, so it gets every workaround.
    return Machine(llvm_ir, avoid_ptxas_faults(ptx, OLDEST_RELEASE), cubin, reason, log, seconds)


def _assemble_until_accepted(
    ptx: str, target: Target, limits: Sequence[int]
) -> tuple[str, bytes, str]:
    """Assembles the PTX, and retries after the errors that an edit can fix.

    Returns the edited PTX, the cubin and the assembler's log.
    """
    release, has_spared = assembler().version, False
    while True:
        try:
            return ptx, *_assemble_for_occupancy(avoid_ptxas_faults(ptx, release), target, limits)
        except CompileError as error:
            # Only the assembler knows which PTX version a user's inline assembly needs.
            needed = max((int(a + b) for a, b in _LATER_VERSION.findall(str(error))), default=0)
            if needed > version_of(ptx):
                ptx = with_version(ptx, needed)
            elif _OUT_OF_PREDICATES in str(error) and not has_spared:
                ptx, has_spared = spare_a_predicate(ptx), True
            else:
                raise


def _assemble_for_occupancy(ptx: str, target: Target, limits: Sequence[int]) -> tuple[bytes, str]:
    """Assembles the PTX, with a limit on registers if that raises occupancy and hardly spills.

    With more than 32 registers, a multiprocessor holds one block of 1,024 threads instead of two,
    and idles at every barrier. So a kernel that has a barrier and no launch bounds, and that needs
    up to eight registers more than a limit, is assembled again under it. A kernel with tiles has
    few blocks that each load much, so one more block matters at 64 registers too.
    """
    cubin, log = _assemble(ptx, target)
    used = resources_in(log)
    may_limit = "barrier.sync" in ptx and ".maxntid" not in ptx
    for limit in (x for x in limits if may_limit and used and 0 < used.registers - x <= 8):
        try:
            smaller, smaller_log = _assemble(ptx, target, f"-maxrregcount={limit}")
        except CompileError:  # a single instruction may need more
            continue
        limited = resources_in(smaller_log)
        if limited and limited.spill_store_bytes <= _MAX_SPILLED_BYTES:
            return smaller, smaller_log
    return cubin, log


def _assemble(ptx: str, target: Target, *extra_options: str) -> tuple[bytes, str]:
    """nvJitLink assembles relocatable code, where the slow path of a float division is a call that
    takes about ten registers. A private copy of the callee costs none, as in a whole program."""
    tool = assembler()
    can_copy = tool.version >= _COPIES_CALLEES and ".func" not in _OTHERS_FUNCTIONS.sub("", ptx)
    return tool.assemble(ptx, target.name, *[_COPY_CALLEES] * can_copy, *extra_options)
