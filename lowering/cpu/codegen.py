"""A lowered module to an object file for this machine."""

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
    if target is CPU_TARGET:
        model, features = host.model(), host.features()
    elif host.level():
        # Tuned for the model, but with only its level's instructions, which a launch can check for.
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
    # These convert to bfloat16 with subnormals flushed to zero, which NumPy does not.
    features = re.sub(r"\+(?=avx512bf16|avxneconvert)", "-", features)
    # The loader may put code and constants gigabytes apart, and would abort in the small model.
    return binding.Target.from_triple(host.triple()).create_target_machine(
        model, features, opt=3, reloc="static", codemodel="large"
    )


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
        with code.clone() as copy:  # emitting code changes a module
            return Machine(str(code), machine.emit_assembly(copy), machine.emit_object(code))
