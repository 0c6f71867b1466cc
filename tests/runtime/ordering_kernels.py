"""Kernels for the tests of ordering."""

import fencepost as fp

LONG = 3_000_000
"""Enough steps of `slowly_add` that the host gets well ahead of a GPU."""


@fp.kernel
def slowly_add(target, source, steps):
    """`target += source`, where `source` is read only after a delay, and `target` before it."""
    i = fp.global_idx.x
    before, noise = target[i], fp.bitcast(i + 1, "u8")
    for _ in range(steps):
        noise ^= noise << 13
        noise ^= noise >> 7
    if noise:  # it never reaches zero, which the compiler cannot know
        target[i] = before + source[i]


@fp.kernel
def add(target, source):
    target[fp.global_idx.x] += source[fp.global_idx.x]
