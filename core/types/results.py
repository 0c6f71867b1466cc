"""The result type of a user's function, which capture finds for `fp.map` and other algorithms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from .value_types import SCALAR_TYPES, ScalarType


class Members(NamedTuple):
    """A struct (with `cls` and `names`), a record (with only `names`) or a tuple (with neither).

    The rows of a small array have `np.ndarray` as their `cls`, and no `names`.
    """

    cls: type | None
    names: tuple[str, ...] | None
    types: tuple[ResultType, ...]


ResultType: TypeAlias = ScalarType | Members


def as_data(result: ResultType, reference: Callable[[type], Any]) -> Any:
    """Returns the type as JSON data. `reference` turns a class into such data."""
    if isinstance(result, ScalarType):
        return result.name
    types = [as_data(each, reference) for each in result.types]
    return [[reference(result.cls)] if result.cls else [], result.names, types]


def from_data(data: Any, find: Callable[[Any], type]) -> ResultType:
    """The inverse of `as_data`. `find` turns a reference back into its class."""
    if isinstance(data, str):
        return SCALAR_TYPES[data]
    cls, names, types = data
    members = tuple(from_data(each, find) for each in types)
    return Members(find(*cls) if cls else None, None if names is None else tuple(names), members)
