"""The kernels that sum up the contents of some memory, and that compare such sums."""

from typing import Any

import numpy as np

from fencepost.language import atomic, threads

_SPREAD, _MIX = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)


def add_checksum(words: Any, step: int, length: int, stride: int, salt: int, total: Any) -> None:
    """Adds a hash of each word and its position, mixed with `salt`, to `total[()]`.

    Each index takes `length` words that lie `stride` apart, and starts `step` after the one before.
    """
    start, part = threads.index() * step, np.uint64(0)
    for at in range(start, min(start + length * stride, len(words)), stride):
        mixed = (np.uint64(words[at]) + np.uint64(at + (salt << 48)) * _SPREAD) * _MIX
        part += (mixed ^ mixed >> 32) * _MIX
    atomic.add(total, (), part, order="relaxed")


def add_number(total: Any, number: Any) -> None:
    total[()] += number


def spoilt_unless_equal(value: Any, a: Any, b: Any) -> Any:
    return value if a == b else value * np.nan


def require_equal(a: Any, b: Any) -> None:
    if a[()] != b[()]:
        raise RuntimeError(
            "the function of an op did other work in the backward pass than in the forward pass, "
            "so there is no gradient\nhelp: pass whatever changes as an argument, make workspaces "
            "inside the function and constants before it, and keep the sums of atomics in arrays"
        )
