"""Finds the parts of ROCm that code for AMD's GPUs needs. It loads none of them."""

import glob
import os
import shutil
import sys

_BITCODE = (
    "amdgcn/bitcode",
    "lib*/amdgcn/bitcode",
    "lib/*/amdgcn/bitcode",
    "lib*/clang/*/amdgcn/bitcode",
    "lib*/llvm*/lib/clang/*/amdgcn/bitcode",
    "lib*/llvm*/lib/clang/*/lib/amdgcn/bitcode",
)
_SYSTEM = ("/opt/rocm*", "/usr")


def _homes() -> list[str]:
    named = (os.environ.get("ROCM_PATH"), sys.prefix, os.environ.get("CONDA_PREFIX"))
    return [*(glob.escape(home) for home in named if home), *_SYSTEM]


def _matches(*places: str) -> list[str]:
    found = (sorted(glob.glob(f"{home}/{place}")) for home in _homes() for place in places)
    return list(dict.fromkeys(path for paths in found for path in paths))


def library_copies() -> list[str]:
    """Each `ocml.bc`. As for clang, `HIP_DEVICE_LIB_PATH` names the only folders to look in."""
    if folders := os.environ.get("HIP_DEVICE_LIB_PATH"):
        paths = (os.path.join(folder, "ocml.bc") for folder in folders.split(os.pathsep))
        return list(filter(os.path.exists, paths))
    return _matches(*(f"{folder}/ocml.bc" for folder in _BITCODE))


def linker() -> str | None:
    """Debian's has its version in its name."""
    names = ("ld.lld", *(f"ld.lld-{version}" for version in range(30, 14, -1)))
    on_path = next(filter(None, map(shutil.which, names)), None)
    return (
        os.path.abspath(on_path)
        if on_path
        else next(iter(_matches("llvm/bin/ld.lld", "lib/llvm/bin/ld.lld")), None)
    )
