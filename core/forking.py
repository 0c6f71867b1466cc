"""The locks that make `os.fork` safe, since a fork first waits for all of them.

A child process has only the thread that forked. A lock that another thread held at that moment
would stay locked in the child for ever, whether it is ours, llvmlite's, or that of a module being
imported.
"""

import contextlib
import functools
import importlib
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")

COMPILING = threading.RLock()
"""Held by the one thread that is compiling."""
NO_FORK = threading.RLock()
"""Held for short steps that take other locks. Nothing may compile while it is held."""

_held: list[Any] = []


def lazy_import(name: str, package: str | None = None) -> Any:
    """Like `importlib.import_module`, but no other thread can fork during the import."""
    with NO_FORK:
        return importlib.import_module(name, package)


class cached_property(functools.cached_property[_T]):
    """`functools.cached_property` without Python 3.11's lock, which a fork could leave locked.

    All instances of a class share that lock.
    """

    def __init__(self, function: Callable[[Any], _T]) -> None:
        super().__init__(function)
        self.lock = contextlib.nullcontext()


def _hold(lock: Any) -> None:
    lock.acquire()
    _held.append(lock)


def _before_fork() -> None:
    _hold(COMPILING)
    _hold(NO_FORK)
    # Any thread takes llvmlite's lock when it frees a loaded kernel.
    if library := getattr(sys.modules.get("llvmlite.binding.ffi"), "lib", None):
        _hold(library._lock._lock)


def _after_fork() -> None:
    locks = _held[::-1]
    _held.clear()
    for lock in locks:
        lock.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
