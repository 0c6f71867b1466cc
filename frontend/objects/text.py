"""Strings that contain run-time numbers, for `print` and for exceptions.

The device only passes the numbers on. The host formats them, so the text is exactly Python's.
"""

import re
from collections.abc import Iterable, Sequence

import numpy as np
from xdsl.ir import SSAValue

from ...core import limits
from ...core.abi.templates import hole, hole_types, literal, word_count
from ..evaluate.calls import call
from ..evaluate.folding import at_compile_time
from ..evaluate.unions import for_each_option, has_union
from ..registry import special, special_for
from ..tracer import Tracer
from ..values import (
    Constant,
    List,
    NotKnownError,
    Scalar,
    Struct,
    Text,
    TileValue,
    Tuple,
    Value,
    leaves,
    to_python,
)
from .class_queries import watch_printed
from .structs import generated_fields, method


def is_text(value: Value) -> bool:
    return value.python_type is str


def _template(value: Value) -> str:
    return value.template if isinstance(value, Text) else literal(to_python(value))


def concatenate(t: Tracer, parts: Iterable[Value | str]) -> Value:
    """Joins strings. The result is a constant if they all are."""
    values = [Constant(part) if isinstance(part, str) else part for part in parts]
    if has_union(*values):

        def join(*chosen: Value) -> Value:
            return concatenate(t, chosen)

        return for_each_option(t, values, join)
    if all(isinstance(value, Constant) for value in values):
        return Constant("".join(map(to_python, values)))
    holes = tuple(leaf for value in values for leaf in leaves(value))
    return Text(holes, "".join(map(_template, values)))


def separated(values: Sequence[Value], separator: Value | str) -> list[Value | str]:
    """Returns `values` with `separator` between each two of them."""
    return [part for value in values for part in (separator, value)][1:]


def formatted(t: Tracer, value: Value, conversion: str = "", spec: str = "") -> Value:
    """Evaluates `f"{value!conversion:spec}"`."""
    if has_union(value := t.settle(value)):
        return for_each_option(t, [value], lambda each: formatted(t, each, conversion, spec))
    if any(len(digits) > 4 for digits in re.findall(r"\d+", spec)):
        t.fail("E0105", "a format's width and precision can be at most 9999", "make them smaller")
    if not conversion and (own := method(t, value, "__format__")):
        return formatted(t, call(t, own, [Constant(spec)]))
    if isinstance(value, Scalar):
        template = hole(value.type, conversion, spec)
        try:
            hole_types([template])
        except (ValueError, TypeError) as error:
            t.fail("E0303", f"bad format for `{value}`: {error}", "mend what follows the `:`")
        return Text((value,), template)
    try:
        watch_printed(t.program.host, to_python(value))
    except NotKnownError:
        pass
    else:
        field = f"{{0{conversion and '!'}{conversion}:{{1}}}}"
        return at_compile_time(t, field.format, [value, Constant(spec)])
    if not spec:
        if isinstance(value, Text) and conversion in ("", "s"):
            return value
        if (handler := special_for("format", value)) and (text := handler(t, value, conversion)):
            return text
    t.fail(
        "E0303",
        f"a `{value}` cannot be formatted {'this way ' * bool(spec)}in a kernel",
        "store it in an array" if isinstance(value, TileValue) else "format its numbers one by one",
        about=[value],
    )


@special("format", Tuple, Struct)
def _format_composite(t: Tracer, value: Tuple | Struct, conversion: str) -> Value | None:
    """Formats a tuple or a struct with its own `__str__` or `__repr__`, or else item by item."""
    own = method(t, value, "__str__") if conversion in ("", "s") else None
    if own := own or method(t, value, "__repr__"):
        return formatted(t, call(t, own, []))
    if isinstance(value, Tuple):
        parts = separated([formatted(t, item, "r") for item in value.items], ", ")
        if isinstance(value, List):
            return concatenate(t, ["[", *parts, "]"])
        return concatenate(t, ["(", *parts, ",)" if len(parts) == 1 else ")"])
    is_dataclass = hasattr(value.cls, "__dataclass_fields__")
    if not (is_dataclass or {tuple, np.void} & {*value.cls.__mro__}):
        return None
    shown = value.names
    if is_dataclass:
        shown = [field.name for field in generated_fields(value.cls, "__repr__") if field.repr]
    fields = [
        concatenate(t, [f"{name}=", formatted(t, item, "r")])
        for name, item in zip(value.names, value.items, strict=True)
        if name in shown
    ]
    name = value.cls.__qualname__ if is_dataclass else value.cls.__name__
    return concatenate(t, [f"{name}(", *separated(fields, ", "), ")"])


def message(t: Tracer, texts: Sequence[Value]) -> tuple[list[str], list[SSAValue]]:
    """Returns the templates and operands for a `kernel.print` or a `kernel.raise` of `texts`."""
    templates = [_template(text) for text in texts]
    if word_count(templates) > limits.MESSAGE_WORDS:
        t.fail(
            "E0105",
            f"one message can hold at most {limits.MESSAGE_WORDS} run-time numbers",
            "split it into several",
        )
    return templates, [leaf.ir for text in texts for leaf in leaves(text)]
