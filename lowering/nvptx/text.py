"""Helpers that edit PTX as text, and leave the inline assembly in it untouched."""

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
    """Rewords LLVM's marker comments in a user's assembly, which may be pasted from its output."""
    return assembly.replace(_BEGIN, "// begin asm").replace(_END, "// end asm")


def inline_assembly(ptx: str) -> list[str]:
    return _ASSEMBLY.findall(ptx)


def blank_inline_assembly(ptx: str) -> str:
    """Replaces inline assembly with spaces, so that all other text keeps its offset."""
    return _ASSEMBLY.sub(lambda found: " " * (len(found[0]) - 1) + "\n", ptx)


def functions(ptx: str) -> Iterator[str]:
    """Splits the PTX after each function, since register names are local to a function."""
    start = 0
    for found in _FUNCTION_END.finditer(ptx):
        if not found[1]:
            yield ptx[start : found.end()]
            start = found.end()
    yield ptx[start:]


def rewrite(pattern: re.Pattern[str], replace: Callable[[re.Match[str]], str], ptx: str) -> str:
    """Like `pattern.sub(replace, ptx)`, but skips inline assembly."""
    parts = _ASSEMBLY.split(ptx)
    parts[::2] = [pattern.sub(replace, part) for part in parts[::2]]
    return "".join(parts)
