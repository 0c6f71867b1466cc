"""Decides what becomes of a kernel's compiled code when something that it reaches is redefined."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType
from typing import Any

from .annotations import annotations_of
from .reads import Expectation, Interface, Read, Step

_MAX_FOR_A_GLOBAL = 10
"""A kernel warns after this many recompiles for one global, helper or method."""
_MAX_FOR_AN_ARGUMENT = 32
"""An argument is allowed more, since an `fp.Const` is meant for sweeps over a few values."""


def find_superseded(interfaces: Sequence[Interface], causes: Sequence[object]) -> set[int]:
    """Returns the positions of the code that is for a global, a helper or a method which is gone.

    `causes` has what each interface's guard returned for one launch: the `Read` that differs, if
    there is one. Code that only needs other arguments is not superseded.
    """
    stale = {
        (cause.path, id(cause.expected)): cause
        for interface, cause in zip(interfaces, causes, strict=True)
        if isinstance(cause, Read) and not _comes_from_arguments(cause, interface.reads)
    }
    return {
        at
        for at, interface in enumerate(interfaces)
        if any(_has_read(interface, read) for read in stale.values())
    }


def _comes_from_arguments(read: Read, reads: Sequence[Read]) -> bool:
    """Whether a read depends on a launch's arguments. If not, it finds the same for any launch."""
    if read.check is Expectation.ALIAS and _comes_from_arguments(reads[int(read.expected)], reads):
        return True
    while read.parent is not None:
        read = reads[read.parent]
    return read.step in (Step.ARGUMENT, Step.KEYWORD)


def _has_read(interface: Interface, stale: Read) -> bool:
    """Whether this interface expects the same value of the same global name as `stale` does."""
    return any(
        read.expected is stale.expected
        and (read.path, read.check) == (stale.path, stale.check)
        and not _comes_from_arguments(read, interface.reads)
        for read in interface.reads
    )


class RecompileCounter:
    """Counts why one kernel recompiles, and warns once if the same cause keeps coming up."""

    def __init__(self) -> None:
        self._causes = Counter[str]()
        self._has_warned = False

    def count(self, kernel: str, cause: Read, before: Interface, after: Interface) -> str | None:
        """Counts a recompile, for which `cause` differed. Returns a warning, if one is due."""
        is_argument = _comes_from_arguments(cause, before.reads)
        if self._has_warned or (is_argument and not _is_needless(cause, after)):
            return None
        if _is_copied_method(cause, before, after):
            return None
        self._causes[cause.path] += 1
        if self._causes[cause.path] < (_MAX_FOR_AN_ARGUMENT if is_argument else _MAX_FOR_A_GLOBAL):
            return None
        self._has_warned = True
        if cause.check is not Expectation.VALUE:
            advice = "is defined anew each time; define it once, outside the loop"
        elif is_argument:
            advice = (
                "keeps changing, and is a compile-time value; make it a run-time one if it can be"
            )
        else:
            advice = "keeps changing, and is a compile-time value; pass it as an argument"
        return f"the kernel `{kernel}` keeps being compiled again, because `{cause.path}` {advice}"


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
    """Whether a recompile for an argument could be avoided.

    It could if a compile-time value changed, or if the same function or class was defined again.
    Arguments of other types, and other functions, are a fair reason to compile.
    """
    if cause.check is Expectation.VALUE:
        return cause.step not in (Step.LENGTH, Step.EXTENT)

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
    """Makes IPython's autoreload call `update(old, new)` for each reloaded instance of `cls`."""
    autoreload: Any = sys.modules.get("IPython.extensions.autoreload")
    if autoreload and all(rule[1] is not update for rule in autoreload.UPDATE_RULES):

        def applies(old: object, new: object) -> bool:
            return type(old) is type(new) is cls

        autoreload.UPDATE_RULES.append((applies, update))


def patch_in_place(old: FunctionType, new: FunctionType) -> FunctionType:
    """Gives `old` the code of `new`, so that all who hold `old` follow a reload, and returns it.

    A closure cannot be patched, since its cells are fixed. The result is then `new`.
    """
    if old.__code__.co_freevars or new.__code__.co_freevars:
        return new
    for name in ("__code__", "__defaults__", "__kwdefaults__"):
        setattr(old, name, getattr(new, name))
    old.__annotations__ = annotations_of(new)
    return old
