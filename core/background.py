"""Overlaps work that needs the GIL, such as an import, with a slow call that releases it."""

import threading
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress


@contextmanager
def meanwhile(prepare: Callable[[], object]) -> Generator[None]:
    """Calls `prepare` on another thread during the `with` block, and waits for it at the end.

    `prepare` only fills caches. If it fails, the error is left for the caller that needs them.
    """

    def attempt() -> None:
        with suppress(ImportError, OSError):
            prepare()

    thread = threading.Thread(target=attempt, name="fencepost-start")
    thread.start()
    try:
        yield
    finally:
        thread.join()
