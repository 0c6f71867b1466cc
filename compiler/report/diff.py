"""Computes a line diff of the IR before and after a pass.

SSA values are renumbered whenever IR is printed, so a line whose values were only renamed counts as
unchanged.
"""

import difflib
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from .listing import Line

_NAME = re.compile(r'"(?:[^"\\]|\\.)*"|([%^][\w.$-]+)')
"""Matches a string, or captures the name of a value or a block outside strings."""
_WINDOW = 300
"""Matching takes quadratic time, so it is done this many lines at a time."""


class Change(NamedTuple):
    """One line of a diff, whose `mark` is `" "`, `"-"` or `"+"`.

    `line` is an index into the old listing for `"-"`, and into the new listing otherwise.
    """

    mark: str
    line: int


def _match_key(line: Line) -> Hashable:
    """Returns what lines are matched by: the text without names, and the source location."""
    unnamed = _NAME.sub(lambda match: match[1][0] if match[1] else match[0], line.text)
    return unnamed.strip().rstrip(","), line.places[:1]


def _matching_lines(old: Sequence[Hashable], new: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    """Yields the index pairs of a common subsequence of `old` and `new`, in order."""
    a = b = 0
    while a < len(old) and b < len(new):
        if old[a] == new[b]:
            yield a, b
            a, b = a + 1, b + 1
            continue
        # If nothing matches, a larger window is tried. There `autojunk` leaves out the frequent
        # lines, and distinct lines are matched in linear time.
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


def _value_names(text: str) -> list[str]:
    return [name for name in _NAME.findall(text) if name.startswith("%")]


def _uses_same_values(before: str, after: str, renamed: dict[str, str]) -> bool:
    """Returns whether two matched lines use corresponding values.

    `renamed` maps old names to new ones. The values that these lines define are added to it.
    """
    results = (
        len(_value_names(before.partition(" = ")[0])) if before.lstrip().startswith("%") else 0
    )
    same = True
    if ".func " in before:  # each function numbers its values from the start
        renamed.clear()
    for position, (old, new) in enumerate(
        zip(_value_names(before), _value_names(after), strict=True)
    ):
        binds = re.search(rf"{re.escape(old)}(: | = )|with {re.escape(old)} ", before)
        if position < results or binds:
            renamed[old] = new
        else:
            same &= renamed.get(old, None if old[1:].isdigit() else old) == new
    return same


def changes(before: Sequence[Line], after: Sequence[Line]) -> list[Change]:
    """Returns the whole diff of two listings in order, unchanged lines included."""
    found: list[Change] = []
    renamed: dict[str, str] = {}
    a = b = 0
    pairs = _matching_lines([*map(_match_key, before)], [*map(_match_key, after)])
    same = [(i, j) for i, j in pairs if _uses_same_values(before[i].text, after[j].text, renamed)]
    for i, j in (*same, (len(before), len(after))):
        found += [Change("-", index) for index in range(a, i)]
        found += [Change("+", index) for index in range(b, j)]
        found += [Change(" ", j)] * (j < len(after))
        a, b = i + 1, j + 1
    return found
