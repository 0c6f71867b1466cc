"""The tree of choices of an exhaustive check, which is walked by running again from its root."""

from dataclasses import dataclass, field
from typing import NamedTuple

from fencepost.checker.analysis import LogEvent


class LaterWrite(NamedTuple):
    """An atomic write that a thread has gone on to make from some read, with no other's help."""

    event: LogEvent
    bits: bytes


@dataclass
class Choice:
    options: int
    taken: int = 0
    later_writes: dict[LaterWrite, None] = field(default_factory=dict[LaterWrite, None])
    """For the choice of a read, the writes that followed its options so far."""


class Choices:
    """The path through the tree that the next run takes."""

    def __init__(self) -> None:
        self._path: list[Choice] = []
        self._made = 0

    def choose(self, options: int) -> Choice:
        if options == 1:
            return Choice(1)
        if self._made == len(self._path):
            self._path.append(Choice(options))
        self._made += 1
        return self._path[self._made - 1]

    def advance(self) -> bool:
        """Moves to the next path, and returns whether there is one."""
        path, self._made = self._path, 0
        while path and path[-1].taken + 1 == path[-1].options:
            path.pop()
        if path:
            path[-1].taken += 1
        return bool(path)


def set_bits(number: int) -> list[int]:
    return [at for at in range(number.bit_length()) if number >> at & 1]
