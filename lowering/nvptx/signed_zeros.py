"""Undoes LLVM's choice of `min` or `max` where that changes the sign of a zero.

While it selects instructions, LLVM turns `x if x < 0.0 else 0.0` into `min x, 0.0`. The comparison
takes -0.0 and 0.0 as equal and so yields the constant; the instruction takes -0.0 as the lesser.
"""

import re

from .text import functions, rewrite

FIXED_IN: int | None = None
"""The first major version of LLVM without this fault, once there is one. LLVM 22 has it."""

_EXTREME = re.compile(r"^\t(min|max)\.f(16|32|64)\s+(%\w+), (%\w+), ([%\w]+);", re.MULTILINE)
_CONSTANT = re.compile(r"^\tmov\.b\d+\s+(%\w+), (0[xfd]\w+);", re.MULTILINE)
_LOSING_ZERO = {"min": re.compile(r"0[xfd]0+"), "max": re.compile(r"0[xfd]80+")}


def keep_signed_zeros(ptx: str, llvm: int) -> str:
    """Replaces each such `min` or `max` with a compare and a select. `llvm` is a major version."""
    if FIXED_IN is not None and llvm >= FIXED_IN:
        return ptx
    return "".join(map(_compare_and_select, functions(ptx)))


def _compare_and_select(function: str) -> str:
    constants: dict[str, str] = dict(_CONSTANT.findall(function))

    def replace(extreme: re.Match[str]) -> str:
        name, width, result, value, bound = extreme.groups()
        if not _LOSING_ZERO[name].fullmatch(constants.get(bound, bound)):
            return extreme[0]
        test = f"setp.{'lt' if name == 'min' else 'gt'}.f{width} beyond, {value}, {bound};"
        if bound in constants:  # the register may be overwritten, and `min` ignores a NaN
            test += f" setp.nan.or.f{width} beyond, {bound}, {bound}, beyond;"
        select = f"selp.b{width} {result}, {value}, {bound}, beyond;"
        return f"\t{{ .reg .pred beyond; {test} {select} }}"

    return rewrite(_EXTREME, replace, function)
