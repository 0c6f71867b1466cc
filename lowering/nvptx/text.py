"""Edits the text of PTX, and never the inline assembly in it."""

import re
from collections.abc import Callable, Iterator

_BEGIN, _END = "// begin inline asm", "// end inline asm"
"""The comments that LLVM puts around all inline assembly: ours, a user's and a library's."""
_ASSEMBLY = re.compile(rf"(\t{_BEGIN}\n.*?\t{_END}\n)", re.DOTALL)
_FUNCTION_END = re.compile(rf"{_ASSEMBLY.pattern}|^}}\n", re.DOTALL | re.MULTILINE)
_TARGET = re.compile(r"^\.target \w+", re.MULTILINE)


def with_target(ptx: str, name: str) -> str:
    """Returns the PTX with `name` in its header's `.target` directive."""
    return _TARGET.sub(f".target {name}", ptx, count=1)


def without_markers(assembly: str) -> str:
    """Assembly that was pasted from a compiler's output may have those comments itself."""
    return assembly.replace(_BEGIN, "// begin asm").replace(_END, "// end asm")


def inline_assembly(ptx: str) -> list[str]:
    return _ASSEMBLY.findall(ptx)


def blank_inline_assembly(ptx: str) -> str:
    """Puts spaces in its place, so that all else keeps its position."""
    return _ASSEMBLY.sub(lambda found: " " * (len(found[0]) - 1) + "\n", ptx)


def functions(ptx: str) -> Iterator[str]:
    """Splits it after each function, since each numbers its registers afresh."""
    start = 0
    for found in _FUNCTION_END.finditer(ptx):
        if not found[1]:
            yield ptx[start : found.end()]
            start = found.end()
    yield ptx[start:]


def rewrite(pattern: re.Pattern[str], mend: Callable[[re.Match[str]], str], ptx: str) -> str:
    """As `pattern.sub`, on the instructions that LLVM selected."""
    parts = _ASSEMBLY.split(ptx)
    parts[::2] = [pattern.sub(mend, part) for part in parts[::2]]
    return "".join(parts)
