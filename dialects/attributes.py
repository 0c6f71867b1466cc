"""The kernel dialect's types and attributes, and their relation to fencepost's own types."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any, cast
from urllib.parse import quote, unquote

from xdsl.dialects import builtin
from xdsl.dialects.builtin import ComplexType, IntegerType, StringAttr
from xdsl.ir import Attribute, Data, SSAValue, TypeAttribute
from xdsl.irdl import AttrSetConstraint, irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.mlir_lexer import MLIRTokenKind

from ..core.types import value_types
from ..core.types.signatures import parse_type
from ..core.types.value_types import ArrayType, ParameterType, RecordType, ScalarType

_PRINTABLE = "".join(map(chr, range(32, 127))).replace("%", "")
_FLOATS = {
    value_types.FLOAT8_E4M3FN: builtin.f8E4M3FN,
    value_types.FLOAT8_E5M2: builtin.f8E5M2,
    value_types.FLOAT16: builtin.f16,
    value_types.BFLOAT16: builtin.bf16,
    value_types.FLOAT32: builtin.f32,
    value_types.FLOAT64: builtin.f64,
}


def text_attribute(text: str) -> StringAttr:
    """Returns text as an attribute, percent-encoded because xDSL cannot parse non-ASCII back."""
    return StringAttr(quote(text, safe=_PRINTABLE, errors="surrogatepass"))


def text_of(attribute: StringAttr) -> str:
    """Returns the text that `text_attribute` encoded."""
    return unquote(attribute.data, errors="surrogatepass")


@irdl_attr_definition
class KernelArrayType(Data[ArrayType], TypeAttribute):
    """The type of a strided array, spelled as in a signature: `!kernel.array<float32[:, ::1]>`.

    Elements keep their NumPy type, including its sign. Of a record, the type keeps only the size;
    `kernel.field` gives a view of one field.
    """

    name = "kernel.array"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> ArrayType:
        parser.parse_punctuation("<")
        start = parser.pos
        while parser._current_token.kind not in (MLIRTokenKind.GREATER, MLIRTokenKind.EOF):  # pyright: ignore[reportPrivateUsage]
            parser._consume_token()  # pyright: ignore[reportPrivateUsage]
        text = parser.lexer.input.content[start : parser.pos]
        parser.parse_punctuation(">")
        try:
            parsed = parse_type(text)
        except ValueError as error:
            parser.raise_error(str(error), start)
        if not isinstance(parsed, ArrayType):
            parser.raise_error("expected an array type, such as `float32[:]`", start)
        return parsed

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


def erased(type: ParameterType) -> ParameterType:
    """Returns `type` as the IR represents it: a record loses its fields and its class."""
    if isinstance(type, ArrayType) and isinstance(type.element, RecordType):
        return replace(type, element=RecordType(type.element.size, 1))
    return type


@functools.lru_cache(maxsize=1024)
def ir_type(type: ParameterType) -> Attribute:
    """Returns the IR type for values of `type`. Integers are signless, and a bool is `i1`."""
    if isinstance(type, ArrayType):
        return KernelArrayType.new(erased(type))
    if type.kind == "f":
        return _FLOATS[type.strong]
    if type.kind == "c":
        return ComplexType(_FLOATS[type.part.strong])
    return IntegerType(1 if type.kind == "b" else type.bits)


_NUMBER_TYPES = {
    ir_type(type): type for type in value_types.SCALAR_TYPES.values() if not type.python
}


def number_type_for(type: Attribute) -> ScalarType | None:
    """A NumPy type that has this IR type, or None if there is none. Its sign is arbitrary."""
    return _NUMBER_TYPES.get(type)


INDEX_TYPES = AttrSetConstraint.get(builtin.i64, builtin.i32)
"""The types of indices and loop counters. They are `i64` until `narrow-integers` has run."""


def bits_of(type: Attribute) -> int:
    """The width of an integer or a float type."""
    return cast(Any, type).bitwidth


def is_inexact(type: Attribute) -> bool:
    """Whether a type is that of a float or a complex number."""
    return (number := number_type_for(type)) is not None and number.kind in "fc"


def array_type(value: SSAValue) -> ArrayType:
    """Returns the type of an array value."""
    assert isinstance(value.type, KernelArrayType)
    return value.type.data


def scalar_element(value: SSAValue) -> ScalarType:
    """Returns the element type of an array of numbers."""
    element = array_type(value).element
    assert isinstance(element, ScalarType)
    return element
