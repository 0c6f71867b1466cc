"""What one attempt at a capture learns, for the next attempt to act on.

Some decisions depend on code that has not been traced yet. An argument's extent has to be a
constant only if something later needs it, and an array has to be in memory only if something later
changes it through an alias. So capture starts with the cheapest choices. Code that cannot work with
one asks for a *need* and records its error. If an attempt has asked for anything new, its IR and
errors are discarded, and the kernel is captured again. Needs only accumulate, so this ends.
"""

from __future__ import annotations

import enum
from collections.abc import Hashable
from typing import Any, TypeAlias


class Need(enum.Enum):
    """The kinds of need. Each docstring ends with the rest of the need's key."""

    EXTENT = enum.auto()
    """An argument's extent has to be a constant: its path and the axis."""
    FULL_SLICE = enum.auto()
    """A slice such as `i:i + 3` has to have a constant length: its node and the axis."""
    UNROLLED = enum.auto()
    """A loop has to be unrolled: its node."""
    UNROLLED_FOR_SPEED = enum.auto()
    """A loop indexes a small array: its node and length. The value says if it is short enough."""
    CARRIED = enum.auto()
    """A loop changes the object in a variable that it does not assign: its node and the name."""
    MAYBE_UNBOUND = enum.auto()
    """A variable is read where it may be unassigned: its name."""
    IN_MEMORY = enum.auto()
    """A part of an object has to be in memory: the place that makes the object, and the part."""
    OWN_FIELD = enum.auto()
    """An instance assigns an attribute that starts in its class: the class and the name."""
    CELL_TYPE = enum.auto()
    """A cell has to be wider than its first value: the cell's name. The value is the template."""
    EAGER = enum.auto()
    """An array expression has to be computed before memory is written: its node."""
    STREAMED = enum.auto()
    """`min` or `max` has to loop, since the number of its items is not known: its node."""
    DERIVATIVES = enum.auto()
    """The library's functions have to bring the rules of their derivatives: nothing more."""


Key: TypeAlias = tuple[Need, *tuple[Hashable, ...]]


class Needs:
    """The needs that earlier attempts found, and those that this attempt has asked for."""

    def __init__(self) -> None:
        self._known: dict[Key, Any] = {}
        self._new: dict[Key, Any] = {}

    def __contains__(self, key: Key) -> bool:
        return key in self._known

    def get(self, *key: Any) -> Any:
        """Returns the value of a need that an earlier attempt found, or None."""
        return self._known.get(key)

    def latest(self, *key: Any) -> Any:
        """Like `get`, but it also sees what this attempt has asked for."""
        return self._new.get(key, self._known.get(key))

    def ask(self, *key: Any) -> bool:
        """Asks for a need. Returns whether it is new, so that another attempt will follow."""
        if is_new := key not in self._known:
            self._new.setdefault(key, True)
        return is_new

    def revise(self, key: Key, value: Any) -> None:
        """Asks for another attempt, in which the need has this value."""
        self._new[key] = value

    @property
    def is_provisional(self) -> bool:
        """Whether another attempt will follow this one."""
        return bool(self._new)

    def checkpoint(self) -> int:
        return len(self._new)

    def withdraw_since(self, checkpoint: int) -> bool:
        """Withdraws the requests for extents since a checkpoint. Returns whether there were any."""
        keys = [key for key in [*self._new][checkpoint:] if key[0] is Need.EXTENT]
        for key in keys:
            del self._new[key]
        return bool(keys)

    def advance(self) -> bool:
        """Ends an attempt. Returns whether it asked for anything."""
        new, self._new = self._new, {}
        self._known |= new
        return bool(new)
