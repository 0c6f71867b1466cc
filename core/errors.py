"""The exceptions that fencepost raises. Saved IR names this module, so it cannot move."""

import os
from collections.abc import Callable, Iterable
from typing import Any

from .messages.diagnostics import Diagnostic
from .messages.report import Report, saved_report


class Error(Exception):
    """The base of fencepost's own exceptions."""

    __module__ = "fencepost"


class _DiagnosedError(Error):
    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(diagnostics)
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))


class CompileError(_DiagnosedError):
    """A kernel cannot be compiled. `diagnostics` holds the message as data."""

    __module__ = "fencepost"
    __fencepost_page__: Callable[[], str] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args, vars(self) | {"__fencepost_page__": None}

    def report(self, path: str | os.PathLike[str] | None = None) -> Report:
        """As `c.report`, with the stages up to the failure. The error must be from `k.compile`."""
        if self.__fencepost_page__ is None:
            raise ValueError("only `k.compile` and `k.compile_launch` keep the stages for a report")
        return saved_report(self.__fencepost_page__(), path)


class RaceError(_DiagnosedError):
    """The race checker has found a fault in a launch. `diagnostics` holds the message as data."""

    __module__ = "fencepost"


class LaunchError(Error):
    """A launch, or other work asked of a device, was refused or failed."""

    __module__ = "fencepost"


def refusal(code: str, message: str, help: str, *notes: str) -> CompileError:
    """Returns a compile error that points at no line of the user's source."""
    return CompileError([Diagnostic(code, message, help, notes=notes)])
