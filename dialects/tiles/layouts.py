"""Says where each element of a tile lies.

Each extent is padded to a power of two, so an element's index is a set of *bits*. A layout is a
linear map: it gives each bit of a thread's number, or of an address, in terms of those bits.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

Shape: TypeAlias = tuple[int, ...]

_CHUNK, _LINE = 16, 128
"""The bytes of the widest access, and of one pass over all banks of shared memory."""


class Bit(NamedTuple):
    """One bit of an element's index, which stands for `step` elements along an axis."""

    axis: int
    step: int


def log2(number: int) -> int:
    """Returns the base-2 logarithm of a positive number, rounded down."""
    return number.bit_length() - 1


def padded(extent: int) -> int:
    """Returns the least power of two that is at least `extent`."""
    return 1 << (extent - 1).bit_length()


def bits_along(shape: Shape, axis: int) -> list[Bit]:
    return [Bit(axis, 1 << at) for at in range(log2(padded(shape[axis])))]


def bits_of_shape(shape: Shape) -> list[Bit]:
    """Returns the bits of an index in C order, the lowest first."""
    return [bit for axis in reversed(range(len(shape))) for bit in bits_along(shape, axis)]


@dataclass(frozen=True)
class InRegisters:
    """Each bit of a thread's number, from the lowest, selects one bit of the index.

    Threads that differ only where that is None hold the same elements. The index's other bits
    select among one thread's registers.
    """

    threads: tuple[Bit | None, ...]

    def registers(self, shape: Shape) -> list[Bit]:
        """Returns the bits that select among one thread's elements, in C order."""
        return [bit for bit in bits_of_shape(shape) if bit not in self.threads]

    def renamed(self, names: Mapping[Bit, Bit]) -> "InRegisters":
        """Returns the layout with other names for its bits. One that has none is left out."""
        return InRegisters(tuple(names.get(bit) if bit else None for bit in self.threads))

    def within(self, shape: Shape) -> "InRegisters":
        """Returns the layout of a tile that broadcasts to this one."""
        return self.renamed({bit: bit for bit in bits_of_shape(shape)})


@dataclass(frozen=True)
class InShared:
    """A matrix in shared memory, whose elements are adjacent along `axis`.

    It is cut along that axis into *panels* of at most 128 bytes' width, which follow each other.
    The 16-byte chunks in a panel's row are permuted by the row's number, so that eight rows of one
    column lie in different banks. Tensor cores and the copy engine expect just that.
    """

    axis: int

    def width(self, shape: Shape, size: int) -> int:
        """Returns the bytes in a row of a panel, for elements of this size."""
        return min(_LINE, padded(shape[self.axis]) * size)

    def unpermuted(self, shape: Shape, size: int) -> dict[Bit, int]:
        """Returns the bytes that each bit stands for before the chunks are permuted."""
        width, rows = self.width(shape, size), padded(shape[1 - self.axis])
        offsets = {bit: bit.step * width for bit in bits_along(shape, 1 - self.axis)}
        for bit in bits_along(shape, self.axis):
            offsets[bit] = bit.step * size * (1 if bit.step * size < width else rows)
        return offsets

    def offsets(self, shape: Shape, size: int) -> dict[Bit, int]:
        """Returns a number for each bit. An element's offset is the exclusive or of its bits'."""
        chunks = max(1, self.width(shape, size) // _CHUNK)
        plain = self.unpermuted(shape, size)
        return {bit: x ^ (x // _LINE % chunks * _CHUNK) for bit, x in plain.items()}


Layout: TypeAlias = InRegisters | InShared


def spread(order: Iterable[Bit], threads: int) -> InRegisters:
    """Returns the layout in which consecutive threads take the first bits of `order`."""
    bits: Sequence[Bit | None] = [*order, *[None] * log2(threads)]
    return InRegisters(tuple(bits[: log2(threads)]))
