"""Compiles a lowered module to an object file for the host CPU, or for a named x86-64 model."""

import functools
import re
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ...core.errors import refusal
from ...core.targets.target import CPU_TARGET, Target
from ..backend import LibraryCache, Machine
from ..bitcode.linking import Linkage, link
from ..bitcode.trial import Processor
from ..facts import Facts
from ..llvm.api import binding
from ..llvm.optimise import load, optimise
from . import host
from .export_policy import EXPORT_POLICY


@functools.cache
def _processor(target: Target) -> Processor:
    """Returns LLVM's model and feature string for a CPU target."""
    if target is CPU_TARGET:
        model, features = host.model(), host.features()
    elif host.level():
        # Tune for the model, but use only the instructions of its x86-64 level, since the level is
        # what a launch checks.
        allowed = [
            name for n, names in host.LEVELS.items() if n <= target.capability for name in names
        ]
        model, features = (
            target.name.removeprefix("cpu:"),
            {n: n in allowed for n in host.features()},
        )
    else:
        message = f"{target.name} is an x86-64 model, and this machine is {host.triple()}"
        raise refusal("E0501", message, 'compile on a machine of that kind, or use "cpu"')
    return Processor(model, ",".join("-+"[has] + name for name, has in sorted(features.items())))


@functools.cache
def _machine(target: Target) -> Any:
    model, features = _processor(target)
    # These extensions flush subnormals to zero when they convert to bfloat16. NumPy keeps them.
    features = re.sub(r"\+(?=avx512bf16|avxneconvert)", "-", features)
    # The JIT may place code and constants gigabytes apart, and would abort in the small code model.
    return binding.Target.from_triple(host.triple()).create_target_machine(
        model, features, opt=3, reloc="static", codemodel="large"
    )


def machine_for(target: Target, _: int) -> tuple[Any, Processor]:
    return _machine.__wrapped__(target), Processor(_processor(target)[0], "")


def generate(
    module: ModuleOp, target: Target, facts: Facts, readable: bool, cache: LibraryCache
) -> Machine:
    machine = _machine(target)
    with load(module, machine, EXPORT_POLICY, lines=readable) as loaded:
        link(module, loaded.module, loaded.context, Linkage(_processor(target)), cache)
        optimise(loaded, machine, vectorise=True)
        code = loaded.module
        if not readable:
            return Machine("", "", machine.emit_object(code))
        with code.clone() as copy:  # emitting code modifies the module
            return Machine(str(code), machine.emit_assembly(copy), machine.emit_object(code))
