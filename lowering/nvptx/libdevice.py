"""NVIDIA's math library, which comes as LLVM bitcode."""

import functools
import importlib
from pathlib import Path
from typing import Any

from ...core.errors import refusal
from ..llvm_api import binding

_HELP = "install the `nvidia-nvvm` wheel, or set CUDA_HOME to a CUDA toolkit"


def link_libdevice(module: Any, machine: Any, context: Any) -> None:
    """Gives `module` private copies of the library functions that it calls, if it calls any."""
    wanted = frozenset(
        f.name for f in module.functions if f.is_declaration and f.name.startswith("__nv_")
    )
    if wanted:
        library = binding.parse_bitcode(_pruned(wanted), context)
        library.triple, library.data_layout = machine.triple, str(machine.target_data)
        module.link_in(library)
        for name in wanted:
            module.get_function(name).linkage = "internal"


@functools.lru_cache(maxsize=256)
def _pruned(wanted: frozenset[str]) -> bytes:
    pathfinder: Any = importlib.import_module("cuda.pathfinder")
    try:
        path = pathfinder.find_bitcode_lib("device")
    except pathfinder.BitcodeLibNotFoundError:
        message = "this kernel calls a math function, and NVIDIA's libdevice is not installed"
        raise refusal("E0504", message, _HELP) from None
    with binding.create_context() as context:
        try:
            library = binding.parse_bitcode(Path(path).read_bytes(), context)
        except (OSError, RuntimeError) as error:
            raise refusal("E0504", f"cannot read libdevice at {path}", _HELP, str(error)) from None
        with library:
            return _keep_only(library, wanted, path)


def _keep_only(library: Any, wanted: frozenset[str], path: str) -> bytes:
    missing = set(wanted)
    for function in library.functions:
        if not function.is_declaration:
            missing.discard(function.name)
            function.linkage = "external" if function.name in wanted else "internal"
    if missing:
        raise refusal("E0504", f"the libdevice at {path} has no `{min(missing)}`", _HELP)
    machine = binding.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine()
    builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(0))
    passes = binding.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(library, builder)
    return library.as_bitcode()
