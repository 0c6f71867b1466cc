r"""Parses and prints pipeline text, such as `validate, legalize-atomics{loads=cmpxchg}, cse`.

The syntax is xDSL's, but xDSL's parser (`xdsl.utils.arg_spec`, tried at 0.75) cannot read it all:

- It refuses white space other than between options, comments, a byte order mark, and names or bare
  words with a dot or a non-ASCII letter.
- It cannot read back all that `str(pipeline)` prints. It refuses the escapes `\r`, `\f`, `\b` and
  `\u0000`, and the placeholder `<dict>`.
- It silently reads `1e5` and `inf` as strings, and keeps only the last of a repeated option.
- Its result has no positions, so an unknown pass or a bad option could not be given a column.
- Importing it adds about 20 ms to a warm start, which otherwise loads nothing of xDSL.

Rewriting the text into the subset that xDSL reads would take a lexer, which is most of this file.
`test_pipelines.py` pins these differences, and checks that the two parsers agree on that subset.
"""

import enum
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from . import limits
from .errors import CompileError
from .messages.diagnostics import Diagnostic, Span

_WORD = re.compile(r"[\w+.-]+")
_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*+"')
_PLACEHOLDER = re.compile(r"<\w+>")
_SPACE_AND_COMMENTS = re.compile(r"(?:[\s\ufeff]|#[^\n]*)*+")
_INTEGER = re.compile(r"[-+]?[0-9]{1,100}")
_FLOAT = re.compile(r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|inf|nan)")
_EXAMPLE = 'a pipeline looks like "validate,legalize-atomics{loads=cmpxchg stores=exchange},cse"'


class TextRange(NamedTuple):
    """A range of characters in a pipeline's text, which an error can point at."""

    text: str
    start: int
    end: int

    def error(self, message: str, help: str) -> CompileError:
        span = Span.within(self.text, self.start, self.end, "<pipeline>")
        return CompileError([Diagnostic("E0505", message, help, span)])


class Placeholder(str):
    """A value such as `<dict>`, printed for an option that has no text form."""

    __slots__ = ()


class OptionText(NamedTuple):
    """One option as written, before it is checked against the fields of a pass."""

    name: str
    values: tuple[bool | int | float | str, ...]
    place: TextRange


class PassText(NamedTuple):
    """One pass as written. `place` is the range of its name, and `whole` includes its options."""

    name: str
    options: tuple[OptionText, ...]
    place: TextRange
    whole: str


def is_pass_name(name: object) -> bool:
    return isinstance(name, str) and bool(_WORD.fullmatch(name))


class _PipelineParser:
    """A recursive-descent parser. `at` is the next token's start, and `end` the last one's end."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.at = self.end = 0
        self._advance(0)

    def _advance(self, end: int) -> None:
        gap = _SPACE_AND_COMMENTS.match(self.text, end)
        self.end, self.at = end, gap.end() if gap else end

    def take(self, character: str) -> bool:
        """Consumes `character` if it comes next, and returns whether it did."""
        if found := self.text.startswith(character, self.at):
            self._advance(self.at + 1)
        return found

    def expected(self, what: str) -> CompileError:
        found = "the end" if self.at == len(self.text) else f"`{self.text[self.at]}`"
        place = TextRange(self.text, self.at, self.at + 1)
        return place.error(f"expected {what}, and found {found}", _EXAMPLE)

    def token(self, pattern: re.Pattern[str], what: str) -> str:
        match = pattern.match(self.text, self.at)
        if not match:
            raise self.expected(what)
        self._advance(match.end())
        return match[0]

    def value(self) -> bool | int | float | str:
        if self.text.startswith("<", self.at):
            return Placeholder(self.token(_PLACEHOLDER, "a value"))
        if not self.text.startswith('"', start := self.at):
            return _read_word(self.token(_WORD, "a value, in quotes unless it is a plain word"))
        try:
            return json.loads(self.token(_STRING, "a string that ends"), strict=False)
        except ValueError:
            place = TextRange(self.text, start, self.end)
            raise place.error(
                "this string has a bad escape", r"write a backslash as `\\`"
            ) from None

    def one_pass(self) -> PassText:
        start = self.at
        name = self.token(_WORD, "the name of a pass")
        place, options = TextRange(self.text, start, self.end), list[OptionText]()
        while (options or self.take("{")) and not self.take("}"):
            first = self.at
            key = self.token(_WORD, "an option or `}`")
            values = [self.value()] if self.take("=") else []
            while values and self.take(","):
                values.append(self.value())
            options.append(OptionText(key, tuple(values), TextRange(self.text, first, self.end)))
        return PassText(name, tuple(options), place, self.text[start : self.end])


def _read_word(word: str) -> bool | int | float | str:
    """Returns the number or bool that an unquoted word stands for, or else the word."""
    if _INTEGER.fullmatch(word):
        return int(word)
    if len(word) < 400 and _FLOAT.fullmatch(word):
        return float(word)
    return {"true": True, "false": False}.get(word, word)


def parse_pipeline(text: str) -> list[PassText]:
    """Returns the passes in `text`, or raises a `CompileError` that points into it."""
    if len(text) > limits.PIPELINE_SIZE:
        message = f"the pipeline has more than {limits.PIPELINE_SIZE:,} characters"
        raise TextRange(text, limits.PIPELINE_SIZE, 0).error(
            message, "give large options as objects"
        )
    parser, passes = _PipelineParser(text), list[PassText]()
    while parser.at < len(text):
        passes.append(parser.one_pass())
        if len(passes) > limits.PASSES:
            message = f"the pipeline has more than {limits.PASSES} passes"
            raise passes[-1].place.error(message, "repeat work inside a pass instead")
        if not parser.take(",") and parser.at < len(text):
            raise parser.expected("a comma")
    return passes


def _format_value(value: Any) -> str:
    if isinstance(value, enum.Enum):
        value = value.value if isinstance(value.value, str) else value.name
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return str(value)
    if isinstance(value, float):  # xDSL takes a number for a float only if it has a point
        return re.sub(r"^(-?\d+)e", r"\1.0e", float.__repr__(value))
    if not isinstance(text := value, str):
        return f"<{type(value).__name__}>"
    is_word = re.fullmatch(r"[A-Za-z_][\w-]*", text, re.ASCII) and _read_word(text) == text
    return text if is_word else json.dumps(text, ensure_ascii=False)


def spell_pass(name: str, options: Mapping[str, Any]) -> str:
    """Returns the text of one pass. A value with no text form shows its type, as in `<dict>`."""
    parts: list[str] = []
    for key, value in options.items():
        is_many = type(value) in (tuple, list)
        values: Any = () if value is None else value if is_many else (value,)
        parts.append(key + "=" * bool(values) + ",".join(map(_format_value, values)))
    return f"{name}{{{' '.join(parts)}}}" if parts else name
