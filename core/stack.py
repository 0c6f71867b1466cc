"""Raises one thread's recursion limit, since the compiler recurses as deeply as its input nests.

`sys.setrecursionlimit` would change the limit of every thread, and on Python 3.11 another thread's
runaway recursion would then overflow its C stack. So this raises the calling thread's own count of
the frames that it has left, which `PyThreadState` keeps next to a copy of the limit.
"""

import ctypes
import functools
import sys
import threading
from collections.abc import Generator
from contextlib import contextmanager

_FRAMES = 8_000
"""Enough for one function or one module within `limits`, and few enough for a C stack of 8 MiB."""
_MOST_FRAMES = 50_000
"""The most frames added in all, when helpers are specialised inside one another."""
_SEARCHED_INTS = 20

_thread_state = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_int))(
    ("PyThreadState_Get", ctypes.pythonapi)
)


class _AddedFrames(threading.local):
    frames = 0


_added = _AddedFrames()


@functools.cache
def _counter_position() -> int:
    """Returns which int of `PyThreadState` counts the frames left, as found by a trial call."""
    state = _thread_state()
    here = state[:_SEARCHED_INTS]
    deeper = (lambda: state[:_SEARCHED_INTS])()  # noqa: PLC3002 (the call is what is measured)
    (position,) = (
        i
        for i in range(_SEARCHED_INTS - 1)
        if deeper[i] == here[i] - 1 and here[i + 1] == sys.getrecursionlimit()
    )
    return position


@contextmanager
def deep_stack() -> Generator[None]:
    """Lets this thread go some thousands of frames deeper than it is now."""
    state, counter = _thread_state(), _counter_position()
    more = max(0, min(_FRAMES - state[counter], _MOST_FRAMES - _added.frames))
    state[counter] += more
    _added.frames += more
    try:
        yield
    finally:
        _added.frames -= more
        state[counter] -= more
