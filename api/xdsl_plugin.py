"""Registers our dialects and passes with stock `xdsl-opt`, by the `xdsl.universe` entry point."""

import functools
import importlib
from typing import Any

from xdsl.universe import Universe

from fencepost.compiler.registry import CONVERSION, DEFAULT_NAMES


def _dialect(name: str) -> Any:
    return getattr(importlib.import_module("fencepost.dialects"), name)


def _pass(name: str) -> Any:
    return importlib.import_module("fencepost.compiler.pass_lookup").PASSES[name]


UNIVERSE = Universe(
    all_dialects={
        "kernel": functools.partial(_dialect, "Kernel"),
        "tile": functools.partial(_dialect, "Tile"),
        "llvm_ext": functools.partial(_dialect, "LLVMExt"),
    },
    all_passes={name: functools.partial(_pass, name) for name in (*DEFAULT_NAMES, CONVERSION)},
)
