"""Gives a thread a stable view of classes while it compiles a kernel and binds its first launch.

Each time that cloudpickle loads a class that it has loaded before, it gives that class new copies
of all its members. A Dask worker does so for every task, while other threads run earlier ones.
"""

import threading
from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

SNAPSHOTS: dict[int, dict[int, tuple[type, dict[str, Any]]]] = {}
"""By thread, the snapshot of each class that it has met, by the class's `id`."""


@contextmanager
def classes_held_still() -> Generator[None]:
    """Inside this block, `snapshot_member` answers from a snapshot of each class. It may nest."""
    thread = threading.get_ident()
    is_outermost = thread not in SNAPSHOTS
    SNAPSHOTS.setdefault(thread, {})
    try:
        yield
    finally:
        if is_outermost:
            del SNAPSHOTS[thread]


def snapshot_member(cls: type, name: str) -> Any:
    """Returns a member of the class itself, as it was when this thread first met the class."""
    found, classes = cls.__dict__[name], SNAPSHOTS.get(threading.get_ident())
    # Numbers and strings are read live: a copy equals its original, and a pass may count in one.
    if classes is None or isinstance(found, int | float | str):
        return found
    if id(cls) not in classes:
        classes[id(cls)] = cls, cls.__dict__.copy()
    return classes[id(cls)][1].get(name, found)
