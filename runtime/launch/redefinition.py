"""What becomes of a kernel's compiled code when something that it reaches is defined anew."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

from ...core.host.reads import Check, Interface, Read, Step
from ..warning import warn_the_user

_PATIENCE = 10
_PATIENCE_WITH_ARGUMENTS = 32
"""A sweep over a few values of an `fp.Const` is what that is for."""


def comes_from_arguments(read: Read, reads: Sequence[Read]) -> bool:
    """If not, then code that fails on this read will fail for every launch."""
    if read.check is Check.ALIAS and comes_from_arguments(reads[int(read.expected)], reads):
        return True
    while read.parent is not None:
        read = reads[read.parent]
    return read.step in (Step.ARGUMENT, Step.KEYWORD)


def has_read(interface: Interface, stale: Read) -> bool:
    """Whether other code was compiled for the same value of the same name."""
    return any(
        read.expected is stale.expected
        and (read.path, read.check) == (stale.path, stale.check)
        and not comes_from_arguments(read, interface.reads)
        for read in interface.reads
    )


class Recompiles:
    """Counts why one kernel recompiles, and warns once if the same cause keeps coming up."""

    def __init__(self) -> None:
        self._causes = Counter[str]()
        self._has_warned = False

    def note(self, kernel: str, cause: Read, before: Interface, after: Interface) -> None:
        is_argument = comes_from_arguments(cause, before.reads)
        if self._has_warned or (is_argument and not _is_needless(cause, after)):
            return
        if _is_copied_method(cause, before, after):
            return
        self._causes[cause.path] += 1
        if self._causes[cause.path] < (_PATIENCE_WITH_ARGUMENTS if is_argument else _PATIENCE):
            return
        self._has_warned = True
        if cause.check is not Check.VALUE:
            advice = "is defined anew each time; define it once, outside the loop"
        elif is_argument:
            advice = (
                "keeps changing, and is a compile-time value; make it a run-time one if it can be"
            )
        else:
            advice = "keeps changing, and is a compile-time value; pass it as an argument"
        message = (
            f"the kernel `{kernel}` keeps being compiled again, because `{cause.path}` {advice}"
        )
        warn_the_user(message, RuntimeWarning)


def _is_copied_method(cause: Read, before: Interface, after: Interface) -> bool:
    """Whether a class only got a copy of its own method, as it does from each Dask task."""

    def code(read: Read) -> object:
        found = getattr(read.expected, "__func__", read.expected)
        return getattr(found, "__code__", found)

    root = cause
    while root.parent is not None:
        root = before.reads[root.parent]
    if not (isinstance(root.key, type) and any(read.key is root.key for read in after.reads)):
        return False
    old = code(cause)
    return isinstance(old, CodeType) and any(
        isinstance(new, CodeType) and new == old for new in map(code, after.reads)
    )


def _is_needless(cause: Read, after: Interface) -> bool:
    """Arguments of other types, and other functions, are a fair reason to compile."""
    if cause.check is Check.VALUE:
        return cause.step is not Step.LENGTH

    def name(read: Read) -> object:
        code = getattr(read.expected, "co_firstlineno", None)
        return (
            read.path,
            read.check,
            code,
            getattr(read.expected, "co_qualname" if code else "__qualname__", read),
        )

    return any(name(read) == name(cause) for read in after.reads)


def follow_autoreload(cls: type, update: Callable[[Any, Any], None]) -> None:
    """Has IPython's autoreload call `update(old, new)` for instances of `cls`, as for functions."""
    autoreload: Any = sys.modules.get("IPython.extensions.autoreload")
    if autoreload and all(rule[1] is not update for rule in autoreload.UPDATE_RULES):

        def applies(old: object, new: object) -> bool:
            return type(old) is type(new) is cls

        autoreload.UPDATE_RULES.append((applies, update))
