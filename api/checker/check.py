"""`fp.check`, which attaches the race checker to the runtime as an `Instrument`.

The rest of the checker is imported only when a launch is checked.
"""

import functools
import sys
import threading
from typing import Any, Self

from fencepost.checker.active import CheckRecord, current_check, last_launches, open_checks
from fencepost.checker.pipeline import traced
from fencepost.compiler.job import Artifact
from fencepost.compiler.pipeline import Pipeline
from fencepost.core.forking import lazy_import
from fencepost.core.settings import CheckingCommand
from fencepost.core.targets.target import CPU_TARGET, find_target
from fencepost.runtime.current_stream import is_recording
from fencepost.runtime.device import Device, LoadedKernel
from fencepost.runtime.instruments import Instrument, attached
from fencepost.runtime.warning import warn_the_user


class _RaceChecker(Instrument):
    """Compiles and loads one traced version of each kernel that is launched under a check."""

    target = CPU_TARGET

    def __init__(self, checked_target: str | None, is_stepped: bool) -> None:
        self._variant = checked_target, is_stepped

    def applies(self) -> bool:
        check = current_check()
        if check is None or (check.target, check.exhaustive) != self._variant:
            return False
        if is_recording():
            warn_the_user("the launches of a graph are not checked for races", RuntimeWarning)
        return not is_recording()

    def rewrite(self, pipeline: Pipeline) -> Pipeline:
        return traced(pipeline, *self._variant)

    def load(self, artifact: Artifact, device: Device, pipeline: Pipeline) -> LoadedKernel:
        return lazy_import("fencepost.checker.loader").CheckedKernel(artifact, device, pipeline)


_checker_for = functools.cache(_RaceChecker)
"""Kernels keep their compiled code by the instrument, so equal checks share one."""


def _explain_assertion(check: CheckRecord, *raised: object) -> None:
    """Notes on a failed assertion of the host how the check's last launch needed weak memory."""
    explain = last_launches.pop(check, None)
    for error in raised:
        if isinstance(error, AssertionError) and explain and (weak := explain()):
            error.add_note(f"the last checked launch may be the cause:\n{weak}")


class RaceCheck(CheckRecord):
    """What `fp.check()` returns. It counts the `launches` that it checked, and their `faults`."""

    __module__, __qualname__ = "fencepost", "Check"

    def __init__(
        self, seed: int = 0, *, seeds: int = 1, target: str | None = None, exhaustive: bool = False
    ) -> None:
        for name, value, least in (("seed", seed, 0), ("seeds", seeds, 1)):
            if type(value) is not int or value < least:
                raise ValueError(f"`{name}` must be an int that is at least {least}, not {value!r}")
        if exhaustive and (seed, seeds) != (0, 1):
            raise ValueError("an exhaustive check takes no seeds, since it makes every choice")
        target = None if target is None else find_target(target).name
        super().__init__(seed, seeds, target, bool(exhaustive))
        self._checker = _checker_for(self.target, self.exhaustive)

    def __repr__(self) -> str:
        options = ["exhaustive=True" if self.exhaustive else f"seed={self.seed}"]
        options += [f"seeds={self.seeds}"] * (self.seeds > 1)
        options += [f"target={self.target!r}"] * bool(self.target)
        return f"fp.check({', '.join(options)})"

    def __enter__(self) -> Self:
        open_checks.append((threading.get_ident(), self))
        attached.append(self._checker)
        return self

    def __exit__(self, *raised: object) -> None:
        open_checks.remove((threading.get_ident(), self))
        attached.remove(self._checker)
        _explain_assertion(self, *raised)


Check = RaceCheck
"""The public name of the class, `fp.Check`."""


def check(
    seed: int = 0, *, seeds: int = 1, target: str | None = None, exhaustive: bool = False
) -> RaceCheck:
    """Inside `with fp.check():`, this thread's launches run on the CPU under the race checker.

    A data race, a read of uninitialised shared or local memory, threads that wait at different
    barriers, and a deadlock each raise `fp.RaceError`. `seed` chooses the order of the threads, and
    which older values their atomics see. Each launch runs with `seeds` seeds in a row, on the same
    input. With `target`, the atomics are checked as they are legalized for that target.

    An `exhaustive` check makes every choice instead, for a few threads, and lists each possible
    result of its last launch in `outcomes`.
    """
    return RaceCheck(seed, seeds=seeds, target=target, exhaustive=exhaustive)


def check_whole_process(command: CheckingCommand) -> None:
    """Checks every later launch of every thread, as `fencepost check` asks."""
    whole = RaceCheck(command.seed, seeds=command.seeds, target=command.target)
    open_checks.append((None, whole))
    attached.append(_checker_for(whole.target, whole.exhaustive))
    show = sys.excepthook

    def explain_and_show(*raised: Any) -> None:
        _explain_assertion(whole, *raised)
        show(*raised)

    sys.excepthook = explain_and_show
