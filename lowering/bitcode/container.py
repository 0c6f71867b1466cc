"""Reads the header of a bitcode file without LLVM, which may be unable to read the file.

The format is described in LLVM's "LLVM Bitcode File Format". A file is a magic number followed by
blocks, each with its length. From LLVM 3.8 on, the first block names the producer.
"""

import string
import struct
from typing import NamedTuple

_MAGIC, _WRAPPER = b"BC\xc0\xde", b"\xde\xc0\x17\x0b"
_ENTER_BLOCK, _DEFINE_ABBREVIATION, _UNABBREVIATED = 1, 2, 3
_MODULE_BLOCK, _IDENTIFICATION_BLOCK = 8, 13
_ARRAY_OF_CHARACTERS = 3 << 1 | 4 << 5
"""The abbreviation operands Array and Char6, of four bits each."""
_CHARACTERS = string.ascii_lowercase + string.ascii_uppercase + string.digits + "._"
_LONGEST_NAME = 200


class Container(NamedTuple):
    """What the outer structure of a file shows."""

    is_bitcode: bool
    producer: str | None
    """Such as `"LLVM15.0.6"`."""
    is_complete: bool
    """Whether the file has a module block, and no block runs past its end."""


class _BitReader:
    """Reads the fields of a bitstream, least significant bit first."""

    def __init__(self, data: bytes) -> None:
        self._rest = int.from_bytes(data, "little")

    def fixed(self, width: int) -> int:
        value, self._rest = self._rest & (1 << width) - 1, self._rest >> width
        return value

    def variable(self, width: int) -> int:
        """Reads a variable-width (VBR) integer, whose chunks have `width` bits."""
        value = shift = 0
        while True:
            value |= self.fixed(width - 1) << shift
            shift += width - 1
            if not self.fixed(1):
                return value


def read_container(data: bytes) -> Container:
    """Walks the top-level blocks of `data`. Malformed input is described, and never raises."""
    if data.startswith(_WRAPPER) and len(data) >= 16:
        start, size = struct.unpack_from("<II", data, 8)
        data = data[start : start + size]
    if not data.startswith(_MAGIC):
        return Container(False, None, False)
    producer, at, complete_blocks = None, len(_MAGIC), set[int]()
    while at + 8 <= len(data):
        header = _BitReader(data[at : at + 4])
        if header.fixed(2) != _ENTER_BLOCK:  # padding
            break
        kind, width = header.variable(8), header.variable(4)
        start, at = at + 8, at + 8 + 4 * int.from_bytes(data[at + 4 : at + 8], "little")
        if at > len(data):
            return Container(True, producer, False)
        complete_blocks.add(kind)
        if kind == _IDENTIFICATION_BLOCK:
            producer = _producer(
                _BitReader(data[start : min(at, start + 4 * _LONGEST_NAME)]), width
            )
    return Container(True, producer, _MODULE_BLOCK in complete_blocks)


def _producer(bits: _BitReader, width: int) -> str | None:
    """Returns the producer's name from an identification block, or None if its layout is unknown.

    LLVM defines one abbreviation there, for a code and an array of characters, and then uses it.
    `width` is the number of bits in the block's abbreviation IDs.
    """
    if width > 32 or bits.fixed(width) != _DEFINE_ABBREVIATION:
        return None
    operands, is_literal, _ = bits.variable(5), bits.fixed(1), bits.variable(8)
    if (operands, is_literal, bits.fixed(8)) != (3, 1, _ARRAY_OF_CHARACTERS):
        return None
    is_abbreviated = bits.fixed(width) != _UNABBREVIATED
    if not is_abbreviated:  # the name has a character that the abbreviation lacks
        bits.variable(6)
    length = range(min(bits.variable(6), _LONGEST_NAME))
    if is_abbreviated:
        return "".join(_CHARACTERS[bits.fixed(6)] for _ in length)
    return "".join(chr(min(max(bits.variable(6), 32), 126)) for _ in length)
