"""What a kernel with tiles needs of its launch."""

import re
from typing import NamedTuple

TENSOR_MAP_BYTES, TENSOR_MAP_ALIGNMENT = 128, 64
_TEXT = re.compile(r"(.+): axes ([0-9 ]{1,20}), box ([0-9 ]{1,40}), swizzle (32|64|128)")


class TensorMap(NamedTuple):
    """Describes an array argument to the copy engine, which then loads one box of it at a time."""

    array: str
    """The parameter's name."""
    axes: tuple[int, ...]
    """All axes of the array, starting with the one whose elements are adjacent."""
    box: tuple[int, ...]
    """How many elements a copy takes along each of `axes`."""
    swizzle: int
    """The bytes in a row of the box, within which the engine permutes each 16."""

    def __str__(self) -> str:
        axes, box = (" ".join(map(str, each)) for each in (self.axes, self.box))
        return f"{self.array}: axes {axes}, box {box}, swizzle {self.swizzle}"

    @classmethod
    def parse(cls, text: str) -> "TensorMap":
        if not (match := _TEXT.fullmatch(text)):
            raise ValueError('a tensor map looks like "a: axes 1 0, box 64 128, swizzle 128"')
        axes, box = (tuple(map(int, match[at].split())) for at in (2, 3))
        return cls(match[1], axes, box, int(match[4]))


class Tiling(NamedTuple):
    """The defaults are those of a kernel without tiles."""

    threads: int = 0
    """The only size of a block for which the code is right, or 0 for any."""
    shared_bytes: int = 0
    """The dynamic shared memory that the tiles take, in front of what the user asks for."""
    tensor_maps: tuple[TensorMap, ...] = ()
    """The parameters that follow all others."""

    def suits(self, threads: int | None) -> bool:
        """Returns whether the code serves blocks of this size. None asks for no size."""
        return not (self.threads and threads) or self.threads == threads
