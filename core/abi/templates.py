"""Message templates for `print` and exceptions, whose run-time numbers the host formats.

A template is a `str.format` string whose field names are types: `"x is {float32:.3f}"`. Such a
field is called a *hole*. The template `"{int!n}"` stands for the number itself, and not for its
text.
"""

import string
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..types.value_types import SCALAR_TYPES, ScalarType

_FORMATTER = string.Formatter()


def literal(text: str) -> str:
    """Escapes the braces in `text`, to give a message template that has no holes."""
    return text.replace("{", "{{").replace("}", "}}")


def hole(type: ScalarType, conversion: str = "", spec: str = "") -> str:
    """Returns the template for one number."""
    return f"{{{type.name}{conversion and '!'}{conversion}{spec and ':'}{spec}}}"


def hole_types(templates: Iterable[str]) -> list[ScalarType]:
    """Returns the type of each hole, in order. Raises `ValueError` for a malformed template."""
    types: list[ScalarType] = []
    for template in templates:
        for _, name, spec, conversion in _FORMATTER.parse(template):
            if name is None:
                continue
            if name not in SCALAR_TYPES or conversion not in (None, "r", "s", "a", "n"):
                raise ValueError(
                    f"a hole names a number type, as in `{{float32}}`, not `{{{name}}}`"
                )
            types.append(SCALAR_TYPES[name])
            _show(_number(types[-1], iter((0, 0))), conversion, spec)
    return types


def word_count(templates: Iterable[str]) -> int:
    """Returns how many 64-bit words carry the values of the holes."""
    return sum(2 if type.kind == "c" else 1 for type in hole_types(templates))


def fill(template: str, words: Iterator[int]) -> object:
    """Returns what `template` stands for. Each number is the low bits of the next word."""
    text = ""
    for before, name, spec, conversion in _FORMATTER.parse(template):
        text += before
        if name is not None:
            number = _number(SCALAR_TYPES[name], words)
            if conversion == "n":
                return number
            text += _show(number, conversion, spec)
    return text


def _show(number: object, conversion: str | None, spec: str | None) -> str:
    if conversion == "n":
        return ""
    return format(_FORMATTER.convert_field(number, conversion), spec or "")


def _number(type: ScalarType, words: Iterator[int]) -> Any:
    parts = 2 if type.kind == "c" else 1
    data = b"".join(next(words).to_bytes(8, "little")[: type.size // parts] for _ in range(parts))
    number = np.frombuffer(data, type.dtype)[0]
    return number.item() if type.python else number
