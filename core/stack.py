"""Room on Python's stack for the compiler, which recurses as deeply as its input nests."""

import gc
import os
import sys
import threading
from collections.abc import Generator
from contextlib import contextmanager

_EXTRA_FRAMES = 50_000
"""Enough for anything within `limits`."""

_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire,
    after_in_parent=_lock.release,
    after_in_child=_lock._at_fork_reinit,  # pyright: ignore
)


@contextmanager
def deep_stack() -> Generator[None]:
    """Raises the recursion limit, which is the whole process's, for one thread at a time."""
    with _lock:
        limit, collecting = sys.getrecursionlimit(), gc.isenabled()
        sys.setrecursionlimit(limit + _EXTRA_FRAMES)
        # IR is a large cyclic graph that stays alive, so collecting meanwhile only costs time.
        gc.disable()
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)
            if collecting:
                gc.enable()
