"""The indices of a `k.over(shape)` launch, and the contract by which threads cover them."""

from typing import NamedTuple


class Domain(NamedTuple):
    """What capture knows of the shape."""

    rank: int
    is_tuple: bool


class Walk(NamedTuple):
    """How a compiled kernel wants its grid.

    The threads along x cover one axis. Each other combination of positions is a *row*, and has one
    thread along y; the grid's z goes on where its y ends.
    """

    axis: int
    width: int
    """The indices that a thread takes along that axis. With 0 they share it out equally."""
    is_tiled: bool
    """Whether neighbouring rows share cache lines too, as in a transposition."""
    is_light: bool
    """Whether one index is little work."""
