"""Lays out a kernel's parameters in memory, from their kernel types alone."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..forking import cached_property
from ..types.value_types import ArrayType, ParameterType
from .tiling import TENSOR_MAP_ALIGNMENT, TENSOR_MAP_BYTES, Tiling

STATUS_SLOTS = "QQ"
"""The two slots before the user's parameters: the status block's address and the launch token."""

_NO_TILES = Tiling()
_INTEGER_CODES = {1: "b", 2: "h", 4: "i", 8: "q"}
_FLOAT_CODES = {1: "B", 2: "H", 4: "f", 8: "d"}  # narrow floats travel as their bits


def slot_codes(type: ParameterType) -> str:
    """Returns the `struct` codes of the slots that a value of `type` is passed in."""
    if isinstance(type, ArrayType):
        return "Q" + "q" * (2 * type.ndim)
    match type.kind:
        case "b":
            return "?"
        case "i":
            return _INTEGER_CODES[type.size]
        case "u":
            return _INTEGER_CODES[type.size].upper()
        case "f":
            return _FLOAT_CODES[type.size]
        case "c":
            return 2 * _FLOAT_CODES[type.size // 2]


class Parameter(NamedTuple):
    """One number or array that a launch passes."""

    name: str
    type: ParameterType


class Slot(NamedTuple):
    """One machine-level parameter of a compiled kernel. `code` is its type, as for `struct`."""

    name: str
    offset: int
    code: str


@dataclass(frozen=True)
class Layout:
    """A kernel's parameters. Their slots lie in order, each at its natural alignment."""

    parameters: Sequence[Parameter]
    rank: int | None = None
    """The rank of the shape that the kernel is launched over, if any. Its extents come last."""
    computed: Sequence[str] = ()
    """The expressions whose values follow the parameters, in code for a particular launch."""
    tiling: Tiling = _NO_TILES

    @cached_property
    def codes(self) -> str:
        """The `struct` code of every slot but the tensor maps."""
        own = "".join(slot_codes(p.type) for p in self.parameters)
        return STATUS_SLOTS + own + "Q" * len(self.computed) + "q" * (self.rank or 0)

    @cached_property
    def offsets(self) -> tuple[int, ...]:
        """The byte offset of each slot."""
        offsets: list[int] = []
        end = 0
        for size in map(struct.calcsize, self.codes):
            offsets.append(end + -end % size)
            end = offsets[-1] + size
        return tuple(offsets)

    @property
    def size(self) -> int:
        return struct.calcsize(self.codes)

    @property
    def map_offsets(self) -> range:
        """The byte offset of each tensor map. Its `stop` is the size of all slots."""
        count = len(self.tiling.tensor_maps)
        first = self.size + -self.size % TENSOR_MAP_ALIGNMENT * bool(count)
        return range(first, first + count * TENSOR_MAP_BYTES, TENSOR_MAP_BYTES)

    def slots(self) -> list[Slot]:
        names = ["status", "token"]
        for name, type in self.parameters:
            if isinstance(type, ArrayType):
                axes = range(type.ndim)
                names += [name, *(f"{name}.{of}[{i}]" for of in ("shape", "strides") for i in axes)]
            else:
                names += [f"{name}.real", f"{name}.imag"] if type.kind == "c" else [name]
        names += self.computed
        names += [f"shape[{axis}]" for axis in range(self.rank or 0)]
        plain = [Slot(*each) for each in zip(names, self.offsets, self.codes, strict=True)]
        maps = zip(self.tiling.tensor_maps, self.map_offsets, strict=True)
        return plain + [Slot(f"tensor_map({x})", at, f"{TENSOR_MAP_BYTES}s") for x, at in maps]
