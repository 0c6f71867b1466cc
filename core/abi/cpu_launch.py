"""The contract between the CPU runtime and the code that the CPU back end generates.

Every worker thread calls `WORKER(parameters, launch, frames)`. `parameters` follows the kernel's
layout, `launch` is the 64-bit words below, and `frames` is the dynamic shared memory, rounded up to
`FRAME_ALIGNMENT`, and then `FRAME_SIZE()` bytes for each thread of a block.
"""

from ..targets.geometry import MAX_THREADS

WORKER = "fencepost_worker"
FRAME_SIZE = "fencepost_frame_size"
FRAME_ALIGNMENT = 64

GRID = 0
BLOCK = 3
CHUNK = 6
"""How many blocks a worker claims at a time."""
DYNAMIC_BYTES = 7
DEADLOCK = 8
"""The host sets it once every worker has stalled for long, and a waiting thread then raises."""
STALLED = 24
"""Its low half counts the workers whose threads all wait; its high half, how often one went on."""
WENT_ON = 1 << 32
NEXT_BLOCK = 16
"""On a cache line of its own, since every worker writes it."""
LAUNCH_WORDS = 32

# A coroutine's state. They are bits, so that `or` sums up a block.
DONE, AT_BARRIER, SPINNING, IDLE, IN_WARP = 0, 1, 2, 4, 8
"""An `IDLE` thread spins in a loop that cannot end unless another thread changes memory."""

# The board, in 64-bit words: what the threads of a block and their scheduler tell each other.
TALLY, COUNT, MEMBERS, VOTES, GIVE_UP, PROGRESS = range(6)
SEEN = 8
"""Each lane's value, for the lanes that are being let through."""
KEYS = SEEN + 64
"""For each thread: a number for its mask and the operation that it waits at."""
MASKS = KEYS + MAX_THREADS
VALUES = MASKS + MAX_THREADS
BOARD_WORDS = VALUES + MAX_THREADS

MOST_SHARED_BYTES = 227 * 1024
"""For a block, dynamic memory included. It is what the GPUs with the most allow."""
RESIDENT_BLOCKS = 64
"""How many blocks a launch with a grid barrier may have, if there are fewer cores than that."""
DEADLOCK_SECONDS = 5.0

STACK_BYTES = 128 << 20
"""Of each worker thread. Pages are committed only when they are touched."""
RECURSION_BYTES = STACK_BYTES // 2
