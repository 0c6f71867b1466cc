"""Mends stores that ptxas would assemble wrongly.

LLVM gives floats and integers the same untyped registers, and stores the low bytes of a float with,
say, `st.b8 [a], %rd1`. If a float instruction wrote that register, ptxas 13 converts its value to
an integer instead of taking its bits. Going through a `mov` prevents that. LLVM makes such stores
late, for misaligned floats among others, so they can be caught only in the PTX.
"""

import re

_WIDTHS = {"rs": 16, "r": 32, "rd": 64}
_FLOAT_RESULT = re.compile(r"^\s*[a-z][\w.]*\.b?f(?:16|32|64)[\w.]*\s+(%\w+)", re.MULTILINE)
_STORE = re.compile(r"^\t(st\.[\w.]*[bsu](8|16|32)\s+\[[^\]]*\],)([^;]*);", re.MULTILINE)
_REGISTER = re.compile(r"%(rs|rd|r)\d+")


def protect_narrow_stores(ptx: str) -> str:
    floats = set(_FLOAT_RESULT.findall(ptx))

    def mend(store: re.Match[str]) -> str:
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

    return _STORE.sub(mend, ptx)
