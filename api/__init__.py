"""GPU kernels in plain Python, on a compiler that you can open.

What is not exported here, from `fencepost.dialects` or from `fencepost.passes` is private.
"""

from typing import TYPE_CHECKING, Any

from fencepost.core import forking as _forking
from fencepost.core import settings as _settings
from fencepost.core.messages import equivalents as _equivalents

if TYPE_CHECKING:
    from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2

    from fencepost.algorithms.mapping import map
    from fencepost.algorithms.precompiling import precompile
    from fencepost.algorithms.ranges import arange
    from fencepost.algorithms.reducing import reduce
    from fencepost.algorithms.scanning import scan
    from fencepost.algorithms.searching import argmax, argmin, searchsorted
    from fencepost.algorithms.selecting import filter, flatnonzero
    from fencepost.algorithms.sorting.sort import argsort, sort
    from fencepost.algorithms.sorting.unique import unique
    from fencepost.checker.check import Check, check
    from fencepost.compiler.building import CacheInfo, cache_info
    from fencepost.compiler.job import Stage
    from fencepost.compiler.pipeline import Pipeline
    from fencepost.core.abi.layout import Slot
    from fencepost.core.errors import CompileError, Error, LaunchError, RaceError
    from fencepost.core.messages.diagnostics import Diagnostic
    from fencepost.core.messages.report import Report
    from fencepost.core.targets.resources import Resources
    from fencepost.core.types.dtypes import dtype
    from fencepost.gradients.frameworks.jax_op import jax_op
    from fencepost.gradients.frameworks.torch_op import torch_op
    from fencepost.gradients.tape import Tape
    from fencepost.gradients.vjp import VjpKernel, vjp
    from fencepost.language import atomic, block, grid, random, tile, warp
    from fencepost.language.bits import asm, bitcast, leading_zeros, trailing_zeros
    from fencepost.language.compile_time import Const, static_range
    from fencepost.language.defining import define
    from fencepost.language.derivatives import custom_vjp, grad, stop_gradient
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
    from fencepost.runtime.arrays.array import Array
    from fencepost.runtime.arrays.copying import copy, pinned
    from fencepost.runtime.arrays.creation import (
        asarray,
        empty,
        empty_like,
        full,
        zeros,
        zeros_like,
    )
    from fencepost.runtime.devices import devices, release_memory, synchronize
    from fencepost.runtime.launch.compiled import CompiledKernel
    from fencepost.runtime.launch.kernel import Kernel, kernel
    from fencepost.runtime.launch.launchable import Over
    from fencepost.runtime.launch.saved import load_ir
    from fencepost.runtime.streams import Event, Graph, Stream

__version__ = "0.2.0"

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
    "Tape",
    "VjpKernel",
    "arange",
    "argmax",
    "argmin",
    "argsort",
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
    "custom_vjp",
    "define",
    "devices",
    "dtype",
    "dynamic_shared",
    "empty",
    "empty_like",
    "extern",
    "filter",
    "flatnonzero",
    "float8_e4m3fn",
    "float8_e5m2",
    "full",
    "global_dim",
    "global_idx",
    "grad",
    "grid",
    "grid_dim",
    "index",
    "jax_op",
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
    "release_memory",
    "scan",
    "searchsorted",
    "shared",
    "sort",
    "static_range",
    "stop_gradient",
    "store_vector",
    "synchronize",
    "thread_idx",
    "tile",
    "torch_op",
    "trailing_zeros",
    "unique",
    "vjp",
    "wait_copies",
    "warp",
    "zeros",
    "zeros_like",
]

# Each name is imported on first use, so that a program loads only the parts that it needs.
_EXPORTS = {
    "ml_dtypes": "bfloat16 float8_e4m3fn float8_e5m2",
    ".algorithms.mapping": "map",
    ".algorithms.reducing": "reduce",
    ".algorithms.scanning": "scan",
    ".algorithms.ranges": "arange",
    ".algorithms.searching": "argmax argmin searchsorted",
    ".algorithms.selecting": "filter flatnonzero",
    ".algorithms.sorting.sort": "argsort sort",
    ".algorithms.sorting.unique": "unique",
    ".compiler.building": "CacheInfo cache_info",
    ".compiler.job": "Stage",
    ".compiler.pipeline": "Pipeline",
    ".core.targets.resources": "Resources",
    ".core.messages.diagnostics": "Diagnostic",
    ".core.types.dtypes": "dtype",
    ".core.errors": "CompileError Error LaunchError RaceError",
    ".core.abi.layout": "Slot",
    ".gradients.frameworks.jax_op": "jax_op",
    ".gradients.tape": "Tape",
    ".gradients.frameworks.torch_op": "torch_op",
    ".gradients.vjp": "VjpKernel vjp",
    ".language.derivatives": "custom_vjp grad stop_gradient",
    ".language.defining": "define",
    ".language.externs": "Extern extern",
    ".language.bits": "asm bitcast leading_zeros trailing_zeros",
    ".language.compile_time": "Const static_range",
    ".language.memory": "commit_copies copy_async dynamic_shared load_vector local shared "
    "store_vector wait_copies",
    ".language.threads": "block_dim block_idx global_dim global_idx grid_dim index thread_idx",
    ".runtime.arrays.array": "Array",
    ".checker.check": "Check check",
    ".runtime.launch.compiled": "CompiledKernel",
    ".core.messages.report": "Report",
    ".runtime.arrays.copying": "copy pinned",
    ".runtime.arrays.creation": "asarray empty empty_like full zeros zeros_like",
    ".runtime.devices": "devices release_memory synchronize",
    ".runtime.launch.kernel": "Kernel kernel",
    ".runtime.launch.launchable": "Over",
    ".algorithms.precompiling": "precompile",
    ".runtime.launch.saved": "load_ir",
    ".runtime.streams": "Event Graph Stream",
}
_MODULES = {
    **{name: f".language.{name}" for name in ("atomic", "block", "grid", "random", "tile", "warp")},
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
            raise _equivalents.missing("module 'fencepost'", __name__, name)
        globals()[name] = value
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if _command := _settings.checking_command():  # this process runs under `fencepost check`
    _forking.lazy_import(".checker.check", __name__).check_whole_process(_command)
