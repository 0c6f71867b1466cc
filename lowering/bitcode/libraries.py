"""Finds a vendor's device library, and extracts the functions that kernels call from it."""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from ...core.errors import refusal
from ..backend import LibraryCache
from ..llvm.api import binding
from .files import Bitcode, newest, open_bitcode, with_llvm_version

_pruned: dict[tuple[str, str], bytes] = {}
"""The functions that this process has extracted, by the library's digest and their name."""


@dataclass(frozen=True)
class DeviceLibrary:
    """A library that comes as bitcode, such as NVIDIA's libdevice."""

    name: str
    prefix: str
    """The prefix of all its functions' names."""
    suffixes: tuple[str, str]
    """The suffixes of its math functions' names, for 32-bit and for 64-bit floats."""
    copies: Callable[[], Sequence[str]]
    """Returns the paths of the installed copies."""
    remedy: str
    """The help line that tells a user how to install it."""
    beside: str | None = None
    """If set, `copies` finds another library, and this one is the file of this name beside it."""

    def symbol(self, name: str, bits: int) -> str:
        """Returns this library's name for a function of C's `math.h`, on floats of `bits` bits."""
        return self.prefix + name + self.suffixes[bits == 64]

    def find(self) -> Bitcode:
        """Opens the newest installed copy that LLVM can read, or raises `CompileError`."""
        if not (copies := self.copies()):
            message = f"this kernel calls a math function, and {self.name} is not installed"
            raise refusal("E0504", message, with_llvm_version(self.remedy))
        best = newest(copies, self.remedy)
        if self.beside is None:
            return best
        return open_bitcode(os.path.join(os.path.dirname(best.path), self.beside), self.remedy)

    def pieces(self, wanted: Collection[str], cache: LibraryCache, *, reuse: bool) -> list[bytes]:
        """Returns one bitcode module for each wanted function, with everything that it calls.

        The modules are the same for every model of GPU, and are kept in `cache`. With `reuse`,
        those that this process has already loaded are taken from memory instead.
        """
        library = self.find()
        digest = library.digest
        found = {name: _pruned.get((digest, name)) if reuse else None for name in sorted(wanted)}
        found = {name: piece or cache.get(digest, name) for name, piece in found.items()}
        if missing := [name for name, piece in found.items() if piece is None]:
            # The whole library is slow to parse, so that is done once.
            together = library._replace(data=_keep_only(library, missing))
            for name in missing:
                found[name] = piece = _keep_only(together, [name])
                cache.put(digest, name, piece)
        _pruned.update({(digest, name): piece for name, piece in found.items() if piece})
        return [piece for piece in found.values() if piece]


def _keep_only(library: Bitcode, wanted: Collection[str]) -> bytes:
    """Returns the library's bitcode, pruned to the wanted functions and what they use."""
    with binding.create_context() as context, library.parse(context) as module:
        if missing := {*wanted} - {each.name for each in definitions(module)}:
            raise library.error(f"has no `{min(missing)}`")
        # With these linkages, a helper that two functions share is linked into a kernel once.
        prune(module, wanted, "weak_odr", "linkonce_odr")
        return module.as_bitcode()


def definitions(module: Any) -> list[Any]:
    """Returns the functions and variables that a module defines, apart from LLVM's own."""
    symbols = (*module.functions, *module.global_variables)
    return [each for each in symbols if not (each.is_declaration or each.name.startswith("llvm."))]


def prune(module: Any, wanted: Collection[str], wanted_linkage: str, other_linkage: str) -> None:
    """Sets the linkage of each definition, and deletes the code that `wanted` does not reach."""
    for each in definitions(module):
        each.linkage = wanted_linkage if each.name in wanted else other_linkage
    machine = binding.Target.from_default_triple().create_target_machine()  # any one works
    builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(0))
    passes = binding.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_strip_symbols_pass()  # with full debug information, ptxas would not optimise
    passes.run(module, builder)
