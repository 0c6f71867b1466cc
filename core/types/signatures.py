"""Parses types and signatures, such as `"float, const float32[::1], int64[:, :], Const[128]"`."""

import re
from dataclasses import dataclass

from .. import limits
from ..messages.diagnostics import suggestion
from ..python_syntax import parse_literal
from .value_types import SCALAR_TYPES, ArrayType, ElementType, ParameterType, RecordType, Space

_TYPE = re.compile(
    r"(?P<const>const\s+)?(?:(?P<space>shared|local|generic)\s+)?(?P<element>\w+)\s*"
    r"(?:\[(?P<axes>[^\[\]]*)\](?:\s*align\s+(?P<align>1|2|4|8|16))?)?"
)
_RECORD = re.compile(r"record([0-9]{1,9})")
_CONST = re.compile(r"(?:fp\.)?Const\s*\[(.*)\]", re.DOTALL)
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|.""", re.DOTALL)


@dataclass(frozen=True)
class Known:
    """A signature entry that gives a compile-time value."""

    value: object


def parse_type(text: str) -> ParameterType:
    """Parses the text that `str()` gives for a type. Raises `ValueError` for anything else."""
    match = _TYPE.fullmatch(text.strip())
    if not match:
        raise ValueError(f"`{text.strip()}` is not a type")
    name = match["element"]
    record = _RECORD.fullmatch(name) if match["axes"] is not None else None
    element: ElementType
    if record:
        element = RecordType(int(record[1]), 1)
    elif name in SCALAR_TYPES:
        element = SCALAR_TYPES[name]
        if match["axes"] is None:
            if match["const"] or match["space"]:
                raise ValueError(f"`{text.strip()}` is a number, so it cannot be qualified")
            return element
        element = element.strong
    else:
        hint = suggestion(name, SCALAR_TYPES)
        raise ValueError(f"`{name}` is not a number type" + (f": {hint}" if hint else ""))

    axes = ["".join(axis.split()) for axis in match["axes"].split(",")]
    axes = [] if axes == [""] else axes
    if not all(re.fullmatch(r":|::1|[0-9]{1,18}(::1?)?", axis) for axis in axes):
        raise ValueError(f"each axis of `{text.strip()}` must be `:`, `::1` or its length")
    shape = tuple(int(n) if (n := axis.partition(":")[0]) else None for axis in axes)
    units = [i for i, axis in enumerate(axes) if axis.endswith("::1")]
    if axes and axes[-1].isdigit():
        units.append(len(shape) - 1)
    if len(units) > 1:
        raise ValueError(f"only one axis of `{text.strip()}` can have unit stride")
    return ArrayType(
        element,
        shape,
        units[0] if units else None,
        int(match["align"] or element.alignment),
        bool(match["const"]),
        Space(match["space"] or "global"),
    )


def parse_signature(text: str) -> list[ParameterType | Known]:
    """Returns the entries of a kernel's signature. Raises `ValueError` if it is malformed."""
    entries = [""]
    depth = 0
    for token in _TOKEN.findall(text):
        depth += (token in "[(") - (token in "])")
        if token == "," and depth == 0:
            entries.append("")
        else:
            entries[-1] += token
    if not entries[-1].strip():
        entries.pop()
    return [_parse_entry(entry.strip()) for entry in entries]


def _parse_entry(text: str) -> ParameterType | Known:
    if known := _CONST.fullmatch(text):
        try:
            return Known(parse_literal(known[1].strip()))
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            raise ValueError(f"`{text}` must hold a literal, as in `Const[128]`") from None
    parsed = parse_type(text)
    if isinstance(parsed, ArrayType) and (
        parsed.space is not Space.GLOBAL or isinstance(parsed.element, RecordType)
    ):
        raise ValueError(f"`{text}` is not the type of an argument")
    if isinstance(parsed, ArrayType) and any((n or 0) > limits.FIXED_EXTENT for n in parsed.shape):
        raise ValueError(f"a length in `{text}` is over {limits.FIXED_EXTENT}; write `:` for it")
    return parsed
