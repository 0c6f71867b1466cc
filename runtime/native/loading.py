"""Decides when a process loads the native launcher, and holds its functions from then on."""

import sys
from collections.abc import Callable
from typing import Any

from ...core.forking import COMPILING, lazy_import

LAUNCHES_BEFORE_LOADING = 200
"""Loading takes as long as a few thousand slow launches, so a short program does without."""


class _Native:
    __slots__ = ("_slow_launches", "bind", "find", "launchable", "place_of")

    def __init__(self) -> None:
        self.bind: Callable[[tuple[Any, ...]], Callable[..., Any]] | None = None
        """Returns the function that launches at a site. It is None until the launcher is loaded."""
        self.find: Callable[[dict[Any, Any], Any], Any] = lambda kept, sizes: None
        """Like `kept.get(sizes)`, but it finds only ints and tuples of them."""
        self.launchable: type = object
        """The class whose `__getitem__` the launcher takes over."""
        self.place_of: Callable[[Any], Any] | None = None
        """Returns the `Place` of an array that the launcher can read, or else None."""
        self._slow_launches = 0

    def note_slow_launch(self) -> bool:
        """Counts a launch, loads the launcher if that is due, and returns whether it is loaded."""
        self._slow_launches += 1
        # The launcher relies on the GIL. It does not wait for another thread's compile.
        is_due = self._slow_launches >= LAUNCHES_BEFORE_LOADING and "t" not in sys.abiflags
        if self.bind is None and is_due and COMPILING.acquire(blocking=False):
            try:
                if self.bind is None:  # pyright: ignore[reportUnnecessaryComparison]
                    library = lazy_import(".library", __package__).Library(self.launchable)
                    library.replace_getitem(self.launchable)
                    self.find, self.bind = library.find, library.bind
                    self.place_of = library.place_of
            finally:
                COMPILING.release()
        return self.bind is not None


native = _Native()
