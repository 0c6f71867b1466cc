"""Keeps ptxas from mistaking a choice between two addresses for one of them.

Let `p` be an address in shared or local memory, and `q` a `selp` of `p` and `p + 16`. When ptxas
looks for accesses that it can merge into a vector, it takes `q` to be `p`. So it merges an access
at `q` with one at `p + 8`, and drops the choice.
"""

import re
from collections import defaultdict

from .text import rewrite

_SELECT = re.compile(r"^\tselp\.[bsu](32|64)\s+(%\w+), (%\w+), (%\w+), (%\w+);", re.MULTILINE)
_ADDRESS = re.compile(r"\b(?:ld|st)\.[\w.:]*\b(?:shared|local)\b[^;\[]*\[(%\w+)")
_OFFSET = re.compile(r"\b(?:add|sub|or|mov|selp|cvt)\.[bsu](?:32|64)[\w.]*\s+(%\w+),([^;]*);")


def add_selected_offsets(function: str) -> str:
    """Rewrites each `selp` that gives such an address as a sum: `b + (a - b if c else 0)`."""
    if not _SELECT.search(function):
        return function
    sources = defaultdict[str, list[str]](list)
    for result, operands in _OFFSET.findall(function):
        sources[result] += re.findall(r"%r\w+", operands)
    pending: list[str] = _ADDRESS.findall(function)
    addresses = set[str]()
    while pending:
        if (register := pending.pop()) not in addresses:
            addresses.add(register)
            pending += sources[register]

    def replace(select: re.Match[str]) -> str:
        width, result, a, b, condition = select.groups()
        if result not in addresses:
            return select[0]
        gap = f".reg .b{width} gap; sub.s{width} gap, {a}, {b};"
        chosen = f"selp.b{width} gap, gap, 0, {condition};"
        return f"\t{{ {gap} {chosen} add.s{width} {result}, {b}, gap; }}"

    return rewrite(_SELECT, replace, function)
