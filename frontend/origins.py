"""Tracks which values may be the same mutable object: a small array, a list, a dict or an instance.

The front end holds such an object as an immutable group of SSA values, which is exact until
something changes it. Every group of this kind has an `Origin`. Where a value is passed on, as to a
helper or through a join, the receiver gets a new origin that has the sender's as a parent. Two
values can be one object only if their origins have a common ancestor. `objects/changes.py` uses
that to decide how to carry out a change.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Container, Hashable

ELEMENTS = "elements"
"""What `Origin.want_in_memory` calls the whole of an array."""


class Keeper(enum.Enum):
    """What else holds an object, so that a kernel cannot change it."""

    HOST = enum.auto()
    ARRAY = enum.auto()
    """It is a copy of an array's element."""
    DIAGONAL = enum.auto()
    """It is the diagonal of a matrix, which NumPy makes read-only."""
    BROADCAST = enum.auto()
    """It is a result of `np.broadcast_to`, which NumPy makes read-only."""
    IMAGINARY = enum.auto()
    """It is the imaginary part of a real array, which NumPy makes read-only."""
    CELL = enum.auto()
    """A cell holds a copy of it."""


class Origin:
    """A node in the graph of where objects come from.

    `move` is set at the place that makes an object. It asks for that object to keep a part, such as
    a field, in memory.
    """

    __slots__ = ("_move", "_parents", "_wanted", "keeper")

    def __init__(
        self, move: Callable[[Hashable], object] | None = None, keeper: Keeper | None = None
    ) -> None:
        self._move, self.keeper = move, keeper
        self._parents: dict[Origin, None] = {}
        self._wanted: tuple[Hashable, ...] = ()

    def add_parent(self, parent: Origin) -> None:
        if parent is not self and parent not in self._parents:
            self._parents[parent] = None
            for part in self._wanted:
                parent.want_in_memory(part)

    def ancestors(self, up_to: Container[Origin] = ()) -> list[Origin]:
        """Returns this origin, and all that it may come from. It looks no further than `up_to`."""
        found: list[Origin] = [self]
        seen = set(found)
        for origin in found:
            parents = () if origin in up_to else origin._parents
            fresh = [parent for parent in parents if parent not in seen]
            seen.update(fresh)
            found += fresh
        return found

    def want_in_memory(self, part: Hashable) -> None:
        """Asks for a part to be in memory, in every object that this value may be."""
        for origin in () if part in self._wanted else self.ancestors():
            if part not in origin._wanted:
                origin._wanted += (part,)
                if origin._move:
                    origin._move(part)
