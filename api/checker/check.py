"""`fp.check`, which attaches the race checker to the runtime as an `Instrument`.

The rest of the checker is imported only when a launch is checked.
"""

import threading
from typing import Self

from fencepost.checker.active import CheckRecord, current_check, open_checks
from fencepost.checker.pipeline import traced
from fencepost.compiler.job import Artifact
from fencepost.compiler.pipeline import Pipeline
from fencepost.core.forking import lazy_import
from fencepost.core.targets.target import CPU_TARGET
from fencepost.runtime.device import Device, LoadedKernel, is_recording
from fencepost.runtime.instruments import Instrument, attached
from fencepost.runtime.warning import warn_the_user


class _RaceChecker(Instrument):
    """Compiles and loads the traced version of each kernel that is launched under a check."""

    target = CPU_TARGET

    def applies(self) -> bool:
        if current_check() is None:
            return False
        if is_recording():
            warn_the_user("the launches of a graph are not checked for races", RuntimeWarning)
        return not is_recording()

    def rewrite(self, pipeline: Pipeline) -> Pipeline:
        return traced(pipeline)

    def load(self, artifact: Artifact, device: Device, pipeline: Pipeline) -> LoadedKernel:
        return lazy_import("fencepost.checker.loader").CheckedKernel(artifact, device, pipeline)


_CHECKER = _RaceChecker()


class RaceCheck(CheckRecord):
    """What `fp.check()` returns. It counts the `launches` that it checked, and their `faults`."""

    __module__, __qualname__ = "fencepost", "Check"

    def __init__(self, seed: int = 0) -> None:
        if type(seed) is not int or seed < 0:
            raise ValueError(f"`seed` must be an int that is at least 0, not {seed!r}")
        super().__init__(seed)

    def __repr__(self) -> str:
        return f"fp.check(seed={self.seed})"

    def __enter__(self) -> Self:
        open_checks.append((threading.get_ident(), self))
        attached.append(_CHECKER)
        return self

    def __exit__(self, *_: object) -> None:
        open_checks.remove((threading.get_ident(), self))
        attached.remove(_CHECKER)


Check = RaceCheck
"""The public name of the class, `fp.Check`."""


def check(seed: int = 0) -> RaceCheck:
    """Inside `with fp.check():`, this thread's launches run on the CPU under the race checker.

    A data race, a read of uninitialised shared or local memory, threads that wait at different
    barriers, and a deadlock each raise `fp.RaceError`. `seed` chooses the order of the threads.
    """
    return RaceCheck(seed)


def check_whole_process(seed: int) -> None:
    """Checks every later launch of every thread, as `fencepost check` asks."""
    open_checks.append((None, RaceCheck(seed)))
    attached.append(_CHECKER)
