"""`fp.check`, and which launches it applies to. The checker itself is loaded when it is needed."""

from __future__ import annotations

import threading
from typing import Self

from ...compiler.pipeline import Entry, Pipeline, entries_of
from ...core import settings
from ...core.errors import LaunchError
from ...core.forking import lazy_import
from ..device import is_recording
from ..warning import warn_the_user

_MOVING = ("batch-loads", "coarsen", "group-checks", "merge-accesses")
"""Our passes that move, copy or join accesses, and so would blur which thread and line made one."""

checks: list[tuple[int | None, Check]] = []
"""Those that are open, each with the thread that it is for, or None for all."""


class Check:
    """What `fp.check()` gives. It counts the `launches` that it has checked, and their `faults`."""

    __module__ = "fencepost"

    def __init__(self, seed: int = 0) -> None:
        if type(seed) is not int or seed < 0:
            raise ValueError(f"`seed` must be an int that is at least 0, not {seed!r}")
        self.seed = seed
        self.launches = self.faults = 0

    def __repr__(self) -> str:
        return f"fp.check(seed={self.seed})"

    def __enter__(self) -> Self:
        checks.append((threading.get_ident(), self))
        return self

    def __exit__(self, *_: object) -> None:
        checks.remove((threading.get_ident(), self))


if _command := settings.checking_command():
    checks.append((None, Check(_command[0])))


def _tell_the_command(mark: bytes) -> None:
    if _command:
        with open(_command[1], "ab") as tally:
            tally.write(mark)


def count_launch(check: Check) -> None:
    check.launches += 1
    _tell_the_command(settings.CHECKED)


def count_fault(check: Check) -> None:
    check.faults += 1
    if (None, check) in checks:  # a fault in the script's own check is for it to judge
        _tell_the_command(settings.FAULTY)


def check(seed: int = 0) -> Check:
    """Inside `with fp.check():`, this thread's launches run on the CPU under the race checker.

    A data race, a read of uninitialised shared or local memory, threads that wait at different
    barriers, and a deadlock each raise `fp.RaceError`. `seed` chooses the order of the threads.
    """
    return Check(seed)


def current_check() -> Check | None:
    own = (None, threading.get_ident())
    return next((check for thread, check in reversed(checks) if thread in own), None)


def is_checking() -> bool:
    if current_check() is None:
        return False
    if is_recording():
        warn_the_user("the launches of a graph are not checked for races", RuntimeWarning)
    return not is_recording()


def _is_foreign(entry: Entry) -> bool:
    registry = lazy_import("...compiler.pass_lookup", __package__)  # xDSL is slow to import
    return not registry.is_ours(registry.instance_of(entry))


def foreign_passes(pipeline: Pipeline) -> list[str]:
    """The names of the passes, a user's or xDSL's, whose work a traced pipeline shows."""
    before = entries_of(pipeline)[: pipeline.names.index("trace-accesses")]
    return list(dict.fromkeys(entry.name for entry in before if _is_foreign(entry)))


def traced(pipeline: Pipeline) -> Pipeline:
    """The pipeline that compiles a kernel for the checker.

    It traces what the last foreign pass before lowering leaves, and lacks our passes that only move
    accesses. Atomics are legalized after the tracing, and also before it if a foreign pass would
    see them legalized.
    """
    names = pipeline.names
    last = next((name for name in ("lower-to-llvm", "legalize-atomics") if name in names), None)
    if last is None:
        raise LaunchError(
            "a kernel that is lowered already cannot be checked\nhelp: load an earlier stage"
        )
    entries, end = entries_of(pipeline), names.index(last)
    split = max((at + 1 for at in range(end) if _is_foreign(entries[at])), default=0)
    kept = [e for e in entries[:split] if e.name not in _MOVING or _is_foreign(e)]
    kept += [e for e in entries[split:end] if e.name not in (*_MOVING, "legalize-atomics")]
    legalizing = [e for e in entries[split:end] if e.name == "legalize-atomics"]
    return Pipeline(
        (
            *([_ours("prepare-tracing")] if split else []),
            *kept,
            _ours("trace-accesses"),
            _ours("coarsen"),
            *(legalizing or [_ours("legalize-atomics")]),
            *entries[end:],
        )
    )


def _ours(name: str) -> Entry:
    return Entry(name, name, None)
