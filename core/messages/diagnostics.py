"""Diagnostics as data, and their rendering."""

import linecache
import os
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote

from ..forking import lazy_import

_MOST_CALLS_SHOWN = 12
_LONGEST_LINE = 200


@dataclass(frozen=True)
class Span:
    """A range in one source line. Columns count characters from 1; `end` is exclusive."""

    file: str
    line: int
    column: int
    end: int
    source: str | None = field(default=None, compare=False, repr=False)
    """The text of the line, if it is not in a Python file."""

    @classmethod
    def within(cls, text: str, start: int, end: int, file: str) -> "Span":
        """Returns the span from offset `start` to `end` of `text`, limited to its first line."""
        start = min(start, len(text.rstrip()))
        first, last = text.rfind("\n", 0, start) + 1, text.find("\n", start)
        line = text[first:] if last < 0 else text[first:last]
        end = min(max(start, end) - first, len(line))
        return cls(file, text.count("\n", 0, start) + 1, start - first + 1, end + 1, line)

    @property
    def text(self) -> str:
        """The whole source line, or "" where the source is gone."""
        line = linecache.getline(self.file, self.line) if self.source is None else self.source
        return line.rstrip()

    def __str__(self) -> str:
        path = Path(self.file)
        here = Path.cwd()
        shown = path.relative_to(here) if path.is_relative_to(here) else self.file
        return f"{shown}:{self.line}:{self.column}"


@dataclass(frozen=True)
class Label:
    """A second place that a diagnostic points at."""

    span: Span
    text: str


@dataclass(frozen=True)
class Frame:
    """A place in a named Python function, as in a traceback."""

    function: str
    span: Span


@dataclass(frozen=True)
class Diagnostic:
    """One error or remark. `calls` are the device calls that lead to it, innermost first."""

    code: str
    message: str
    help: str
    span: Span | None = None
    label: str = ""
    labels: tuple[Label, ...] = ()
    notes: tuple[str, ...] = ()
    calls: tuple[Frame, ...] = ()

    @property
    def severity(self) -> str:
        """`"error"` or `"remark"`."""
        return "error" if self.code.startswith("E") else "remark"

    def __str__(self) -> str:
        marks = [(label.span, "-", label.text) for label in self.labels]
        if self.span:
            marks.append((self.span, "^", self.label))
        width = max((len(str(span.line)) for span, _, _ in marks), default=1)
        gutter = " " * width
        lines = [f"{self.severity}[{self.code}]: {self.message}"]
        if self.span:
            home = self.span.file
            lines += [f"{gutter}--> {self.span}", f"{gutter} |"]
            marks.sort(key=lambda mark: (mark[0].file != home, mark[0].file, mark[0].line))
            shown = (home, 0)
            for span, mark, text in marks:
                if span.file != shown[0]:
                    lines.append(f"{gutter}::: {span}")
                if not span.text:
                    continue
                part = _clipped(span)
                if (span.file, span.line) != shown or part is not span:
                    lines.append(f"{span.line:>{width}} | {part.text.expandtabs(4)}")
                lines.append(f"{gutter} | {_underline(part, mark)} {text}".rstrip())
                shown = (span.file, span.line)
        notes = [*self.notes, *_describe_calls(self.calls)]
        lines += [f"{gutter} = note: {note}" for note in notes]
        lines.append(f"{gutter} = help: {self.help}")
        return "\n".join(lines)


def _describe_calls(calls: tuple[Frame, ...]) -> list[str]:
    notes = [f"called from `{call.function}` at {call.span}" for call in calls]
    if len(notes) > _MOST_CALLS_SHOWN:
        half = _MOST_CALLS_SHOWN // 2
        notes[half:-half] = [f"... through {len(notes) - 2 * half} more calls"]
    return notes


def _clipped(span: Span) -> Span:
    """Returns the span with its line shortened to the part around it, if the line is very long."""
    text = span.text
    if len(text) <= _LONGEST_LINE:
        return span
    start = max(0, span.column - 1 - _LONGEST_LINE // 4)
    end, dots = start + _LONGEST_LINE // 2, "..." * bool(start)
    shift = len(dots) - start
    source = dots + text[start:end] + "..." * (end < len(text))
    return replace(span, column=span.column + shift, end=min(span.end, end) + shift, source=source)


def _display_width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in text.expandtabs(4)
    )


def _underline(span: Span, mark: str) -> str:
    start = _display_width(span.text[: span.column - 1])
    end = _display_width(span.text[: span.end - 1])
    return " " * start + mark * max(1, end - start)


def path_in_assembly(path: str) -> str:
    """Returns a file's name for line information.

    It is URL-quoted, since PTX allows only ASCII and has no escapes.
    """
    whole = path if path.startswith("<") else os.path.abspath(path)
    return quote(whole, safe=" !#$&'()*+,/:;<=>?@[]^`{|}%", errors="surrogatepass")


def suggestion(word: str, choices: Iterable[str]) -> str | None:
    """Returns the help line for a misspelt `word`, if one of `choices` is close to it."""
    difflib = lazy_import("difflib")  # only errors need it, and every program starts sooner without
    nearest = difflib.get_close_matches(word, list(choices), n=1)
    return f"did you mean `{nearest[0]}`?" if nearest else None


def listing(words: Iterable[object], last: str = "or") -> str:
    """Joins words as in `a, b or c`."""
    *most, final = map(str, words)
    return f"{', '.join(most)} {last} {final}" if most else final


def count(number: int, noun: str, plural: str = "") -> str:
    """Returns a number with its noun, as in `1 axis` or `2 axes`."""
    return f"{number} {noun if number == 1 else plural or noun + 's'}"
