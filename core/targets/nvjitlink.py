"""Which copy of nvJitLink assembles PTX, found without loading it.

The choice depends only on what is installed. A copy that another library has loaded plays no part,
so the cache's key is the same with and without `import torch`, and names the tool that ran.
"""

import functools
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

MAJOR = 13
"""Its major version of CUDA. A driver for an older one cannot load its cubins."""
_STEM = "libnvJitLink.so."
_FILE = f"{_STEM}{MAJOR}"


class Installed(NamedTuple):
    path: str
    version: str
    """As exact as the names of its files give it."""


def _in_wheels() -> Iterator[Installed]:
    for folder in map(os.path.abspath, sys.path):
        if os.path.isfile(path := os.path.join(folder, "nvidia", f"cu{MAJOR}", "lib", _FILE)):
            version = str(MAJOR)
            with suppress(OSError):
                for entry in sorted(os.listdir(folder)):
                    name, _, rest = entry.partition("-")
                    if name == "nvidia_nvjitlink" and rest.endswith(".dist-info"):
                        version = rest.removesuffix(".dist-info")
            yield Installed(path, version)


def _in_toolkits() -> Iterator[Installed]:
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    folders = [os.path.join(sys.prefix, "lib"), os.path.join(home, "lib64")]
    for folder in filter(None, [*folders, *os.environ.get("LD_LIBRARY_PATH", "").split(":")]):
        if os.path.isfile(path := os.path.realpath(os.path.join(folder, _FILE))):
            yield Installed(path, os.path.basename(path).removeprefix(_STEM))


@functools.cache
def installed() -> Installed | None:
    """That of a wheel if there is one, and else that of conda or of a toolkit."""
    return next(_in_wheels(), None) or next(_in_toolkits(), None)
