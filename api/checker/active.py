"""Tracks the open `fp.check()` contexts, and counts their launches and faults."""

import threading

from fencepost.core import settings

_COMMAND = settings.checking_command()


class CheckRecord:
    """The seed of one check, and how many `launches` and `faults` it has seen."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.launches = self.faults = 0


open_checks: list[tuple[int | None, CheckRecord]] = []
"""The open checks, oldest first, each with the thread that it applies to, or None for all."""


def current_check() -> CheckRecord | None:
    """Returns the innermost open check that applies to this thread."""
    own = (None, threading.get_ident())
    return next((check for thread, check in reversed(open_checks) if thread in own), None)


def count_launch(check: CheckRecord) -> None:
    check.launches += 1
    _report_to_command(settings.CHECKED)


def count_fault(check: CheckRecord) -> None:
    """Counts a fault, and reports it to `fencepost check` if the check is that command's own."""
    check.faults += 1
    if (None, check) in open_checks:  # a script may expect a fault inside its own `fp.check()`
        _report_to_command(settings.FAULTY)


def _report_to_command(mark: bytes) -> None:
    """Appends to the tally file of the `fencepost check` that this process runs under, if any."""
    if _COMMAND:
        with open(_COMMAND[1], "ab") as tally:
            tally.write(mark)
