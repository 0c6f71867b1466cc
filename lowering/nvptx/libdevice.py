"""NVIDIA's math library, which comes as LLVM bitcode."""

import functools
import glob
import importlib
import os
from contextlib import suppress
from typing import Any

from ..bitcode.libraries import DeviceLibrary


@functools.cache
def _copies() -> list[str]:
    """Returns the installed copies of libdevice: a wheel's or conda's first, then a toolkit's."""
    pathfinder: Any = importlib.import_module("cuda.pathfinder")
    found: list[str] = []
    with suppress(pathfinder.BitcodeLibNotFoundError):
        found.append(pathfinder.find_bitcode_lib("device"))
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    found += glob.glob(f"{glob.escape(home)}/nvvm/libdevice/libdevice.*.bc")
    return list(dict.fromkeys(map(os.path.realpath, found)))


LIBDEVICE = DeviceLibrary(
    "NVIDIA's libdevice",
    "__nv_",
    ("f", ""),
    _copies,
    "install the `nvidia-nvvm` wheel, or set CUDA_HOME to a CUDA toolkit",
)
