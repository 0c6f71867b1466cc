"""A vendor's device library, and the pieces of it that kernels need."""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from ...core.errors import refusal
from ..backend import LibraryCache
from ..llvm.api import binding
from .files import Bitcode, newest, open_bitcode, with_version

_pruned: dict[tuple[str, str], bytes] = {}


@dataclass(frozen=True)
class DeviceLibrary:
    name: str
    prefix: str
    """Of all its functions."""
    suffixes: tuple[str, str]
    """Of its math functions, for 32 and for 64 bits."""
    copies: Callable[[], Sequence[str]]
    remedy: str
    beside: str | None = None
    """Its file's name, if `copies` are those of another library in the same folder."""

    def symbol(self, name: str, bits: int) -> str:
        return self.prefix + name + self.suffixes[bits == 64]

    def find(self) -> Bitcode:
        if not (copies := self.copies()):
            message = f"this kernel calls a math function, and {self.name} is not installed"
            raise refusal("E0504", message, with_version(self.remedy))
        best = newest(copies, self.remedy)
        if self.beside is None:
            return best
        return open_bitcode(os.path.join(os.path.dirname(best.path), self.beside), self.remedy)

    def pieces(self, wanted: Collection[str], cache: LibraryCache, *, reuse: bool) -> list[bytes]:
        """Each function with all that it calls. They are the same for every model of GPU.

        With `reuse`, those that this process has met already are not looked for on disk.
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
    with binding.create_context() as context, library.parse(context) as module:
        if missing := {*wanted} - {each.name for each in definitions(module)}:
            raise library.fault(f"has no `{min(missing)}`")
        # With these linkages, what two functions both use is linked into a kernel once.
        prune(module, wanted, "weak_odr", "linkonce_odr")
        return module.as_bitcode()


def definitions(module: Any) -> list[Any]:
    symbols = (*module.functions, *module.global_variables)
    return [each for each in symbols if not (each.is_declaration or each.name.startswith("llvm."))]


def prune(module: Any, wanted: Collection[str], of_wanted: str, of_others: str) -> None:
    """Gives its definitions these linkages, and keeps only the code that `wanted` reach."""
    for each in definitions(module):
        each.linkage = of_wanted if each.name in wanted else of_others
    machine = binding.Target.from_default_triple().create_target_machine()  # any will do
    builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(0))
    passes = binding.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_strip_symbols_pass()  # with full debug information, ptxas would not optimise
    passes.run(module, builder)
