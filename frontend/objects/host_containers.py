"""Converts the lists, dicts, sets and NumPy arrays of the host that a kernel only reads.

Each launch checks their contents, so a change in place is noticed.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from ...core import limits
from ...core.host.reads import Expectation, Read, ReadLog, Step
from ...core.host.steps import keys_text, snapshot
from ...core.types.value_types import scalar_of_dtype, scalar_of_value
from ...dialects.builder import Builder
from ..origins import Keeper, Origin
from ..values import (
    Deferred,
    Dict,
    List,
    Opaque,
    Set,
    SmallArray,
    Value,
    from_python,
    with_origins,
)
from .tables import constant_array, table

TOO_LARGE = (
    f"with it, the argument has more than {limits.VALUE_SIZE} members",
    "use `fp.asarray(...)` for many numbers",
)
_LONGEST_BY_ITEM = 16


class Converter(Protocol):
    """What this file needs of the converter in `host.py`."""

    ir: Builder
    size: int
    is_argument: bool
    is_compile_time: bool

    @property
    def host(self) -> ReadLog: ...

    def value(self, found: Any, read: Read | None, path: str, depth: int) -> Value: ...

    def item(self, found: Any, read: Read | None, path: str, key: Any, depth: int) -> Value: ...

    def again(self, ir: Builder) -> Converter: ...


def of_the_host(value: Value) -> Value:
    """Marks the mutable objects in `value` as the host's, which a kernel cannot change."""
    return with_origins(value, lambda old: old.origin or Origin(keeper=Keeper.HOST))


def deferred(c: Converter, path: str, cls: type, convert: Callable[[Converter], Value]) -> Deferred:
    """Returns a value that is converted, and checked by launches, only if the kernel uses it."""
    reason = "it is inside another object, which is passed as a whole"
    help = "take it out of that object first, by a name, an attribute or an index"
    return Deferred(path, cls, reason, help, lambda ir: of_the_host(convert(c.again(ir))))


def _watch(c: Converter, read: Read | None, step: Step, path: str, found: Any) -> None:
    c.host.expect(c.host.follow(read, step, None, path, found), Expectation.VALUE, found)


def _numbers_in(found: Any, depth: int = 0) -> int | None:
    """Counts the members of nested lists and tuples, or returns None if they hold other things."""
    if type(found) not in (list, tuple) or depth > limits.VALUE_DEPTH:
        return 0 if scalar_of_value(found) else None
    total = len(found)
    for part in found:
        if total > limits.VALUE_SIZE:
            break
        if (count := _numbers_in(part, depth + 1)) is None:
            return None
        total += count
    return total


def list_value(c: Converter, found: list[Any], read: Read | None, path: str, depth: int) -> Value:
    count = _numbers_in(found)
    if max(count or 0, len(found)) > limits.VALUE_SIZE:
        return Opaque(path, list, TOO_LARGE[0], "use a NumPy array for many numbers")
    if (count or 0) > _LONGEST_BY_ITEM and not c.is_argument:
        _watch(c, read, Step.SNAPSHOT, path, snapshot(found))
        return from_python(found)
    _watch(c, read, Step.LENGTH, path, len(found))
    return List(tuple([c.item(found, read, path, i, depth) for i in range(len(found))]))


def _is_key(key: Any) -> bool:
    if type(key) is tuple:
        return all(map(_is_key, key))  # pyright: ignore[reportUnknownArgumentType]
    return (
        key is None or type(key) is str or isinstance(key, enum.Enum) or bool(scalar_of_value(key))
    )


def _refuse_keys(found: Any, path: str) -> Opaque | None:
    cls: type = found.__class__
    if len(found) > limits.VALUE_SIZE:
        return Opaque(path, cls, *TOO_LARGE)
    if all(map(_is_key, found)):
        return None
    reason = "a kernel takes only numbers, strings, enum members and tuples of those as keys"
    return Opaque(path, cls, reason, "use such keys")


def set_value(c: Converter, found: Any, read: Read | None, path: str, depth: int) -> Value:
    if refusal := _refuse_keys(found, path):
        return refusal
    _watch(c, read, Step.KEYS, path, keys_text(found))
    return Set(tuple(map(from_python, found)), found.__class__)


def dict_value(c: Converter, found: Any, read: Read | None, path: str, depth: int) -> Value:
    if refusal := _refuse_keys(found, path):
        return refusal
    _watch(c, read, Step.KEYS, path, keys_text(found))
    c.host.portable &= all(type(key) in (str, int, float) for key in found)  # a plan is JSON

    def entry(key: Any) -> Value:
        cls: type = found[key].__class__
        return deferred(c, f"{path}[{key!r}]", cls, lambda c: c.item(found, read, path, key, depth))

    return Dict(tuple(map(entry, found)), tuple(found))


def can_be_table(c: Converter, found: Any) -> bool:
    """Whether a NumPy array is small enough for a GPU to get it with the code or the parameters."""
    if type(found) is not np.ndarray:
        return False
    array: Any = found
    return _is_passed(c, array) if c.is_argument else array.nbytes <= limits.TABLE_BYTES


def _is_passed(c: Converter, array: Any) -> bool:
    is_small = 0 < array.size <= limits.PASSED_ELEMENTS and array.ndim
    return bool(is_small and scalar_of_dtype(array.dtype) and not c.is_compile_time)


def array_value(c: Converter, found: Any, read: Read, path: str) -> Value:
    """Converts an array that `can_be_table`. Its elements become constants or parameters."""
    host, element = c.host, scalar_of_dtype(found.dtype)
    host.expect(read, Expectation.TYPE, np.ndarray)
    if element and _is_passed(c, found):
        shape = host.read(read, Step.ATTRIBUTE, "shape", f"{path}.shape", found.shape)
        _watch(c, shape, Step.LENGTH, shape.path, found.ndim)
        for axis, n in enumerate(found.shape):
            host.expect(host.read(shape, Step.ITEM, axis, shape.path, n), Expectation.VALUE, n)
        flat = host.read(read, Step.ATTRIBUTE, "flat", f"{path}.flat", found.flat)
        items = [c.item(found.flat, flat, flat.path, i, 0) for i in range(found.size)]
        return of_the_host(SmallArray(tuple(items), found.shape, element))
    _watch(c, read, Step.SNAPSHOT, path, snapshot(found))
    if element and found.ndim and found.size <= limits.SMALL_ARRAY:
        return of_the_host(constant_array(found))
    return table(c.ir, found, path)
