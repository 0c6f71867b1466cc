"""Functions that inspect, traverse and convert values of any kind."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from ...core.types.value_types import ScalarType, scalar_of_value
from ..origins import Origin
from .groups import (
    Group,
    List,
    Range,
    Slice,
    Struct,
    Tuple,
)
from .single import (
    ArrayValue,
    Constant,
    Opaque,
    Scalar,
    TileValue,
    Value,
)


def leaves(value: Value) -> Iterator[Scalar | ArrayValue | TileValue]:
    """Yields the run-time parts of `value`, depth first."""
    if isinstance(value, Scalar | ArrayValue | TileValue):
        yield value
    elif isinstance(value, Group):
        for item in value.items:
            yield from leaves(item)


def mutables(value: Value) -> Iterator[Group]:
    """Yields the mutable objects in `value`, at any depth."""
    if isinstance(value, Group) and value.holds_mutables:
        if value.is_mutable:
            yield value
        for item in value.items:
            yield from mutables(item)


def with_origins(value: Value, origin_for: Callable[[Group], Origin | None]) -> Value:
    """Returns `value` with another origin for each mutable object in it."""
    if not (isinstance(value, Group) and value.holds_mutables):
        return value
    items = tuple([with_origins(item, origin_for) for item in value.items])
    return replace(value, items=items, origin=origin_for(value) if value.is_mutable else None)


def copied(value: Value) -> Value:
    """Returns `value` as a deep copy, whose mutable objects are new ones."""
    return with_origins(value, lambda _: None)


def is_array(value: Value) -> bool:
    return value.python_type is np.ndarray and not isinstance(value, Opaque)


def is_none(value: Value) -> bool:
    return isinstance(value, Constant) and value.value is None


def with_leaves(template: Value, fresh: Iterator[SSAValue]) -> Value:
    """Returns a copy of `template` whose run-time parts are the next SSA values from `fresh`."""
    if isinstance(template, Scalar):
        return Scalar(template.type, next(fresh))
    if isinstance(template, ArrayValue):
        return ArrayValue(template.type, next(fresh), template.origin)
    if isinstance(template, TileValue):
        return TileValue(template.type, next(fresh))
    if isinstance(template, Group):
        return template.map(lambda item: with_leaves(item, fresh))
    return template


def number_type(value: Value) -> ScalarType | None:
    """Returns the type of a compile-time or run-time number, or None for any other value."""
    if isinstance(value, Scalar):
        return value.type
    return scalar_of_value(value.value) if isinstance(value, Constant) else None


def known_int(value: Value) -> int | None:
    """Returns a compile-time integer as an `int`, or None for any other value."""
    if isinstance(value, Constant) and isinstance(value.value, int | np.integer):
        return int(value.value)  # pyright: ignore
    return None


def tuple_items(value: Value) -> tuple[Value, ...] | None:
    """Returns the items of a tuple, a list or a named tuple, or None for any other value."""
    if isinstance(value, Tuple) or (isinstance(value, Struct) and issubclass(value.cls, tuple)):
        return value.items
    return None


def members_of(cls: type[enum.Enum]) -> list[enum.Enum]:
    """Returns the named members of an enum, without aliases."""
    return list({id(member): member for member in cls.__members__.values()}.values())


_SEQUENCES = {tuple: Tuple, list: List}


def from_python(value: Any) -> Value:
    """Wraps an immutable object that the compiler computed. Host objects need `Host.adopt`."""
    if group := _SEQUENCES.get(value.__class__):
        return group(tuple(map(from_python, value)))
    if isinstance(value, range | slice):
        parts: Any = (value.start, value.stop, value.step)  # pyright: ignore
        return (Range if isinstance(value, range) else Slice)(tuple(map(Constant, parts)))
    return Constant(value)


class NotKnownError(Exception):
    """A value is not wholly known at compile time."""


def to_python(value: Value) -> Any:
    """Returns the Python object for a compile-time value, or raises `NotKnownError`."""
    if isinstance(value, Constant):
        return value.value
    if isinstance(value, Tuple):
        return value.PYTHON_TYPE([to_python(item) for item in value.items])
    if isinstance(value, Range | Slice):
        return value.PYTHON_TYPE(*map(to_python, value.items))
    raise NotKnownError
