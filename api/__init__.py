"""GPU kernels in plain Python, on a compiler that you can open.

What is not exported here, from `fencepost.dialects` or from `fencepost.passes` is private.
"""

from typing import TYPE_CHECKING, Any

from fencepost.core import familiar as _familiar
from fencepost.core import forking as _forking
from fencepost.core import hooks as _hooks

if TYPE_CHECKING:
    from ml_dtypes import bfloat16

    from fencepost.algorithms.mapping import map
    from fencepost.algorithms.reducing import reduce
    from fencepost.algorithms.scanning import scan
    from fencepost.compiler.building import CacheInfo, cache_info
    from fencepost.compiler.job import Stage
    from fencepost.compiler.pipeline import Pipeline
    from fencepost.core.diagnostics import Diagnostic
    from fencepost.core.dtypes import dtype
    from fencepost.core.errors import CompileError, Error, LaunchError, RaceError
    from fencepost.core.layout import Slot
    from fencepost.core.resources import Resources
    from fencepost.language import atomic, block, grid, random, warp
    from fencepost.language.bits import asm, bitcast, leading_zeros, trailing_zeros
    from fencepost.language.compile_time import Const, static_range
    from fencepost.language.externs import Extern, extern
    from fencepost.language.memory import (
        commit_copies,
        copy_async,
        dynamic_shared,
        load_vector,
        local,
        shared,
        store_vector,
        wait_copies,
    )
    from fencepost.language.threads import (
        block_dim,
        block_idx,
        global_dim,
        global_idx,
        grid_dim,
        index,
        thread_idx,
    )
    from fencepost.runtime.arrays import Array
    from fencepost.runtime.checking import Check, check
    from fencepost.runtime.compiled import CompiledKernel, Report
    from fencepost.runtime.copying import copy, pinned
    from fencepost.runtime.creation import asarray, empty, empty_like, full, zeros, zeros_like
    from fencepost.runtime.devices import devices, synchronize
    from fencepost.runtime.kernel import Kernel, kernel
    from fencepost.runtime.over import Over
    from fencepost.runtime.precompiling import precompile
    from fencepost.runtime.saved import load_ir
    from fencepost.runtime.streams import Event, Graph, Stream

__version__ = "0.1.0"

__all__ = [
    "Array",
    "CacheInfo",
    "Check",
    "CompileError",
    "CompiledKernel",
    "Const",
    "Diagnostic",
    "Error",
    "Event",
    "Extern",
    "Graph",
    "Kernel",
    "LaunchError",
    "Over",
    "Pipeline",
    "RaceError",
    "Report",
    "Resources",
    "Slot",
    "Stage",
    "Stream",
    "asarray",
    "asm",
    "atomic",
    "bfloat16",
    "bitcast",
    "block",
    "block_dim",
    "block_idx",
    "cache_info",
    "check",
    "commit_copies",
    "copy",
    "copy_async",
    "devices",
    "dtype",
    "dynamic_shared",
    "empty",
    "empty_like",
    "extern",
    "full",
    "global_dim",
    "global_idx",
    "grid",
    "grid_dim",
    "index",
    "kernel",
    "leading_zeros",
    "load_ir",
    "load_vector",
    "local",
    "map",
    "pinned",
    "precompile",
    "random",
    "reduce",
    "scan",
    "shared",
    "static_range",
    "store_vector",
    "synchronize",
    "thread_idx",
    "trailing_zeros",
    "wait_copies",
    "warp",
    "zeros",
    "zeros_like",
]

_EXPORTS = {
    "ml_dtypes": "bfloat16",
    ".algorithms.mapping": "map",
    ".algorithms.reducing": "reduce",
    ".algorithms.scanning": "scan",
    ".compiler.building": "CacheInfo cache_info",
    ".compiler.job": "Stage",
    ".compiler.pipeline": "Pipeline",
    ".core.resources": "Resources",
    ".core.diagnostics": "Diagnostic",
    ".core.dtypes": "dtype",
    ".core.errors": "CompileError Error LaunchError RaceError",
    ".core.layout": "Slot",
    ".language.externs": "Extern extern",
    ".language.bits": "asm bitcast leading_zeros trailing_zeros",
    ".language.compile_time": "Const static_range",
    ".language.memory": "commit_copies copy_async dynamic_shared load_vector local shared "
    "store_vector wait_copies",
    ".language.threads": "block_dim block_idx global_dim global_idx grid_dim index thread_idx",
    ".runtime.arrays": "Array",
    ".runtime.checking": "Check check",
    ".runtime.compiled": "CompiledKernel Report",
    ".runtime.copying": "copy pinned",
    ".runtime.creation": "asarray empty empty_like full zeros zeros_like",
    ".runtime.devices": "devices synchronize",
    ".runtime.kernel": "Kernel kernel",
    ".runtime.over": "Over",
    ".runtime.precompiling": "precompile",
    ".runtime.saved": "load_ir",
    ".runtime.streams": "Event Graph Stream",
}
_MODULES = {
    **{name: f".language.{name}" for name in ("atomic", "block", "grid", "random", "warp")},
    **{name: f".{name}" for name in ("dialects", "passes")},
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

if not TYPE_CHECKING:  # so that a type checker still reports a misspelt name

    def __getattr__(name: str) -> Any:
        if name in _MODULES:
            value = _forking.lazy_import(_MODULES[name], __name__)
        elif name in _HOMES:
            value = getattr(_forking.lazy_import(_HOMES[name], __name__), name)
        else:
            raise _familiar.missing("module 'fencepost'", __name__, name)
        globals()[name] = value
        return value


def _render_report(artifact: Any) -> str:
    return _forking.lazy_import(".report.page", __name__).render(artifact)


def _describe_foreign(value: Any) -> Any:
    _hooks.describe_foreign = _forking.lazy_import(".runtime.foreign", __name__).describe
    return _hooks.describe_foreign(value)


_hooks.render_report = _render_report
_hooks.describe_foreign = _describe_foreign


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
