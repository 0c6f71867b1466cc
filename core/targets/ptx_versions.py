"""The PTX versions that each CUDA release reads. A PTX version is given times ten: 78 is 7.8."""

import re
from typing import TypeAlias

Release: TypeAlias = tuple[int, int]
"""A CUDA release, as its major and minor version."""

OLDEST_RELEASE: Release = (12, 0)
"""The release of the oldest driver that fencepost runs on."""
_NEWEST_IN_CUDA_12 = (80, 81, 82, 83, 84, 85, 85, 86, 87, 88)
_DIRECTIVE = re.compile(r"^\.version (\d+)\.(\d)", re.MULTILINE)


def newest_read_by(release: Release) -> int:
    """Returns the newest PTX version that an assembler or a driver of CUDA 12 or later reads."""
    major, minor = release
    return _NEWEST_IN_CUDA_12[min(minor, 9)] if major == 12 else 10 * (major - 4) + min(minor, 9)


def version_of(ptx: str) -> int:
    """Returns the version in the PTX's `.version` directive."""
    found = _DIRECTIVE.search(ptx)
    assert found
    return int(found[1] + found[2])


def with_version(ptx: str, version: int) -> str:
    """Returns the PTX with another `.version` directive, and with the same instructions.

    This is safe, since an assembler refuses any instruction that needs a later version.
    """
    return _DIRECTIVE.sub(f".version {version / 10}", ptx, count=1)
