"""Reads `dense<...>`, with the two forms that `mlir-opt` prints and xDSL misreads.

A float that has no short decimal form is its bits in hexadecimal, and a long array of bools is a
string of hexadecimal digits with eight bools in a byte.
"""

# pyright: reportPrivateUsage=false

import math
from typing import Any

import numpy as np
from xdsl.dialects.builtin import AnyFloat, BytesAttr, DenseIntOrFPElementsAttr, i1
from xdsl.parser import Parser


def parse_dense(parser: Parser, type: Any) -> Any:
    """Reads what follows `dense`, and then the type unless it is given."""
    start = parser.pos
    parser.parse_punctuation("<")
    digits = parser.parse_optional_str_literal()
    is_listed = digits is None and parser._current_token.text != ">"
    literals = parser._parse_tensor_literal()[0] if is_listed else []
    parser.parse_punctuation(">")
    if type is None:
        parser.parse_punctuation(":")
        type = parser._parse_dense_literal_type()
    end, count, element = parser.pos, math.prod(type.get_shape()), type.element_type
    if element == i1 and digits and len(digits) == 2 + 2 * -(-count // 8):
        bits = np.unpackbits(np.frombuffer(bytes.fromhex(digits[2:]), np.uint8), bitorder="little")
        return DenseIntOrFPElementsAttr.from_list(type, bits[:count].tolist())
    parser._resume_from(start)
    found: Any = Parser.parse_dense_int_or_fp_elements_attr(parser, type)
    parser._resume_from(end)
    in_hex = [at for at, each in enumerate(literals) if each.span.text.startswith("0x")]
    if not (in_hex and isinstance(element, AnyFloat)):
        return found
    size = element.compile_time_size
    data = bytearray(found.data.data[: size * len(literals)])
    for at in in_hex:
        if (bits := int(literals[at].span.text, 16)) >> 8 * size:
            parser.raise_error(f"this has more bits than `{element}`", literals[at].span)
        data[size * at : size * (at + 1)] = bits.to_bytes(size, "little")
    return DenseIntOrFPElementsAttr(type, BytesAttr(bytes(data) * (count // len(literals))))
