"""What a pass changed. Values are renumbered whenever IR is printed, and that does not count."""

import difflib
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from .listing import Line

_NAME = re.compile(r'"(?:[^"\\]|\\.)*"|([%^][\w.$-]+)')
_WINDOW = 300
"""Matching takes quadratic time, so it is done this many lines at a time."""


class Change(NamedTuple):
    """`mark` is `" "`, `"-"` or `"+"`. `line` is one of the earlier lines only for `"-"`."""

    mark: str
    line: int


def _key(line: Line) -> Hashable:
    unnamed = _NAME.sub(lambda match: match[1][0] if match[1] else match[0], line.text)
    return unnamed.strip().rstrip(","), line.places[:1]


def _matches(old: Sequence[Hashable], new: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    a = b = 0
    while a < len(old) and b < len(new):
        if old[a] == new[b]:
            yield a, b
            a, b = a + 1, b + 1
            continue
        # A window of distinct lines may grow, since those are matched in linear time.
        for size in (_WINDOW, 10 * _WINDOW):
            windows = old[a : a + size], new[b : b + size]
            matcher = difflib.SequenceMatcher(None, *windows, autojunk=size > _WINDOW)
            if blocks := matcher.get_matching_blocks()[:-1]:
                break
        else:
            a, b = a + 10 * _WINDOW, b + 10 * _WINDOW
            continue
        for start, other, length in blocks:
            yield from zip(
                range(a + start, a + start + length), range(b + other, len(new)), strict=False
            )
        a, b = a + blocks[-1].a + blocks[-1].size, b + blocks[-1].b + blocks[-1].size


def _values(text: str) -> list[str]:
    return [name for name in _NAME.findall(text) if name.startswith("%")]


def _is_same(before: str, after: str, renamed: dict[str, str]) -> bool:
    """Whether two lines that look alike also use the same values. Notes those that they define."""
    results = len(_values(before.partition(" = ")[0])) if before.lstrip().startswith("%") else 0
    same = True
    if ".func " in before:  # which numbers its values afresh
        renamed.clear()
    for position, (old, new) in enumerate(zip(_values(before), _values(after), strict=True)):
        binds = re.search(rf"{re.escape(old)}(: | = )|with {re.escape(old)} ", before)
        if position < results or binds:
            renamed[old] = new
        else:
            same &= renamed.get(old, None if old[1:].isdigit() else old) == new
    return same


def changes(before: Sequence[Line], after: Sequence[Line]) -> list[Change]:
    """Every line of both, in order."""
    found: list[Change] = []
    renamed: dict[str, str] = {}
    a = b = 0
    pairs = _matches([*map(_key, before)], [*map(_key, after)])
    same = [(i, j) for i, j in pairs if _is_same(before[i].text, after[j].text, renamed)]
    for i, j in (*same, (len(before), len(after))):
        found += [Change("-", index) for index in range(a, i)]
        found += [Change("+", index) for index in range(b, j)]
        found += [Change(" ", j)] * (j < len(after))
        a, b = i + 1, j + 1
    return found
