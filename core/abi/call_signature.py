"""Describes how a launch's arguments reach a kernel's parameters, as text that saved IR can hold.

A parameter's name is usually a path from an argument, such as `queue.items` or `pair[0]`. Any other
parameter is given by keyword.
"""

import inspect
import re
import typing
from collections.abc import Sequence
from contextlib import suppress
from types import FunctionType
from typing import Any

from ..host.annotations import annotations_of
from ..host.reads import Step
from ..python_syntax import parse_literal

KNOWN_AT_COMPILE_TIME = "fencepost.Const"
"""The metadata in `fp.Const`, which marks a parameter as a compile-time value."""

_PARAMETER = inspect.Parameter
_STARS: dict[Any, str] = {_PARAMETER.VAR_POSITIONAL: "*", _PARAMETER.VAR_KEYWORD: "**"}
_STEP = r"\.(\w+)|\[([0-9]{1,9}|'\w*')\]"
_PATH = re.compile(rf"(\w+)((?:{_STEP})*)")
_UNREADABLE = (ValueError, TypeError, SyntaxError, MemoryError, RecursionError)


def spell_signature(signature: inspect.Signature) -> list[str]:
    """Returns the parameters as a `def` writes them. A default that is no literal becomes `...`."""
    entries: list[str] = []
    previous: Any = None
    for parameter in signature.parameters.values():
        kind = parameter.kind
        if previous is _PARAMETER.POSITIONAL_ONLY and kind is not previous:
            entries.append("/")
        if kind is _PARAMETER.KEYWORD_ONLY and previous not in (kind, _PARAMETER.VAR_POSITIONAL):
            entries.append("*")
        default = "" if parameter.default is parameter.empty else f"={_literal(parameter.default)}"
        entries.append(_STARS.get(kind, "") + parameter.name + default)
        previous = kind
    return entries + ["/"] * (previous is _PARAMETER.POSITIONAL_ONLY)


def _literal(value: object) -> str:
    if type(value) not in (bool, int, float, complex, str, tuple, type(None)):
        return "..."
    try:
        parse_literal(text := repr(value))
    except _UNREADABLE:
        return "..."
    return text


def parse_signature(entries: Sequence[str]) -> inspect.Signature:
    """The inverse of `spell_signature`. Raises `ValueError` if the entries are malformed."""
    parameters: list[inspect.Parameter] = []
    kind: Any = _PARAMETER.POSITIONAL_ONLY if "/" in entries else _PARAMETER.POSITIONAL_OR_KEYWORD
    for entry in entries:
        starred, has_default, text = (part.strip() for part in entry.partition("="))
        name = starred.lstrip("*")
        if starred == "/":
            kind = _PARAMETER.POSITIONAL_OR_KEYWORD
            continue
        try:
            default = parse_literal(text) if has_default else _PARAMETER.empty
        except _UNREADABLE:
            raise ValueError(f"the default of `{name}` is not a literal") from None
        own = next((k for k, stars in _STARS.items() if starred == stars + name), kind)
        parameters += [_PARAMETER(name, own, default=default)] if name else []
        kind = kind if starred == name else _PARAMETER.KEYWORD_ONLY
    return inspect.Signature(parameters)


def marked_parameters(function: FunctionType, mark: str) -> list[str]:
    """Returns the parameters whose annotation is `Annotated` with `mark`, even through an alias."""

    def is_marked(hint: Any, depth: int) -> bool:
        if not isinstance(hint, str):
            with suppress(Exception):  # a `type` statement is evaluated only now
                hint = hint.__value__
            # Compared by value, since a pickle copies the mark.
            return any(type(part) is str and part == mark for part in typing.get_args(hint))
        # Also try without the subscript, whose names may be imported only for type checkers.
        for text in (hint, hint.partition("[")[0]) if depth < 4 else ():
            with suppress(Exception):  # an annotation is an expression, which may fail in any way
                return is_marked(eval(text, function.__globals__, {}), depth + 1)
        return False

    return [name for name, hint in annotations_of(function).items() if is_marked(hint, 0)]


def parse_path(path: str) -> tuple[str, list[tuple[Step, Any]]] | None:
    """Returns the argument that a path starts from and its steps, or None if it is malformed.

    `len(path)` is a path too.
    """
    is_length = path.startswith("len(") and path.endswith(")")
    match = _PATH.fullmatch(path[4:-1] if is_length else path)
    if not match:
        return None
    steps: list[tuple[Step, Any]] = [
        (Step.ATTRIBUTE, name) if name else (Step.ITEM, key[1:-1] if "'" in key else int(key))
        for name, key in re.findall(_STEP, match[2])
    ]
    return match[1], steps + [(Step.LENGTH, None)] * is_length
