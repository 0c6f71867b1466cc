"""Chooses the processor and the PTX version that LLVM generates code for.

NVIDIA releases GPUs before LLVM knows them, and LLVM aborts on most code for an unknown processor.
PTX is forward compatible, so such a GPU gets the code of an older one under its own header. Neither
table here needs a new entry for a new GPU.
"""

from ...core.errors import refusal
from ...core.targets.target import TARGETS, Target
from ..bitcode.trial import Processor

_LLVM_CAPABILITIES = (
    *(50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 88, 89, 90),
    *(100, 101, 103, 110, 120, 121),
)
"""The compute capabilities that LLVM 22 knows, times ten."""
_LLVM_PTX_VERSIONS = (*range(40, 44), 50, *range(60, 66), *range(70, 79), *range(80, 89), 90)
"""The PTX versions that LLVM 22 knows, times ten."""


def processor_for(target: Target, ptx_version: int) -> Processor:
    """Returns the newest processor and PTX version that LLVM knows, up to those given.

    `ptx_version` is checked, since it comes from a lowered module, which may have been edited.
    """
    is_known = ptx_version in _LLVM_PTX_VERSIONS or ptx_version == target.isa_version
    if not is_known or ptx_version < target.isa_version:
        message = f"PTX {ptx_version / 10} is not a version for {target.name}"
        raise refusal("E0507", message, "edit a stage before `lower-to-llvm` instead")
    version = max(each for each in _LLVM_PTX_VERSIONS if each <= ptx_version)
    if target.capability not in _LLVM_CAPABILITIES:
        older = [TARGETS[f"sm_{each}"] for each in _LLVM_CAPABILITIES if each < target.capability]
        target = [each for each in older if each.isa_version <= version][-1]
    return Processor(f"sm_{target.capability}", f"+ptx{version}")
