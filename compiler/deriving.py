"""The compiler's steps for a gradient: capture a kernel once, and derive kernels from that IR."""

import inspect
from collections.abc import Collection
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp

from ..core.abi.layout import Parameter
from ..core.errors import refusal
from ..dialects import module as header
from ..dialects.io.text import print_module
from ..passes.gradients.differentiate import AddedNames, Differentiate, added_names
from ..passes.gradients.expand import expand_gradients
from ..passes.gradients.footprint import Footprint, footprint_of
from .driver import apply_passes, captured_module, name_of
from .job import Job, SavedIr, Stage
from .pass_lookup import entry_of, instance_of, is_registered
from .pass_runner import compiling
from .pipeline import Pipeline, entries_of

_FIRST_STEPS = ("validate", "lower-builtins")
_ADDED_STEPS = ("hoist-loads", "aggregate-atomics")


class Derived(NamedTuple):
    """A derived kernel before its optimisation. It takes every parameter by keyword."""

    saved: SavedIr
    pipeline: Pipeline
    """The passes that it still has to go through."""
    parameters: tuple[Parameter, ...]
    names: AddedNames
    footprint: Footprint
    stages: tuple[Stage, ...]


class Original:
    """The IR of a kernel as it is just before `differentiate`, and the passes that remain."""

    def __init__(self, job: Job) -> None:
        self._name, self._stages = name_of(job), list[Stage]()
        self._observers: Any = [self._stages.append] if job.readable else []
        first, self._rest = _split(job.pipeline)
        with compiling(self._name, []):
            self._module = captured_module(job)
            apply_passes(self._module, first, self._observers)
            self.text = f"{self._rest}\n{print_module(self._module)}"
            """Equal texts give equal derived kernels."""
        self.parameters = header.layout_of(self._module).parameters

    def footprint(self, aliased: Collection[str]) -> Footprint:
        with compiling(self._name, []):
            expand_gradients(module := self._module.clone())
            return footprint_of(module, aliased)

    def derive(self, options: Differentiate) -> Derived:
        """Returns the derived kernel, or raises `CompileError`."""
        stages = list[Stage]()
        with compiling(self._name, []):
            module = self._module.clone()
            apply_passes(
                module, Pipeline((entry_of(options),)), [stages.append] * len(self._observers)
            )
            parameters = tuple(header.layout_of(module).parameters)
            return Derived(
                _by_keyword(module, f"{self._name}_vjp"),
                self._rest,
                parameters,
                added_names(each.name for each in self.parameters),
                footprint_of(module, options.aliased),
                (*self._stages, *stages[1:]),
            )


def _split(pipeline: Pipeline) -> tuple[Pipeline, Pipeline]:
    """Returns the passes to run before `differentiate`, and those to run after it."""
    entries, names = entries_of(pipeline), pipeline.names
    at = 0
    while at < len(names) and names[at] in _FIRST_STEPS:
        at += 1
    at = names.index("expand-gradients") if "expand-gradients" in names else at
    for entry in entries[at:]:
        if not is_registered(instance_of(entry)):
            message = f"a gradient would not follow what the pass `{entry.name}` does to the kernel"
            raise refusal("E0411", message, "insert the pass before `expand-gradients`")
    rest = Pipeline(entries[at:])
    for name in _ADDED_STEPS if "legalize-atomics" in rest.names else ():
        rest = rest.insert_before("legalize-atomics", name, occurrence=0)
    return Pipeline(entries[:at]), rest


def _by_keyword(module: ModuleOp, name: str) -> SavedIr:
    """Makes a module take its parameters by keyword, and wraps it as the source of a kernel."""
    header.set_signature(module, inspect.Signature())
    header.set_texts(
        module, header.BY_KEYWORD, [p.name for p in header.layout_of(module).parameters]
    )
    module.attributes.pop(header.CONSTANTS, None)
    return SavedIr(
        print_module(module),
        "<gradient>",
        (),
        name=name,
        signature=inspect.Signature(),
        options=header.options_of(module),
        target=header.target_of(module),
        target_is_fixed=header.TARGET_FIXED in module.attributes,
        is_lowered=False,
        has_assumptions=False,
        module=module,
    )
