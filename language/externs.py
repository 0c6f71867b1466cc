"""Declares external C functions that are compiled to LLVM bitcode."""

import os
from dataclasses import dataclass, field
from typing import Any

from ..core.types.externs import digest_of, parse_declaration
from .device_only import device_only


@dataclass(frozen=True)
class Extern:
    """A function that `fp.extern` declared. A kernel calls it like any other function."""

    declaration: str
    files: tuple[str, ...]
    digest: str = field(repr=False)

    def __call__(self, *arguments: Any) -> Any:
        raise device_only("extern")


def extern(declaration: str, *files: str | os.PathLike[str]) -> Extern:
    """Declares a C function that is defined in LLVM bitcode, in one file for each architecture.

    The declaration uses the types of a kernel signature, as in `"float32 noise(float32, const
    uint8[::1])"`. The result type may be `void`. An array is passed as a pointer to its first
    element.
    """
    parse_declaration(declaration)
    if not files:
        raise TypeError("`extern` needs at least one file of bitcode, after the declaration")
    paths = tuple(os.path.abspath(file) for file in files)
    return Extern(declaration, paths, digest_of(paths))
