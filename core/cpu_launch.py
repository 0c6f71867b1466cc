"""The contract between the CPU runtime and the code that the CPU back end generates.

Every worker thread calls `WORKER(parameters, launch, frames)`. `parameters` follows the kernel's
layout, `launch` is the 64-bit words below, and `frames` is `FRAME_SIZE()` bytes for each thread of
a block, aligned to `FRAME_ALIGNMENT`.
"""

WORKER = "fencepost_worker"
FRAME_SIZE = "fencepost_frame_size"
FRAME_ALIGNMENT = 64

GRID = 0
BLOCK = 3
CHUNK = 6
"""How many blocks a worker claims at a time."""
NEXT_BLOCK = 16
"""On a cache line of its own, since every worker writes it."""
LAUNCH_WORDS = 32

STACK_BYTES = 128 << 20
"""Of each worker thread. Pages are committed only when they are touched."""
RECURSION_BYTES = STACK_BYTES // 2
