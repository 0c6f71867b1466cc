"""GPU kernels in plain Python, on a compiler that you can open.

What is not exported here, from `fencepost.dialects` or from `fencepost.passes` is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

from fencepost.core import hooks as _hooks

if TYPE_CHECKING:
    from ml_dtypes import bfloat16

    from fencepost.compiler.building import CacheInfo, cache_info
    from fencepost.compiler.job import Stage
    from fencepost.compiler.pipeline import Pipeline
    from fencepost.compiler.resources import Resources
    from fencepost.core.diagnostics import Diagnostic
    from fencepost.core.dtypes import dtype
    from fencepost.core.errors import CompileError, Error, LaunchError
    from fencepost.language import atomic, block
    from fencepost.language.compile_time import Const, static_range
    from fencepost.language.memory import local, shared
    from fencepost.language.threads import (
        block_dim,
        block_idx,
        global_dim,
        global_idx,
        grid_dim,
        thread_idx,
    )
    from fencepost.runtime.arrays import Array
    from fencepost.runtime.compiled import CompiledKernel, Report
    from fencepost.runtime.creation import asarray, empty, empty_like, full, zeros
    from fencepost.runtime.devices import devices, synchronize
    from fencepost.runtime.kernel import Kernel, kernel
    from fencepost.runtime.precompiling import precompile
    from fencepost.runtime.saved import load_ir

__version__ = "0.1.0"

__all__ = [
    "Array",
    "CacheInfo",
    "CompileError",
    "CompiledKernel",
    "Const",
    "Diagnostic",
    "Error",
    "Kernel",
    "LaunchError",
    "Pipeline",
    "Report",
    "Resources",
    "Stage",
    "asarray",
    "atomic",
    "bfloat16",
    "block",
    "block_dim",
    "block_idx",
    "cache_info",
    "devices",
    "dtype",
    "empty",
    "empty_like",
    "full",
    "global_dim",
    "global_idx",
    "grid_dim",
    "kernel",
    "load_ir",
    "local",
    "precompile",
    "shared",
    "static_range",
    "synchronize",
    "thread_idx",
    "zeros",
]

_EXPORTS = {
    "ml_dtypes": "bfloat16",
    ".compiler.building": "CacheInfo cache_info",
    ".compiler.job": "Stage",
    ".compiler.pipeline": "Pipeline",
    ".compiler.resources": "Resources",
    ".core.diagnostics": "Diagnostic",
    ".core.dtypes": "dtype",
    ".core.errors": "CompileError Error LaunchError",
    ".language": "atomic block",
    ".language.compile_time": "Const static_range",
    ".language.memory": "local shared",
    ".language.threads": "block_dim block_idx global_dim global_idx grid_dim thread_idx",
    ".runtime.arrays": "Array",
    ".runtime.compiled": "CompiledKernel Report",
    ".runtime.creation": "asarray empty empty_like full zeros",
    ".runtime.devices": "devices synchronize",
    ".runtime.kernel": "Kernel kernel",
    ".runtime.precompiling": "precompile",
    ".runtime.saved": "load_ir",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

if not TYPE_CHECKING:  # so that a type checker still reports a misspelt name

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            if name in ("dialects", "passes"):
                return importlib.import_module(f".{name}", __name__)
            raise AttributeError(f"module 'fencepost' has no attribute {name!r}")
        globals()[name] = value = getattr(importlib.import_module(_HOMES[name], __name__), name)
        return value


def _render_report(artifact: Any) -> str:
    return importlib.import_module(".report.page", __name__).render(artifact)


_hooks.render_report = _render_report


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
