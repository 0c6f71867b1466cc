"""Diagnostics as data, and their rendering."""

import difflib
import linecache
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

_MOST_CALLS_SHOWN = 12


@dataclass(frozen=True)
class Span:
    """A stretch of one source line. Columns count characters from 1; `end` is exclusive."""

    file: str
    line: int
    column: int
    end: int

    @property
    def text(self) -> str:
        """The whole source line, or "" where the source is gone."""
        return linecache.getline(self.file, self.line).rstrip()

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
    """A place in a named Python function."""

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
                if (span.file, span.line) != shown:
                    lines.append(f"{span.line:>{width}} | {span.text.expandtabs(4)}")
                lines.append(f"{gutter} | {_underline(span, mark)} {text}".rstrip())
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


def _display_width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in text.expandtabs(4)
    )


def _underline(span: Span, mark: str) -> str:
    start = _display_width(span.text[: span.column - 1])
    end = _display_width(span.text[: span.end - 1])
    return " " * start + mark * max(1, end - start)


def suggestion(word: str, choices: Iterable[str]) -> str | None:
    """The help line for a misspelt `word`, if one of `choices` is near it."""
    nearest = difflib.get_close_matches(word, list(choices), n=1)
    return f"did you mean `{nearest[0]}`?" if nearest else None


def listing(words: Iterable[object], last: str = "or") -> str:
    """`a, b or c`."""
    *most, final = map(str, words)
    return f"{', '.join(most)} {last} {final}" if most else final


def count(number: int, noun: str, plural: str = "") -> str:
    """`1 axis`, `2 axes`."""
    return f"{number} {noun if number == 1 else plural or noun + 's'}"
