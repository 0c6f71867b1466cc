"""Which release of CUDA reads which version of PTX. A version of PTX is given times ten."""

import re
from typing import TypeAlias

Release: TypeAlias = tuple[int, int]

OLDEST_RELEASE: Release = (12, 0)
"""Of the drivers that fencepost runs on."""
_NEWEST_IN_CUDA_12 = (80, 81, 82, 83, 84, 85, 85, 86, 87, 88)
_DIRECTIVE = re.compile(r"^\.version (\d+)\.(\d)", re.MULTILINE)


def newest_read_by(release: Release) -> int:
    """For an assembler or a driver of CUDA 12 or later."""
    major, minor = release
    return _NEWEST_IN_CUDA_12[min(minor, 9)] if major == 12 else 10 * (major - 4) + min(minor, 9)


def version_of(ptx: str) -> int:
    found = _DIRECTIVE.search(ptx)
    assert found
    return int(found[1] + found[2])


def with_version(ptx: str, version: int) -> str:
    """Changes only the header. An assembler refuses any instruction that needs a later version."""
    return _DIRECTIVE.sub(f".version {version / 10}", ptx, count=1)
