"""`fencepost info`: print every version, library path and device that a bug report needs."""

import argparse
import importlib
import os
import platform
import sys
from collections.abc import Callable, Iterator
from typing import Any

import fencepost as fp
from fencepost.cli.cache import summary
from fencepost.compiler.cache.files import Store
from fencepost.compiler.cache.tools import tool_versions

_DISTRIBUTIONS = (
    *("xdsl", "llvmlite", "numpy", "ml-dtypes", "cuda-bindings", "cuda-pathfinder"),
    *("nvidia-nvjitlink", "nvidia-nvvm", "cloudpickle"),
)
_VARIABLES = (
    "CUDA_HOME",
    "CUDA_PATH",
    "CUDA_VISIBLE_DEVICES",
    "XDG_CACHE_HOME",
    "ROCM_PATH",
    "HIP_DEVICE_LIB_PATH",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This subcommand takes no arguments."""


def _module(name: str) -> Any:
    return importlib.import_module(name)


def _nvjitlink() -> str:
    assembler = _module("fencepost.lowering.nvptx.assembler").assembler()
    return f"{'.'.join(map(str, assembler.version))} at {assembler.path}"


def _processor() -> str:
    host = _module("fencepost.lowering.cpu.host")
    return f"{host.model()} (level {host.level()} of x86-64), {host.triple()}"


def _device(name: str) -> str:
    device = _module("fencepost.runtime.devices").get_device(name)
    return f"{device.model}, {device.target.name}"


def _rows() -> Iterator[tuple[str, Callable[[], object]]]:
    """Yields each row's label and a function that computes its value, so that each fails alone."""
    source = tool_versions("cpu")["source"]
    yield (
        "fencepost",
        lambda: f"{fp.__version__} (source {source}) in {os.path.dirname(fp.__file__)}",
    )
    yield "python", lambda: f"{platform.python_version()} at {sys.executable}"
    yield "system", platform.platform
    for name in _DISTRIBUTIONS:
        yield name, lambda name=name: _module("importlib.metadata").version(name)
    yield (
        "LLVM",
        lambda: ".".join(
            map(str, _module("fencepost.lowering.llvm.api").binding.llvm_version_info)
        ),
    )
    yield "libdevice", lambda: _module("fencepost.lowering.nvptx.libdevice").LIBDEVICE.find().path
    yield "ROCm's ocml", lambda: _module("fencepost.lowering.amdgcn.rocm").OCML.find().path
    yield "ld.lld", lambda: _module("fencepost.core.targets.rocm").linker()
    yield "nvJitLink", _nvjitlink
    yield "driver", lambda: _module("fencepost.runtime.cuda.driver").description()
    for name in fp.devices():
        yield name, _processor if name == "cpu" else lambda name=name: _device(name)
    yield "default device", lambda: _module("fencepost.runtime.devices").default_name()
    yield "cache", lambda: summary(Store())
    for name in sorted(os.environ):
        if name in _VARIABLES or name.startswith("FENCEPOST_"):
            yield name, lambda name=name: os.environ[name]


def run(options: argparse.Namespace) -> None:
    for name, get_value in _rows():
        try:
            text = str(get_value() or "not found")
        except Exception as error:  # the command has to work on a broken installation
            text = f"not available: {' '.join(str(error).split())[:200]}"
        print(f"{name:20} {text}")
