"""Hands a lowered module to LLVM."""

from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp

from ...core.errors import refusal
from .api import binding, parsing
from .export import export

_LONG = 12_000
"""Instructions. The time of some passes of `-O3` grows as the square of a function's length."""


class Loaded(NamedTuple):
    module: Any
    context: Any
    is_long: bool


@contextmanager
def load(module: ModuleOp, machine: Any, *, lines: bool) -> Generator[Loaded]:
    """The verified LLVM module, and its context. Emitting an invalid one would abort the process.

    They are freed here, since the garbage collector might free the context first, and crash.
    """
    text = str(export(module, machine.triple, str(machine.target_data), lines=lines))
    with binding.create_context() as context, ExitStack() as stack:
        try:
            with parsing():
                loaded = stack.enter_context(binding.parse_assembly(text, context))
            loaded.verify()
        except RuntimeError as error:
            help = "check any passes and edits of your own; without those, please report this"
            note = str(error).strip()[:2000]
            raise refusal("E0503", "LLVM rejects the lowered module", help, note) from None
        yield Loaded(loaded, context, is_long=text.count("\n  ") > _LONG)


def optimise(loaded: Loaded, machine: Any, *, vectorise: bool) -> None:
    """Runs LLVM's `-O3` pipeline, or `-O1` on a long module."""
    tuning = binding.create_pipeline_tuning_options(speed_level=1 if loaded.is_long else 3)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = vectorise
    builder = binding.create_pass_builder(machine, tuning)
    manager = builder.getModulePassManager()
    try:
        manager.run(loaded.module, builder)
    finally:
        # llvmlite 0.50 never frees a manager, since its base classes are in the wrong order.
        binding.newpassmanagers.NewPassManager._dispose(manager)
        manager.detach()
