"""Counts the host's cores, for the CPU back end and for the grids that are chosen for it."""

import os


def core_count() -> int:
    """Returns how many cores this process may use."""
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1
