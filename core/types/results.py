"""The type of what a function returns, as capture finds it for `fp.map` and its kin."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from .value_types import SCALAR_TYPES, ScalarType


class Members(NamedTuple):
    """A tuple, which has no names; or a struct, or a record, which has no class."""

    cls: type | None
    names: tuple[str, ...] | None
    types: tuple[ResultType, ...]


ResultType: TypeAlias = ScalarType | Members


def as_data(result: ResultType, reference: Callable[[type], Any]) -> Any:
    """What JSON can hold, given a way to refer to a class."""
    if isinstance(result, ScalarType):
        return result.name
    types = [as_data(each, reference) for each in result.types]
    return [[reference(result.cls)] if result.cls else [], result.names, types]


def from_data(data: Any, find: Callable[[Any], type]) -> ResultType:
    if isinstance(data, str):
        return SCALAR_TYPES[data]
    cls, names, types = data
    members = tuple(from_data(each, find) for each in types)
    return Members(find(*cls) if cls else None, None if names is None else tuple(names), members)
