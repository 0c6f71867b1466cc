"""Describes the indices of a `k.over(shape)` launch, and how threads are mapped to them."""

from typing import NamedTuple


class Domain(NamedTuple):
    """What is known of the shape at compile time: its rank, and whether it was given as a tuple."""

    rank: int
    is_tuple: bool


class Walk(NamedTuple):
    """How a compiled kernel maps threads to indices. A launch chooses its grid from this.

    The threads along x cover the axis `axis`. Each combination of positions on the other axes is a
    *row*, and has one thread along y. The grid's z continues where its y ends.
    """

    axis: int
    width: int
    """How many indices a thread takes along `axis`. With 0, the threads divide it equally."""
    is_tiled: bool
    """Whether neighbouring rows share cache lines too, as in a transposition."""
    is_light: bool
    """Whether the body does little work for one index: it is short and has no loop."""
