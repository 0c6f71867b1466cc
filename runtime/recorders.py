"""How a tool above the runtime, such as `fp.Tape`, learns of all work that one thread starts."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from ..core.abi.domain import Domain
from ..core.host.guards import Bound
from ..core.types.arrays import ArrayInfo
from .device import LaunchConfig, LoadedKernel
from .instruments import attached


class BoundLaunch(NamedTuple):
    """A launch whose code has been chosen, and that has at least one thread."""

    launcher: Any
    """The `Launcher` that chose the code."""
    loaded: LoadedKernel
    arguments: tuple[Any, ...]
    keywords: Mapping[str, Any]
    bound: Bound
    config: LaunchConfig
    """For a launch over a shape, the shape takes the place of the geometry."""
    domain: Domain | None


class Transfer(NamedTuple):
    """Work that may take no launch or many, such as a fill, a copy or a whole gradient."""

    written: Sequence[ArrayInfo]
    read: Sequence[ArrayInfo]


class Recorder(ABC):
    """While a thread has a recorder, its copies and fills within one device are launches too."""

    @abstractmethod
    def launch(self, launch: BoundLaunch, start: Callable[[], None]) -> None:
        """Takes note of a launch, and calls `start` to carry it out."""

    @abstractmethod
    def allocated(self, array: ArrayInfo) -> None:
        """Takes note of a new array, whose elements are not yet set."""

    @abstractmethod
    def filled(self, array: ArrayInfo, data: Any, source: ArrayInfo | None) -> None:
        """Takes note that a new array got these bytes from the host, or with None zeros.

        `source` is the dense array on another device that they were copied from, if there is one.
        """

    @abstractmethod
    def missed(self, work: BoundLaunch | Transfer) -> None:
        """Takes note of work that another thread is about to start. That thread makes the call."""


class _Current(threading.local):
    recorder: Recorder | None = None
    postponed: list[BoundLaunch | Transfer] | None = None


_current = _Current()
_in_use: list[tuple[int, Recorder]] = []
"""Each recorder, after the identifier of its thread."""


def current_recorder() -> Recorder | None:
    return _current.recorder if attached else None


def tell_other_threads(work: BoundLaunch | Transfer) -> None:
    if _current.postponed is not None:
        return _current.postponed.append(work)
    for thread, recorder in _in_use.copy():
        if thread != threading.get_ident():
            recorder.missed(work)


def is_taken_by_a_recorder(launch: BoundLaunch, start: Callable[[], None]) -> bool:
    """Has this thread's recorder carry out a launch, if there is one, and tells all the others."""
    tell_other_threads(launch)
    if recorder := current_recorder():
        recorder.launch(launch, start)
    return recorder is not None


@contextmanager
def postponing_news() -> Generator[list[BoundLaunch | Transfer]]:
    """Collects what this thread would tell the others, while its work goes into a graph."""
    _current.postponed = []
    attached.append(None)
    try:
        yield _current.postponed
    finally:
        attached.remove(None)
        _current.postponed = None


@contextmanager
def recording_with(recorder: Recorder | None) -> Generator[None]:
    """Gives this thread a recorder, or with None takes its recorder away, for a while."""
    outer, _current.recorder, thread = _current.recorder, recorder, threading.get_ident()
    if recorder:
        _in_use.append((thread, recorder))
        attached.append(None)
    try:
        yield
    finally:
        _current.recorder = outer
        if recorder:
            attached.remove(None)
            _in_use.remove((thread, recorder))
