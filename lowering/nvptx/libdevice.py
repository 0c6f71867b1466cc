"""NVIDIA's math library, which comes as LLVM bitcode."""

import functools
import hashlib
import importlib
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from ...core.errors import refusal
from ..backend import LibraryCache
from ..llvm_api import binding

_HELP = "install the `nvidia-nvvm` wheel, or set CUDA_HOME to a CUDA toolkit"
PREFIX = "__nv_"


class _Library(NamedTuple):
    path: str
    bitcode: bytes
    digest: str


def find_libdevice() -> str | None:
    pathfinder: Any = importlib.import_module("cuda.pathfinder")
    try:
        return pathfinder.find_bitcode_lib("device")
    except pathfinder.BitcodeLibNotFoundError:
        return None


@functools.cache
def _library() -> _Library:
    path = find_libdevice()
    if path is None:
        message = "this kernel calls a math function, and NVIDIA's libdevice is not installed"
        raise refusal("E0504", message, _HELP)
    try:
        bitcode = Path(path).read_bytes()
    except OSError as error:
        raise refusal("E0504", f"cannot read libdevice at {path}", _HELP, str(error)) from None
    return _Library(path, bitcode, hashlib.sha256(bitcode).hexdigest())


_pruned: dict[tuple[str, str], bytes] = {}


def pruned_functions(wanted: Collection[str], cache: LibraryCache, *, reuse: bool) -> list[bytes]:
    """Each function with all that it calls. They are the same for every NVIDIA GPU.

    With `reuse`, those that this process has met already are not looked for on disk.
    """
    library = _library()
    found = {
        name: _pruned.get((library.digest, name)) if reuse else None for name in sorted(wanted)
    }
    found = {name: bitcode or cache.get(library.digest, name) for name, bitcode in found.items()}
    if missing := [name for name, bitcode in found.items() if bitcode is None]:
        # The whole library is slow to parse, so that is done once.
        together = _keep_only(library.bitcode, missing, library.path)
        for name in missing:
            found[name] = bitcode = _keep_only(together, [name], library.path)
            cache.put(library.digest, name, bitcode)
    _pruned.update({(library.digest, name): bitcode for name, bitcode in found.items() if bitcode})
    return [bitcode for bitcode in found.values() if bitcode]


def link_libdevice(module: Any, machine: Any, context: Any, cache: LibraryCache) -> None:
    """Gives `module` private copies of the library functions that it calls, if it calls any."""
    wanted = [f.name for f in module.functions if f.is_declaration and f.name.startswith(PREFIX)]
    if not wanted:
        return
    own = {each.name for each in (*module.functions, *module.global_variables)} - {*wanted}
    for bitcode in pruned_functions(wanted, cache, reuse=True):
        library = binding.parse_bitcode(bitcode, context)
        library.triple, library.data_layout = machine.triple, str(machine.target_data)
        module.link_in(library)
    for each in (*module.functions, *module.global_variables):
        if each.name not in own and not each.is_declaration:
            each.linkage = "internal"


def _keep_only(bitcode: bytes, wanted: Collection[str], path: str) -> bytes:
    with binding.create_context() as context:
        try:
            library = binding.parse_bitcode(bitcode, context)
        except RuntimeError as error:
            raise refusal("E0504", f"cannot read libdevice at {path}", _HELP, str(error)) from None
        with library:
            _prune(library, wanted, path)
            return library.as_bitcode()


def _prune(library: Any, wanted: Collection[str], path: str) -> None:
    defined = [f for f in (*library.functions, *library.global_variables) if not f.is_declaration]
    if missing := {*wanted} - {each.name for each in defined}:
        raise refusal("E0504", f"the libdevice at {path} has no `{min(missing)}`", _HELP)
    # With these linkages, what two functions both use is linked into a kernel once.
    for each in defined:
        each.linkage = "weak_odr" if each.name in wanted else "linkonce_odr"
    machine = binding.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine()
    builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(0))
    passes = binding.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(library, builder)
