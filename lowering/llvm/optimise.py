"""Parses the export of a lowered module with LLVM, and runs LLVM's optimiser on it."""

from collections.abc import Generator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp

from ...core.errors import refusal
from .api import binding, parsing
from .export import export
from .policy import ExportPolicy

_MAX_INSTRUCTIONS_AT_O3 = 12_000
"""Some passes of `-O3` take time quadratic in a function's length."""

MISCOMPILED_C_FUNCTIONS = ("fmod", "fmodf", "fmodl")
"""Functions that LLVM must treat as unknown.

LLVM 22 replaces a call of `fmod` with an instruction that promises a result other than NaN, even if
an operand can be NaN. Pull request 199284 of llvm-project corrects that.
"""


class LoadedModule(NamedTuple):
    """A module of `llvmlite.binding`, and the LLVM context that owns it."""

    module: Any
    context: Any
    is_long: bool


@contextmanager
def load(
    module: ModuleOp, machine: Any, policy: ExportPolicy, *, lines: bool
) -> Generator[LoadedModule]:
    """Exports `module` for a target machine, and yields it parsed and verified.

    Emitting code for an invalid module would abort the process. On exit the module is freed before
    its context, since the garbage collector might free them in the other order, and crash.
    """
    text = str(export(module, machine.triple, str(machine.target_data), policy, lines=lines))
    with binding.create_context() as context, ExitStack() as stack:
        try:
            with parsing():
                loaded = stack.enter_context(binding.parse_assembly(text, context))
            loaded.verify()
        except RuntimeError as error:
            help = "check any passes and edits of your own; without those, please report this"
            note = str(error).strip()[:2000]
            raise refusal("E0503", "LLVM rejects the lowered module", help, note) from None
        yield LoadedModule(loaded, context, is_long=text.count("\n  ") > _MAX_INSTRUCTIONS_AT_O3)


def optimise(loaded: LoadedModule, machine: Any, *, vectorise: bool) -> None:
    """Runs LLVM's `-O3` pipeline, or `-O1` on a long module."""
    for name in MISCOMPILED_C_FUNCTIONS:
        with suppress(NameError):  # the module does not call it
            loaded.module.get_function(name).add_function_attribute("nobuiltin")
    tuning = binding.create_pipeline_tuning_options(speed_level=1 if loaded.is_long else 3)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = vectorise
    builder = binding.create_pass_builder(machine, tuning)
    manager = builder.getModulePassManager()
    try:
        manager.run(loaded.module, builder)
    finally:
        # llvmlite 0.50 never frees a pass manager, since its base classes are in the wrong order.
        binding.newpassmanagers.NewPassManager._dispose(manager)
        manager.detach()
