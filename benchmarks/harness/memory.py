"""Measures a process's own use of memory."""

import re
from pathlib import Path


def peak_bytes():
    """Returns the peak resident memory. `ru_maxrss` would start from that of the parent process."""
    return 1024 * int(
        re.search(rb"^VmHWM:\s+(\d+)", Path("/proc/self/status").read_bytes(), re.M)[1]
    )
