"""The kernel that sums up the contents of some memory."""

from typing import Any

import numpy as np

from fencepost.language import atomic, threads

_SPREAD, _MIX = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)


def add_checksum(words: Any, step: int, length: int, stride: int, total: Any) -> None:
    """Adds a hash of each word and its position to `total[()]`.

    Each index takes `length` words that lie `stride` apart, and starts `step` after the one before.
    """
    start, part = threads.index() * step, np.uint64(0)
    for at in range(start, min(start + length * stride, len(words)), stride):
        mixed = (np.uint64(words[at]) + np.uint64(at) * _SPREAD) * _MIX
        part += (mixed ^ mixed >> 32) * _MIX
    atomic.add(total, (), part, order="relaxed")
