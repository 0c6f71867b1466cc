"""Maps an op's location back to the user's source.

A location is `"file":line:column`. Inlining wraps it as `callsite("helper"(location) at caller)`.
"""

import ast
import functools
import linecache
from collections.abc import Mapping
from dataclasses import replace

from xdsl.dialects.builtin import CallSiteLoc, FileLineColLoc, LocationAttr, NameLoc
from xdsl.ir import Attribute

from ..core.messages.diagnostics import Frame, Span
from ..core.python_syntax import parse_python
from .attributes import text_attribute, text_of


def inlined_location(location: LocationAttr, function: str, call: LocationAttr) -> LocationAttr:
    """Returns the location that an op of `function` has once that is inlined at `call`."""
    return CallSiteLoc(NameLoc(text_attribute(function), location), call)


def frames_of(location: Attribute, function: str, sources: Mapping[str, str]) -> list[Frame]:
    """Returns the Python frames that a location in `function` stands for, innermost first."""
    frames: list[Frame] = []
    pending = [(location, function)]
    while pending:
        location, function = pending.pop()
        if isinstance(location, CallSiteLoc):
            pending += [(location.caller, function), (location.callee, function)]
        elif isinstance(location, NameLoc):
            pending.append((location.location, text_of(location.desc)))
        elif isinstance(location, FileLineColLoc):
            file = sources.get(location.filename.data, location.filename.data)
            column = location.column.data
            frames.append(Frame(function, Span(file, location.line.data, column, column + 1)))
    return frames


def widened(span: Span) -> Span:
    """Returns `span` extended over the call that starts there, since a location has no end."""
    line = span.text.encode()
    start = len(span.text[: span.column - 1].encode())
    for call in _calls("".join(linecache.getlines(span.file))):
        if (call.lineno, call.col_offset) == (span.line, start):
            end = call.end_col_offset if call.end_lineno == span.line else len(line)
            return replace(span, end=len(line[:end].decode(errors="replace")) + 1)
    return span


@functools.lru_cache(maxsize=4)
def _calls(source: str) -> list[ast.Call]:
    try:
        return [node for node in ast.walk(parse_python(source)) if isinstance(node, ast.Call)]
    except SyntaxError:
        return []
