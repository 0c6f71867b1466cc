"""Hands a lowered module to LLVM."""

from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ..core.errors import refusal
from .export import export
from .llvm_api import binding


def load(module: ModuleOp, machine: Any, context: Any) -> Any:
    """The verified LLVM module. Optimising or emitting an invalid one would abort the process."""
    text = str(export(module, machine.triple, str(machine.target_data)))
    try:
        loaded = binding.parse_assembly(text, context)
        loaded.verify()
    except RuntimeError as error:
        help = "if the pipeline is the default one, this is a fault in fencepost: please report it"
        raise refusal(
            "E0503", "LLVM rejects the lowered module", help, str(error).strip()
        ) from None
    return loaded


def optimise(module: Any, machine: Any, *, vectorise: bool) -> None:
    """Runs LLVM's `-O3` pipeline."""
    tuning = binding.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = vectorise
    builder = binding.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(module, builder)
