"""Opens bitcode files, and explains why llvmlite's LLVM cannot read one."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...core.errors import CompileError
from ...core.messages.diagnostics import Diagnostic
from ..llvm.api import binding, parsing
from .container import read_container

_LLVM_VERSION: tuple[int, ...] = binding.llvm_version_info


class Bitcode(NamedTuple):
    """The contents of a bitcode file, with the facts that an error about it needs."""

    path: str
    data: bytes
    digest: str
    producer: str | None
    remedy: str
    """The help line that tells a user how to get another copy."""

    @property
    def version(self) -> tuple[int, ...]:
        """The version of the LLVM that made it. Empty if the producer is missing or is not LLVM."""
        found = re.match(r"LLVM(\d+)\.(\d+)\.(\d+)", self.producer or "")
        return tuple(map(int, found.groups())) if found else ()

    def error(self, what: str, *notes: str, help: str = "") -> CompileError:
        """Returns an error that reads "PATH `what`", with a note on both versions of LLVM."""
        producer = (self.producer or "").replace("LLVM", "LLVM ", 1)
        made = f"it was made by {producer}" if producer else "it names no producer"
        versions = f"{made}, and the reader is llvmlite's LLVM {'.'.join(map(str, _LLVM_VERSION))}"
        message, notes = f"{self.path} {what}", (versions, *notes)
        return CompileError([Diagnostic("E0509", message, help or self.remedy, notes=notes)])

    def parse(self, context: Any) -> Any:
        """Returns the verified module. LLVM upgrades old bitcode, typed pointers included."""
        try:
            with parsing():
                module = binding.parse_bitcode(self.data, context)
        except RuntimeError as error:
            raise self.error("is damaged", " ".join(str(error).split())[:300]) from None
        try:
            module.verify()
        except RuntimeError as error:
            module.close()
            raise self.error("is not valid", str(error).strip()[:300]) from None
        return module


def with_llvm_version(remedy: str) -> str:
    """Replaces `{llvm}` in `remedy` with the newest major version of LLVM that can be read."""
    return remedy.replace("{llvm}", str(_LLVM_VERSION[0]))


def open_bitcode(path: str, remedy: str) -> Bitcode:
    """Reads a file and checks its header. `remedy` becomes the help line of any error."""
    remedy = with_llvm_version(remedy)
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise Bitcode(path, b"", "", None, remedy).error(
            f"cannot be read: {error.strerror}"
        ) from None
    found = read_container(data)
    bitcode = Bitcode(path, data, hashlib.sha256(data).hexdigest(), found.producer, remedy)
    if not found.is_bitcode:
        raise bitcode.error("is not LLVM bitcode", f"it starts with {data[:8]!r}")
    if bitcode.version[:1] > _LLVM_VERSION[:1]:
        # It might parse, but an attribute or an intrinsic could have changed its meaning.
        raise bitcode.error("is too new", help=f"{remedy}; or upgrade fencepost")
    if not found.is_complete:
        raise bitcode.error(f"is cut short, at {len(data):,} bytes")
    return bitcode


def newest(paths: Sequence[str], remedy: str) -> Bitcode:
    """Returns the readable copy that the newest LLVM made, or the first of several such.

    If no copy is readable, it raises one error that has a diagnostic for each.
    """
    usable: list[Bitcode] = []
    diagnostics: list[Diagnostic] = []
    for path in paths:
        try:
            usable.append(open_bitcode(path, remedy))
        except CompileError as error:
            diagnostics += error.diagnostics
    if not usable:
        raise CompileError(diagnostics)
    return max(usable, key=lambda each: each.version)
