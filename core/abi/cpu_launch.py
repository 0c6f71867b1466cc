"""The contract between the CPU runtime and the code that the CPU back end generates.

Every worker thread calls `WORKER(parameters, launch, frames)`. `parameters` follows the kernel's
layout. `launch` is an array of 64-bit words, whose indices are defined below. `frames` holds the
dynamic shared memory, rounded up to `FRAME_ALIGNMENT`, and then a coroutine frame of `FRAME_SIZE()`
bytes for each thread of a block.
"""

from ..targets.geometry import MAX_THREADS

WORKER = "fencepost_worker"
FRAME_SIZE = "fencepost_frame_size"
FRAME_ALIGNMENT = 64

# Indices into `launch`. The grid and the block take three words each.
GRID = 0
BLOCK = 3
CHUNK = 6
"""How many blocks a worker claims at a time."""
DYNAMIC_BYTES = 7
DEADLOCK = 8
"""The host sets this once all workers have stalled for long. A waiting thread then raises."""
STALLED = 24
"""The low half counts the workers whose threads all wait, and the high half their resumptions."""
WENT_ON = 1 << 32
"""One resumption, in the high half of `STALLED`."""
NEXT_BLOCK = 16
"""The next block to claim. It has its own cache line, since every worker writes it."""
LAUNCH_WORDS = 32

# The states of a thread's coroutine. Each is a bit, so that `or` summarises a whole block.
DONE, AT_BARRIER, SPINNING, IDLE, IN_WARP = 0, 1, 2, 4, 8
"""An `IDLE` thread spins in a loop that cannot end unless another thread changes memory."""

# Indices into the *board*: the 64-bit words that a block's threads share with their scheduler.
TALLY = 0
"""The running count of a counting barrier."""
COUNT = 1
"""The final count of the barrier that has just opened."""
MEMBERS = 2
"""The mask of the lanes that are being resumed from a warp operation."""
VOTES = 3
"""The mask of those among them whose operand is not zero."""
GIVE_UP = 4
"""Tells a resumed thread that its wait can never end, so that it raises."""
PROGRESS = 5
"""Whether any thread has made progress in this round of the scheduler."""
SEEN = 8
"""The value of each lane of the warp that is being resumed."""
KEYS = SEEN + 64
"""For each thread, a number that identifies the warp operation that it waits at, with its mask."""
MASKS = KEYS + MAX_THREADS
"""For each thread, the lanes that its warp operation waits for."""
VALUES = MASKS + MAX_THREADS
"""For each thread, the operand of its warp operation."""
BOARD_WORDS = VALUES + MAX_THREADS

MOST_SHARED_BYTES = 227 * 1024
"""Shared memory for one block, static and dynamic together, as on the GPUs with the most."""
RESIDENT_BLOCKS = 64
"""How many blocks a launch with a grid barrier may have, if there are fewer cores than that."""
DEADLOCK_SECONDS = 5.0

STACK_BYTES = 128 << 20
"""The stack of each worker thread. Pages are committed only when they are touched."""
RECURSION_BYTES = STACK_BYTES // 2
