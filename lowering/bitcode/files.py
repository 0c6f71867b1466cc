"""Opens files of bitcode, and says what is wrong with one that our LLVM cannot read."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...core.errors import CompileError
from ...core.messages.diagnostics import Diagnostic
from ..llvm.api import binding, parsing
from .container import look_into

_READER: tuple[int, ...] = binding.llvm_version_info


class Bitcode(NamedTuple):
    path: str
    data: bytes
    digest: str
    producer: str | None
    remedy: str
    """How to get another copy."""

    @property
    def version(self) -> tuple[int, ...]:
        """Of the LLVM that made it. Empty if it has none, or a vendor's own numbering."""
        found = re.match(r"LLVM(\d+)\.(\d+)\.(\d+)", self.producer or "")
        return tuple(map(int, found.groups())) if found else ()

    def fault(self, what: str, *notes: str, help: str = "") -> CompileError:
        producer = (self.producer or "").replace("LLVM", "LLVM ", 1)
        made = f"it was made by {producer}" if producer else "it names no producer"
        versions = f"{made}, and the reader is llvmlite's LLVM {'.'.join(map(str, _READER))}"
        message, notes = f"{self.path} {what}", (versions, *notes)
        return CompileError([Diagnostic("E0509", message, help or self.remedy, notes=notes)])

    def parse(self, context: Any) -> Any:
        """LLVM upgrades old bitcode as it reads, and gives typed pointers its opaque ones."""
        try:
            with parsing():
                module = binding.parse_bitcode(self.data, context)
        except RuntimeError as error:
            raise self.fault("is damaged", " ".join(str(error).split())[:300]) from None
        try:
            module.verify()
        except RuntimeError as error:
            module.close()
            raise self.fault("is not valid", str(error).strip()[:300]) from None
        return module


def with_version(remedy: str) -> str:
    """Fills in `{llvm}`, the newest version that can be read."""
    return remedy.replace("{llvm}", str(_READER[0]))


def open_bitcode(path: str, remedy: str) -> Bitcode:
    remedy = with_version(remedy)
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise Bitcode(path, b"", "", None, remedy).fault(
            f"cannot be read: {error.strerror}"
        ) from None
    found = look_into(data)
    bitcode = Bitcode(path, data, hashlib.sha256(data).hexdigest(), found.producer, remedy)
    if not found.is_bitcode:
        raise bitcode.fault("is not LLVM bitcode", f"it starts with {data[:8]!r}")
    if bitcode.version[:1] > _READER[:1]:
        # It might well parse, with an attribute or an intrinsic that has changed its meaning.
        raise bitcode.fault("is too new", help=f"{remedy}; or upgrade fencepost")
    if not found.is_whole:
        raise bitcode.fault(f"is cut short, at {len(data):,} bytes")
    return bitcode


def newest(paths: Sequence[str], remedy: str) -> Bitcode:
    """The copy from the newest LLVM that ours reads, and of several such the first."""
    usable: list[Bitcode] = []
    faults: list[Diagnostic] = []
    for path in paths:
        try:
            usable.append(open_bitcode(path, remedy))
        except CompileError as error:
            faults += error.diagnostics
    if not usable:
        raise CompileError(faults)
    return max(usable, key=lambda each: each.version)
