"""Lets one thread see classes hold still while it compiles a kernel and binds its first launch.

Each time that cloudpickle loads a class that it has loaded before, it gives that class new copies
of all its members. A Dask worker does so for every task, while other threads run earlier ones.
"""

import threading
from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

HOLDERS: dict[int, dict[int, tuple[type, dict[str, Any]]]] = {}
"""For each such thread, the classes that it has met and their members, by the class's `id`."""


@contextmanager
def classes_held_still() -> Generator[None]:
    thread = threading.get_ident()
    is_outermost = thread not in HOLDERS
    HOLDERS.setdefault(thread, {})
    try:
        yield
    finally:
        if is_outermost:
            del HOLDERS[thread]


def held(cls: type, name: str) -> Any:
    """A member of the class itself, as it was when this thread first met the class."""
    found, classes = cls.__dict__[name], HOLDERS.get(threading.get_ident())
    # A copy of one of these is as good as the original, and a pass may keep a count in one.
    if classes is None or isinstance(found, int | float | str):
        return found
    if id(cls) not in classes:
        classes[id(cls)] = cls, cls.__dict__.copy()
    return classes[id(cls)][1].get(name, found)
