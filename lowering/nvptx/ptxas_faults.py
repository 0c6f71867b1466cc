"""Rewrites PTX that ptxas would miscompile or fail on.

LLVM creates these sequences during instruction selection, so they can be caught only in the PTX.
nvJitLink and the driver each contain a ptxas, which has the faults of the same CUDA release.
"""

import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from ...core.targets.ptx_versions import Release
from .miscounted_loops import keep_rolled
from .selected_addresses import add_selected_offsets
from .text import functions, inline_assembly, rewrite

_WIDTHS = {"rs": 16, "r": 32, "rd": 64}
_FLOAT_RESULT = re.compile(r"^\s*[a-z][\w.]*\.b?f(?:16|32|64)[\w.]*\s+(%\w+)", re.MULTILINE)
_STORE = re.compile(r"^\t(st\.[\w.]*[bsu](8|16|32)\s+\[[^\]]*\],)([^;]*);", re.MULTILINE)
_REGISTER = re.compile(r"%(rs|rd|r)\d+")
_RESULTS = re.compile(r"(?<![%\w.])[a-z][\w.:]*\s+(\{[^{};]*\}|[%\w|]+),")
_FLAG = re.compile(r"^\tselp\.[bsu](?:16|32)\s+(%\w+), (?:1, 0|0, 1),", re.MULTILINE)
_TO_FLOAT = re.compile(r"^\tcvt\.rn\.(b?f\d+)\.[us](16|32)\s+(%\w+), (%\w+);", re.MULTILINE)
_NEGATION = re.compile(r"^\t(neg|abs|sub)\.s16\s+(%\w+), (?:0, )?(%\w+);", re.MULTILINE)
_MASK = re.compile(r"^\tand\.b(16|32|64)\s+(%\w+), (%\w+), (\d+);", re.MULTILINE)
_SEVENTH_BITS = {64 << shift for shift in range(0, 64, 8)}
_ONES = {
    "f16": ("b16", "0x3C00"),
    "bf16": ("b16", "0x3F80"),
    "f32": ("b32", "0x3F800000"),
    "f64": ("b64", "0x3FF0000000000000"),
}


class PtxasFault(NamedTuple):
    """A miscompilation in ptxas. CUDA 12.0, the oldest supported release, has all of them."""

    avoid: Callable[[str], str]
    """Applies the workaround to the PTX of one function."""
    fixed_in: Release | None
    """The first release without the fault, or None if every known release has it."""

    def is_in(self, release: Release) -> bool:
        return self.fixed_in is None or release < self.fixed_in


def avoid_ptxas_faults(ptx: str, oldest: Release) -> str:
    """Returns PTX that is safe for the ptxas of the release `oldest`, and of any later one."""
    parts = functions(ptx)
    for fault in FAULTS.values():
        if fault.is_in(oldest):
            parts = map(fault.avoid, parts)
    return "".join(parts)


def spare_a_predicate(ptx: str) -> str:
    """Extracts bit 6 of a byte by shifts, in PTX for which ptxas ran out of predicate registers.

    When code tests bits 0 to 6 of one byte, ptxas moves them into all seven predicates at once, and
    has none left for a vote. A `lop3` would hide the mask too, but ptxas may drop a test of its
    result.
    """

    def replace(test: re.Match[str]) -> str:
        width, result, source, mask = test.groups()
        if int(mask) not in _SEVENTH_BITS:
            return test[0]
        bit, top = int(mask).bit_length() - 1, int(width) - 1
        return (
            f"\tshl.b{width} {result}, {source}, {top - bit}; "
            f"shr.u{width} {result}, {result}, {top}; shl.b{width} {result}, {result}, {bit};"
        )

    return rewrite(_MASK, replace, ptx)


def _wrap_negations(ptx: str) -> str:
    """Negates a 16-bit integer in 32 bits, and truncates the result.

    Given `neg.s16` or `abs.s16` of -32768 and then a sign extension, ptxas yields 32768.
    """

    def replace(negation: re.Match[str]) -> str:
        name, result, source = negation.groups()
        widen = f".reg .b32 wide; cvt.s32.s16 wide, {source};"
        negate = f"{'abs' if name == 'abs' else 'neg'}.s32 wide, wide;"
        return f"\t{{ {widen} {negate} cvt.u16.u32 {result}, wide; }}"

    return rewrite(_NEGATION, replace, ptx)


def _select_ones(ptx: str) -> str:
    """Converts a bool to a float by selecting the bits of 1.0.

    Given `selp 1, 0`, a `cvt` to float, and an integer `cvt` of that float's bits, ptxas drops the
    conversion to float.
    """
    if not _TO_FLOAT.search(ptx):
        return ptx
    writes = Counter(re.findall(r"%\w+", " ".join(_RESULTS.findall(ptx))))
    flags = {register for register in _FLAG.findall(ptx) if writes[register] == 1}

    def replace(conversion: re.Match[str]) -> str:
        type, width, result, source = conversion.groups()
        if source not in flags:
            return conversion[0]
        bits, one = _ONES[type]
        test = f".reg .pred flag; setp.ne.b{width} flag, {source}, 0;"
        return f"\t{{ {test} selp.{bits} {result}, {one}, 0, flag; }}"

    return rewrite(_TO_FLOAT, replace, ptx)


def _protect_narrow_stores(ptx: str) -> str:
    """Copies a float through a `mov` before its low bits are stored, as in a misaligned store.

    LLVM's registers are untyped. Given `st.b8 [a], %rd1` where a float instruction wrote `%rd1`,
    ptxas converts its value to an integer instead of taking its bits.
    """
    floats = set(_FLOAT_RESULT.findall(ptx))
    # Inline assembly may be laid out in any way, so each of its registers might be such a float.
    floats.update(re.findall(r"%\w+", "".join(inline_assembly(ptx))))

    def replace(store: re.Match[str]) -> str:
        moves: list[str] = []

        def copy(register: re.Match[str]) -> str:
            width = _WIDTHS[register[1]]
            if register[0] not in floats or width <= int(store[2]):
                return register[0]
            name = f"bits{len(moves)}"
            moves.append(f".reg .b{width} {name}; mov.b{width} {name}, {register[0]};")
            return name

        sources = _REGISTER.sub(copy, store[3])
        return f"\t{{ {' '.join(moves)} {store[1]}{sources}; }}" if moves else store[0]

    return rewrite(_STORE, replace, ptx)


FAULTS = {
    "narrow store": PtxasFault(_protect_narrow_stores, fixed_in=(13, 1)),
    "bool to float": PtxasFault(_select_ones, fixed_in=None),
    "negation": PtxasFault(_wrap_negations, fixed_in=(13, 3)),
    "miscounted loop": PtxasFault(keep_rolled, fixed_in=None),
    "selected address": PtxasFault(add_selected_offsets, fixed_in=None),
}
