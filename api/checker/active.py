"""Tracks the open `fp.check()` contexts, and counts their launches and faults."""

import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from fencepost.core import settings

_COMMAND = settings.checking_command()


class CheckRecord:
    """The options of one check, and how many `launches` and `faults` it has seen."""

    def __init__(self, seed: int, seeds: int, target: str | None, exhaustive: bool) -> None:
        self.seed, self.seeds, self.target, self.exhaustive = seed, seeds, target, exhaustive
        self.launches = self.faults = 0
        self.outcomes: list[dict[str, Any]] = []
        """Each result that the last launch of an exhaustive check can have, as arrays by name."""


last_launches: "WeakKeyDictionary[CheckRecord, Callable[[], object]]" = WeakKeyDictionary()
"""For an open check, a function that describes any weak memory that its last launch needed."""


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
    """Counts a fault. A script may expect one inside its own `fp.check()`."""
    check.faults += 1
    _report_to_command(settings.FAULTY if (None, check) in open_checks else settings.EXPECTED)


def _report_to_command(mark: bytes) -> None:
    """Appends to the tally file of the `fencepost check` that this process runs under, if any."""
    if _COMMAND:
        with open(_COMMAND.tally, "ab") as tally:
            tally.write(mark)
