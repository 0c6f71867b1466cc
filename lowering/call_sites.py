"""Finds out through which calls the inlined code in some assembly came, for the report."""

from ..core.targets.ptx_versions import version_of
from ..core.targets.target import Target
from .families import FAMILIES
from .llvm.api import binding


def commented_assembly(llvm_ir: str, assembly: str, target: Target) -> str:
    """Emits optimised LLVM IR again, with a comment on each `.loc` that lists its call sites."""
    version = version_of(assembly) if target.assembly == "ptx" else 0
    machine = FAMILIES[target.family].machine(target, version)[0]
    machine.set_asm_verbosity(True)
    with binding.create_context() as context, binding.parse_assembly(llvm_ir, context) as module:
        return machine.emit_assembly(module)
