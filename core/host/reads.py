"""What a capture read from the host: the flat list that a launch checks and fetches from.

Each read takes one step from an earlier one and says what must hold of the value it finds. Being
flat, the list is checked in one pass, whatever cycles the functions behind it form.
"""

from __future__ import annotations

import array
import struct
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..types.results import ResultType
from .class_snapshots import HOLDERS, held

PythonFunction: TypeAlias = Any
"""A `types.FunctionType`. Pyright takes a field of that type for a method."""

MISSING: Any = type("Missing", (), {"__repr__": lambda _: "nothing"})()  # pyright: ignore[reportUnknownLambdaType]
"""The value of a read that finds nothing."""


class Step(Enum):
    """How a read gets from its parent's value to its own."""

    ARGUMENT = auto()
    KERNEL = auto()
    OBJECT = auto()
    """No parent: the key is the value."""
    ITSELF = auto()
    ATTRIBUTE = auto()
    CLASS_ATTRIBUTE = auto()
    ITEM = auto()
    ENTRY = auto()
    """Of a dict, or `MISSING`."""
    CELL = auto()
    LENGTH = auto()
    CONTENTS = auto()
    """Of a container, as `contents` gives them."""
    HINTS = auto()
    """A function's annotations, resolved, as text."""
    SUBCLASS = auto()
    """Whether a class is a subclass of the key."""
    MODULE = auto()
    """The one that a class was defined in."""
    ORIGINAL = auto()
    """No parent: what a library has under a dotted name. Only the disk cache makes this read."""
    KEYWORD = auto()
    """No parent: a keyword of the launch that the function itself does not have."""


class Expectation(Enum):
    """What must hold of a read's value for the compiled code to apply."""

    NOTHING = auto()
    IDENTITY = auto()
    TYPE = auto()
    VALUE = auto()
    ALIAS = auto()
    """It is the value of the read whose index is expected."""
    ARRAY = auto()
    UNSUPPORTED_ARRAY = auto()
    """It is an array of a dtype that no device can hold."""
    DECLARED = auto()
    """It can be passed as a parameter of the type that IR declares."""
    REPR = auto()
    """It prints as the value did that saved IR was specialised for."""


Check = Expectation


@dataclass(eq=False)
class Read:
    """One host value. `path` is how the user would spell it."""

    index: int
    parent: int | None
    step: Step
    key: Any
    path: str
    check: Expectation = Expectation.NOTHING
    expected: Any = None


class ReadLog:
    """Reads as they are made, each once, with the objects that they found."""

    def __init__(self) -> None:
        self.reads: list[Read] = []
        self.objects: list[Any] = []
        self.portable = True
        """Whether equal reads in another process would mean the same code."""
        self._steps: dict[Hashable, Read] = {}
        self._first: dict[int, Read] = {}

    def read(self, parent: Read | None, step: Step, key: Any, path: str, found: Any) -> Read:
        """Notes that a step from `parent` finds `found`."""
        identity = (parent, step, id(key) if step is Step.OBJECT else key)
        if identity not in self._steps:
            index = parent.index if parent else None
            self._steps[identity] = Read(len(self.reads), index, step, key, path)
            self.reads.append(self._steps[identity])
            self.objects.append(found)
        return self._steps[identity]

    def follow(
        self, parent: Read | None, step: Step, key: Any, path: str, found: Any
    ) -> Read | None:
        """Like `read`, but what comes from an unwatched object is not watched either."""
        return parent and self.read(parent, step, key, path, found)

    def first_found(self, read: Read | None, found: Any) -> Any:
        """What `read` found when it was first made. A name may have been rebound since then."""
        return self.objects[read.index] if read else found

    def expect(self, read: Read | None, check: Expectation, expected: Any) -> None:
        """Makes every launch check what `read` finds."""
        if read is None or read.check is check:
            return
        if read.check is not Expectation.NOTHING:
            read = self.read(read, Step.ITSELF, check, read.path, self.objects[read.index])
        read.check, read.expected = check, expected

    def first_read(self, read: Read | None, found: object) -> Read | None:
        """The first read that found this object. Going on from there keeps cycles finite."""
        if read is None:
            return None
        first = self._first.setdefault(id(found), read)
        if first is not read:
            self.expect(read, Expectation.ALIAS, first.index)
        return first


class Interface(NamedTuple):
    """How a compiled kernel relates to host objects."""

    reads: tuple[Read, ...]
    parameters: Mapping[str, int]
    """The read that gives each kernel parameter its value."""
    exceptions: Mapping[str, type[BaseException]]
    """The classes that the kernel raises, by their names in the IR."""
    result: ResultType | None = None
    """What the kernel was compiled to find out, if that is all it does."""


def class_attribute(cls: type, name: str) -> Any:
    """The attribute as the class body defined it, with no descriptor called."""
    for base in cls.__mro__:
        if name in base.__dict__:
            return held(base, name) if HOLDERS else base.__dict__[name]
    return MISSING


def contents(container: Any) -> tuple[Any, ...]:
    """All that a dict, a set, a sequence or a NumPy array holds, in a repeatable order."""
    given: Any = container
    if isinstance(container, np.ndarray):
        return str(given.dtype), str(given.shape), given.tobytes()
    if isinstance(container, bytearray | array.array):
        return (bytes(given),)
    if isinstance(container, Mapping):
        return tuple(part for pair in given.items() for part in pair)
    return tuple(sorted(given, key=repr) if isinstance(container, set | frozenset) else given)


def value_key(value: Any) -> Hashable:
    """Equal for constants that no program can tell apart: unlike `==`, it knows -0.0 and NaN."""
    cls: type = type(value)  # pyright: ignore[reportUnknownVariableType]
    if isinstance(value, np.generic):
        return cls, value.tobytes()
    if cls in (float, complex):
        return cls, struct.pack("dd", value.real, value.imag)
    if cls in (int, bool, str, bytes, range):
        return cls, repr(value) if cls is range else value
    if isinstance(value, np.dtype) and value.names is None:
        return cls, value.str
    return id(value)  # pyright: ignore[reportUnknownArgumentType]
