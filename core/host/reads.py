"""The reads of a capture: the flat list of host objects that a launch checks and fetches.

Each read takes one step from an earlier read, and says what it expects of the value that it finds.
Because the list is flat, one pass checks it, even if the objects refer to each other in cycles.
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
from .class_snapshots import SNAPSHOTS, snapshot_member

PythonFunction: TypeAlias = Any
"""A `types.FunctionType`. The alias is `Any`, or pyright would treat such a field as a method."""

MISSING: Any = type("Missing", (), {"__repr__": lambda _: "nothing"})()  # pyright: ignore[reportUnknownLambdaType]
"""The value of a read that finds nothing."""


class Step(Enum):
    """How a read gets from its parent's value to its own."""

    ARGUMENT = auto()
    """No parent: the launch's argument at the position that the key gives."""
    KERNEL = auto()
    """No parent: the kernel's own Python function."""
    OBJECT = auto()
    """No parent: the key itself is the value."""
    ITSELF = auto()
    """The parent's value again, which lets one value have a second expectation."""
    ATTRIBUTE = auto()
    CLASS_ATTRIBUTE = auto()
    ITEM = auto()
    ENTRY = auto()
    """An entry of a dict, or `MISSING`."""
    CELL = auto()
    """The contents of a function's closure cell."""
    LENGTH = auto()
    CONTENTS = auto()
    """All items of a container, as `contents` returns them."""
    SNAPSHOT = auto()
    """Bytes that change whenever the contents of a NumPy array or of nested lists do."""
    KEYS = auto()
    """The keys of a dict or the members of a set, as text."""
    EXTENT = auto()
    """The extent of an array along the axis that the key gives."""
    HINTS = auto()
    """A function's annotations, resolved, as text."""
    SUBCLASS = auto()
    """Whether a class is a subclass of the key."""
    MODULE = auto()
    """The module that a class was defined in."""
    ORIGINAL = auto()
    """No parent: a description of what a library holds under a dotted name.

    Only the disk cache carries out this read. A launch skips it.
    """
    KEYWORD = auto()
    """No parent: a keyword of the launch that the function itself does not have."""


class Expectation(Enum):
    """What must be true of a read's value for the compiled code to apply."""

    NOTHING = auto()
    """Any value will do. The read only leads to later ones."""
    IDENTITY = auto()
    TYPE = auto()
    VALUE = auto()
    """The value equals the expected one, as `value_key` compares them."""
    ALIAS = auto()
    """The value is the same object as that of an earlier read, whose index is `expected`."""
    ARRAY = auto()
    """The value is an array that the expected `ArrayType` describes."""
    UNSUPPORTED_ARRAY = auto()
    """The value is an array of a dtype that no device can hold."""
    DECLARED = auto()
    """The value can be passed as a parameter of the type that the IR declares."""
    REPR = auto()
    """The value has the same `repr` as the one that saved IR was specialised for."""


@dataclass(eq=False)
class Read:
    """One step to a host value, and what is expected of that value."""

    index: int
    parent: int | None
    """The index of the read that the step starts from."""
    step: Step
    key: Any
    path: str
    """How the user would write the value, as in `config.scale`."""
    check: Expectation = Expectation.NOTHING
    expected: Any = None


class ReadLog:
    """Collects reads without duplicates, together with the objects that they found."""

    def __init__(self) -> None:
        self.reads: list[Read] = []
        self.objects: list[Any] = []
        self.portable = True
        """Whether equal reads in another process imply the same code, so it may be cached."""
        self._steps: dict[Hashable, Read] = {}
        self._first: dict[int, Read] = {}

    def read(self, parent: Read | None, step: Step, key: Any, path: str, found: Any) -> Read:
        """Records that a step from `parent` finds `found`, and returns the read."""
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
        """Like `read`, but returns None without a `parent`, which means an untracked object."""
        return parent and self.read(parent, step, key, path, found)

    def first_found(self, read: Read | None, found: Any) -> Any:
        """Returns what `read` found when it was first made, as a name may since be rebound."""
        return self.objects[read.index] if read else found

    def expect(self, read: Read | None, check: Expectation, expected: Any) -> None:
        """Makes every launch check the value of `read`. It does nothing if `read` is None."""
        if read is None or read.check is check:
            return
        if read.check is not Expectation.NOTHING:
            read = self.read(read, Step.ITSELF, check, read.path, self.objects[read.index])
        read.check, read.expected = check, expected

    def first_read(self, read: Read | None, found: object) -> Read | None:
        """Returns the first read that found this object, and makes `read` an alias of it.

        Taking further steps only from the first read keeps the list finite when objects form
        cycles.
        """
        if read is None:
            return None
        first = self._first.setdefault(id(found), read)
        if first is not read:
            self.expect(read, Expectation.ALIAS, first.index)
        return first


class Interface(NamedTuple):
    """What a launch needs to connect a compiled kernel to host objects."""

    reads: tuple[Read, ...]
    parameters: Mapping[str, int]
    """For each kernel parameter, the index of the read that supplies its value."""
    exceptions: Mapping[str, type[BaseException]]
    """The classes that the kernel raises, by their names in the IR."""
    result: ResultType | None = None
    """Set for a kernel that is compiled only to find a function's result type, as for `fp.map`."""


def class_attribute(cls: type, name: str) -> Any:
    """Returns an attribute as a class body defined it, without calling any descriptor."""
    for base in cls.__mro__:
        if name in base.__dict__:
            return snapshot_member(base, name) if SNAPSHOTS else base.__dict__[name]
    return MISSING


def contents(container: Any) -> tuple[Any, ...]:
    """Returns all that a dict, a set, a sequence or a NumPy array holds, in a stable order."""
    given: Any = container
    if isinstance(container, np.ndarray):
        return str(given.dtype), str(given.shape), given.tobytes()
    if isinstance(container, bytearray | array.array):
        return (bytes(given),)
    if isinstance(container, Mapping):
        return tuple(part for pair in given.items() for part in pair)
    return tuple(sorted(given, key=repr) if isinstance(container, set | frozenset) else given)


def value_key(value: Any) -> Hashable:
    """Returns a key that is equal for constants which no program can tell apart.

    Unlike `==`, it distinguishes -0.0 from 0.0 and 1 from 1.0, and finds a NaN equal to itself. An
    object that is not a constant is compared by identity.
    """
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
