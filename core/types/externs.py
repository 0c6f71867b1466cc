"""Parses declarations of functions in users' bitcode, like `"float32 noise(float32[::1])"`."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from .signatures import Known, parse_signature, parse_type
from .value_types import ML_FLOATS, ArrayType, ParameterType, ScalarType

SYMBOL = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_DECLARATION = re.compile(rf"\s*(\w+)\s+({SYMBOL.pattern})\s*\((.*)\)\s*", re.DOTALL)
_EXAMPLE = '"float32 noise(float32, const uint8[::1])"'


class Declaration(NamedTuple):
    result: ScalarType | None
    symbol: str
    parameters: tuple[ParameterType, ...]


def parse_declaration(text: str) -> Declaration:
    """Raises `ValueError` if `text` is malformed, or has a type that C would pass differently."""
    if not (match := _DECLARATION.fullmatch(text)):
        raise ValueError(f"a declaration looks like {_EXAMPLE}, not {text!r}")
    result = None if match[1] == "void" else _require_c_type(parse_type(match[1]))
    assert not isinstance(result, ArrayType)
    entries = [] if match[3].strip() == "void" else parse_signature(match[3])
    return Declaration(result, match[2], tuple(map(_require_c_type, entries)))


def _require_c_type(type: ParameterType | Known) -> ParameterType:
    if isinstance(type, Known):
        raise ValueError("a function in bitcode has no `Const` parameters")
    if isinstance(type, ArrayType):
        if type.ndim > 1 or (type.ndim and type.unit_axis is None):
            raise ValueError(f"C gets a pointer, so `{type}` must have no axis, or one of `::1`")
    elif type.python and type.kind in "if":
        raise ValueError(
            f"`{type}` is not as wide in C as in Python: write `{type}32` or `{type}64`"
        )
    elif type.kind == "c" or type.name in ML_FLOATS:
        raise ValueError(f"a `{type}` cannot be passed by value: pass it in an array")
    return type


def digest_of(files: Iterable[str]) -> str:
    """Returns the hashes of the files' contents. Raises `OSError` if one cannot be read."""
    return " ".join(hashlib.sha256(Path(file).read_bytes()).hexdigest()[:32] for file in files)
