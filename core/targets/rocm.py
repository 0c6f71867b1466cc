"""Finds ROCm's device libraries and the linker for AMD code objects, without loading them."""

import glob
import os
import shutil
import sys

_BITCODE_FOLDERS = (
    "amdgcn/bitcode",
    "lib*/amdgcn/bitcode",
    "lib/*/amdgcn/bitcode",
    "lib*/clang/*/amdgcn/bitcode",
    "lib*/llvm*/lib/clang/*/amdgcn/bitcode",
    "lib*/llvm*/lib/clang/*/lib/amdgcn/bitcode",
)
_SYSTEM = ("/opt/rocm*", "/usr")


def _prefixes() -> list[str]:
    """Returns glob patterns for the folders where ROCm may be installed, in order of preference."""
    named = (os.environ.get("ROCM_PATH"), sys.prefix, os.environ.get("CONDA_PREFIX"))
    return [*(glob.escape(prefix) for prefix in named if prefix), *_SYSTEM]


def _matches(*places: str) -> list[str]:
    found = (sorted(glob.glob(f"{prefix}/{place}")) for prefix in _prefixes() for place in places)
    return list(dict.fromkeys(path for paths in found for path in paths))


def library_copies() -> list[str]:
    """Returns the path of each installed `ocml.bc`.

    As for clang, `HIP_DEVICE_LIB_PATH` names the only folders to search if it is set.
    """
    if folders := os.environ.get("HIP_DEVICE_LIB_PATH"):
        paths = (os.path.join(folder, "ocml.bc") for folder in folders.split(os.pathsep))
        return list(filter(os.path.exists, paths))
    return _matches(*(f"{folder}/ocml.bc" for folder in _BITCODE_FOLDERS))


def linker() -> str | None:
    """Returns the path of `ld.lld`, or None. Debian's has a version in its name, as `ld.lld-22`."""
    names = ("ld.lld", *(f"ld.lld-{version}" for version in range(30, 14, -1)))
    on_path = next(filter(None, map(shutil.which, names)), None)
    return (
        os.path.abspath(on_path)
        if on_path
        else next(iter(_matches("llvm/bin/ld.lld", "lib/llvm/bin/ld.lld")), None)
    )
