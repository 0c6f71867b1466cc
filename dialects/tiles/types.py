"""The type of a tile."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.ir import Data, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ...core import limits
from ...core.types.value_types import BOOL_, SCALAR_TYPES, ScalarType
from .layouts import Bit, InRegisters, InShared, Layout, Shape, bits_of_shape, padded


@dataclass(frozen=True)
class TileType:
    """A tile's element type and shape. It has a `layout` once `assign-layouts` has run."""

    element: ScalarType
    shape: Shape
    layout: Layout | None = None

    @property
    def nbytes(self) -> int:
        """The size in bytes, with each extent padded to a power of two."""
        return math.prod(map(padded, self.shape)) * self.element.size

    def fault(self) -> str:
        """Returns why there can be no such tile, or else nothing."""
        if self.element.kind == "c" or self.element.python:
            return "a tile holds bools, integers or floats of a NumPy type"
        if not 1 <= len(self.shape) <= limits.TILE_RANK or min(self.shape) < 1:
            return f"a tile has from 1 to {limits.TILE_RANK} axes, and none is empty"
        if self.nbytes > limits.TILE_BYTES:
            return f"a tile takes at most {limits.TILE_BYTES:,} bytes, and this {self.nbytes:,}"
        if isinstance(self.layout, InShared):
            is_valid = len(self.shape) == 2 and self.layout.axis in (0, 1)
            return "" if is_valid else "a tile in shared memory has two axes"
        used = [bit for bit in self.layout.threads if bit] if self.layout else []
        is_valid = len(used) == len({*used}.intersection(bits_of_shape(self.shape)))
        return "" if is_valid else "each bit of a thread needs a different bit of the index"

    def __str__(self) -> str:
        name = "bool" if self.element is BOOL_ else self.element.name
        return f"{name}[{', '.join(map(str, self.shape))}]"


@irdl_attr_definition
class TileValueType(Data[TileType], TypeAttribute):
    """The type of a tile, such as `!tile.tile<float32[4, 64]>`.

    A layout may follow the shape. `threads [[0, 4], [0, 8], [1, 0], [0, 0]]` gives the step in the
    index for each bit of a thread's number. `shared axis 1` is a matrix in shared memory.
    """

    name = "tile.tile"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> TileType:
        with parser.in_angle_brackets():
            start, name = parser.pos, parser.parse_identifier()
            if (element := BOOL_ if name == "bool" else SCALAR_TYPES.get(name)) is None:
                parser.raise_error("expected a NumPy type, such as `float32`", start)
            shape = _parse_numbers(parser)
            has_layout = parser.parse_optional_punctuation(",")
            type = TileType(element, shape, _parse_layout(parser) if has_layout else None)
        if fault := type.fault():
            parser.raise_error(fault, start)
        return type

    def print_parameter(self, printer: Printer) -> None:
        layout, text, axes = self.data.layout, str(self.data), range(len(self.data.shape))
        if isinstance(layout, InShared):
            text += f", shared axis {layout.axis}"
        elif layout:
            steps = [[x.step if x and x.axis == at else 0 for at in axes] for x in layout.threads]
            text += f", threads {steps}"
        printer.print_string(f"<{text}>")


def _parse_numbers(parser: AttrParser) -> tuple[int, ...]:
    return tuple(parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_integer))


def _parse_layout(parser: AttrParser) -> Layout:
    if parser.parse_optional_keyword("shared"):
        parser.parse_keyword("axis")
        return InShared(parser.parse_integer())

    def parse_bit() -> Bit | None:
        bits = [Bit(*pair) for pair in enumerate(_parse_numbers(parser)) if pair[1]]
        if len(bits) > 1:
            parser.raise_error("a bit of a thread steps along one axis")
        return next(iter(bits), None)

    parser.parse_keyword("threads")
    return InRegisters(tuple(parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parse_bit)))


def is_tile(value: SSAValue) -> bool:
    return type(value.type) is TileValueType


def tile_type(value: SSAValue) -> TileType:
    """Returns the type of a tile value."""
    assert isinstance(value.type, TileValueType)
    return value.type.data
