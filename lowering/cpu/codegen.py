"""A lowered module to an object file for this machine."""

import functools
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ...core.targets import Target
from ..backend import Machine
from ..facts import Facts
from ..llvm_api import binding
from ..optimise import load, optimise


@functools.cache
def _machine() -> Any:
    features = binding.get_host_cpu_features()
    # These convert to bfloat16 with subnormals flushed to zero, which NumPy does not.
    features.update({name: False for name in ("avx512bf16", "avxneconvert") if name in features})
    host = binding.Target.from_triple(binding.get_process_triple())
    # The loader may put code and constants gigabytes apart, and would abort in the small model.
    return host.create_target_machine(
        binding.get_host_cpu_name(), features.flatten(), opt=3, reloc="static", codemodel="large"
    )


def generate(module: ModuleOp, target: Target, facts: Facts, readable: bool) -> Machine:
    machine = _machine()
    with load(module, machine, lines=readable) as (loaded, _):
        optimise(loaded, machine, vectorise=True)
        if not readable:
            return Machine("", "", machine.emit_object(loaded))
        with loaded.clone() as copy:  # emitting code changes a module
            return Machine(str(loaded), machine.emit_assembly(copy), machine.emit_object(loaded))
