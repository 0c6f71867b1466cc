"""Kernels for the tests of the runtime."""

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


def depth_of(trail, n):
    """It has a local array in each frame, so it needs more stack than a thread starts with."""
    mine = fp.local(32, "i8")
    for i in range(32):
        mine[i] = trail[0] + i
    return 0 if n == 0 else depth_of(trail, n - 1) + mine[(n + trail[0]) % 32] // 32 + 1


@fp.kernel
def descend(out, trail, n):
    out[fp.global_idx.x] = depth_of(trail, n)
