"""Finds the version of every tool that compiled code depends on, without importing any of them."""

import functools
import hashlib
import os
import sys
from contextlib import suppress

from ...core.forking import lazy_import
from ...core.targets import nvjitlink

_DISTRIBUTIONS = ("xdsl", "llvmlite", "numpy", "ml_dtypes", "nvidia_nvvm")
_SKIPPED_FOLDERS = ("__pycache__", "cli", "report")
"""Nothing in these can change the code that is compiled."""


@functools.cache
def _own_source() -> str:
    """Hashes fencepost's source, since its version number stays the same while it is edited."""
    package = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    hashed, folders = hashlib.sha256(), [package]
    # Every warm start pays for this, and `os.walk` with buffered files is measurably slower.
    for folder in folders:
        for name in sorted(os.listdir(folder)):
            if name.endswith(".py"):
                with open(f"{folder}/{name}", "rb", buffering=0) as file:
                    hashed.update(file.readall())
            elif name not in _SKIPPED_FOLDERS and os.path.isdir(path := f"{folder}/{name}"):
                folders.append(path)
    return hashed.hexdigest()[:16]


@functools.cache
def _installed() -> dict[str, str]:
    """Reads versions from `.dist-info` folders' names, since `importlib.metadata` takes 25 ms."""
    found: dict[str, str] = {}
    for folder in sys.path:
        with suppress(OSError):
            for entry in sorted(e for e in os.listdir(folder or ".") if e.endswith("-info")):
                name, _, version = entry.rpartition(".")[0].lower().partition("-")
                found.setdefault(name, version)
    return {name: found.get(name, "not installed") for name in _DISTRIBUTIONS}


def _toolkit() -> str:
    """Returns the version of the CUDA toolkit."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    # Not every toolkit has a file that gives its version, but the names of its libraries do.
    for folder in (os.path.join(home, "lib64"), os.path.join(sys.prefix, "lib")):
        with suppress(OSError):
            if names := [n for n in os.listdir(folder) if n.startswith("libnvJitLink.so.")]:
                return max(names, key=len).removeprefix("libnvJitLink.so.")
    return "not installed"


def _rocm() -> dict[str, str]:
    """Hashes ROCm's libraries, which have no version, and which the environment chooses among."""
    rocm = lazy_import("...core.targets.rocm", __package__)  # no launch needs it
    hashed = hashlib.sha256()
    for path in rocm.library_copies():
        for name in ("ocml.bc", "ockl.bc"):
            with suppress(OSError), open(os.path.join(os.path.dirname(path), name), "rb") as file:
                hashed.update(file.read())
    return {"rocm": hashed.hexdigest()[:16], "linker": rocm.linker() or "not installed"}


def tool_versions(family: str) -> dict[str, str]:
    """Returns the versions of the tools that matter for the targets of this family."""
    return _versions(family) | _rocm() if family == "amdgcn" else _versions(family)


@functools.cache
def _versions(family: str) -> dict[str, str]:
    versions = {"python": ".".join(map(str, sys.version_info[:2])), "source": _own_source()}
    versions |= _installed()
    if family != "nvptx":
        return {name: version for name, version in versions.items() if "nvidia" not in name}
    versions["nvjitlink"] = found.version if (found := nvjitlink.installed()) else "not installed"
    if versions["nvidia_nvvm"] == "not installed":
        versions["cuda_toolkit"] = _toolkit()
    return versions
