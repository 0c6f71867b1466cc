"""Finds the copy of nvJitLink that assembles PTX, without loading it.

The choice depends only on what is installed, and never on which copy another library has loaded. So
the cache key is the same with and without `import torch`, and it names the tool that ran.
"""

import functools
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

MAJOR = 13
"""The major version of nvJitLink. A driver for an older CUDA cannot load its cubins."""
_STEM = "libnvJitLink.so."
_FILE = f"{_STEM}{MAJOR}"


class Installation(NamedTuple):
    path: str
    version: str
    """The version, with as many parts as its file names give."""


def _in_wheels() -> Iterator[Installation]:
    for folder in map(os.path.abspath, sys.path):
        if os.path.isfile(path := os.path.join(folder, "nvidia", f"cu{MAJOR}", "lib", _FILE)):
            version = str(MAJOR)
            with suppress(OSError):
                for entry in sorted(os.listdir(folder)):
                    name, _, rest = entry.partition("-")
                    if name == "nvidia_nvjitlink" and rest.endswith(".dist-info"):
                        version = rest.removesuffix(".dist-info")
            yield Installation(path, version)


def _in_toolkits() -> Iterator[Installation]:
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    folders = [os.path.join(sys.prefix, "lib"), os.path.join(home, "lib64")]
    for folder in filter(None, [*folders, *os.environ.get("LD_LIBRARY_PATH", "").split(":")]):
        if os.path.isfile(path := os.path.realpath(os.path.join(folder, _FILE))):
            yield Installation(path, os.path.basename(path).removeprefix(_STEM))


@functools.cache
def installed() -> Installation | None:
    """Returns a wheel's copy if there is one, or else conda's or a toolkit's, or else None."""
    return next(_in_wheels(), None) or next(_in_toolkits(), None)
