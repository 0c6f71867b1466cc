"""What a capture read from the host: the flat list that a launch checks and fetches from.

Each read takes one step from an earlier one and says what must hold of the value it finds. Being
flat, the list is checked in one pass, whatever cycles the functions behind it form.
"""

from __future__ import annotations

import struct
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeAlias

import numpy as np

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


class Check(Enum):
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


@dataclass(eq=False)
class Read:
    """One host value. `path` is how the user would spell it."""

    index: int
    parent: int | None
    step: Step
    key: Any
    path: str
    check: Check = Check.NOTHING
    expected: Any = None


@dataclass(frozen=True)
class Interface:
    """How a compiled kernel relates to host objects."""

    reads: tuple[Read, ...]
    parameters: Mapping[str, int]
    """The read that gives each kernel parameter its value."""
    exceptions: Mapping[str, type[BaseException]]
    """The classes that the kernel raises, by their names in the IR."""


def class_attribute(cls: type, name: str) -> Any:
    """The attribute as the class body defined it, with no descriptor called."""
    for base in cls.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return MISSING


def value_key(value: Any) -> Hashable:
    """Equal for constants that no program can tell apart: unlike `==`, it knows -0.0 and NaN."""
    cls: type = type(value)  # pyright: ignore[reportUnknownVariableType]
    if isinstance(value, np.generic):
        return cls, value.tobytes()
    if cls in (float, complex):
        return cls, struct.pack("dd", value.real, value.imag)
    if cls in (int, bool, str, range):
        return cls, repr(value) if cls is range else value
    if isinstance(value, np.dtype) and value.names is None:
        return cls, value.str
    return id(value)  # pyright: ignore[reportUnknownArgumentType]
