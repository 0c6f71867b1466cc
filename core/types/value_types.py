"""The types of run-time values: numbers, records and arrays."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import lru_cache
from typing import Any, Literal, TypeAlias, cast

import numpy as np

from ..forking import cached_property, lazy_import


@dataclass(frozen=True, eq=False)
class ScalarType:
    """A NumPy scalar type or, if `python`, the run-time form of a Python number.

    There is one instance of each, so they compare by identity.
    """

    name: str
    kind: Literal["b", "i", "u", "f", "c"]
    size: int
    python: bool = False

    @property
    def bits(self) -> int:
        """The width in bits."""
        return 8 * self.size

    @property
    def alignment(self) -> int:
        """The alignment that an atomic access needs. An array with less says so in its type."""
        return self.size

    @property
    def is_integer(self) -> bool:
        """Whether it is a signed or an unsigned integer. A bool is not."""
        return self.kind in "iu"

    @property
    def is_narrow_float(self) -> bool:
        """Whether it is a float of 8 or 16 bits, whose arithmetic is done in float32."""
        return self.kind == "f" and self.size < 4

    @property
    def strong(self) -> ScalarType:
        """The NumPy type that holds this type's values in memory, such as `int64` for `int`."""
        return _STRONG.get(self, self)

    @property
    def part(self) -> ScalarType:
        """The type of a complex number's real part."""
        return FLOAT if self.python else sized("f", self.size // 2)

    @cached_property
    def bounds(self) -> tuple[int, int]:
        """The least and greatest value of an integer or bool type."""
        if self.kind == "i":
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return 0, 1 if self.kind == "b" else (1 << self.bits) - 1

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        if self.name in ML_FLOATS:
            return np.dtype(getattr(lazy_import("ml_dtypes"), self.name))  # it is slow to import
        return np.dtype(self.strong.name)

    def __repr__(self) -> str:
        return self.name


BOOL = ScalarType("bool", "b", 1, python=True)
INT = ScalarType("int", "i", 8, python=True)
FLOAT = ScalarType("float", "f", 8, python=True)
COMPLEX = ScalarType("complex", "c", 16, python=True)
BOOL_ = ScalarType("bool_", "b", 1)
INT8, INT16, INT32, INT64 = (ScalarType(f"int{8 * n}", "i", n) for n in (1, 2, 4, 8))
UINT8, UINT16, UINT32, UINT64 = (ScalarType(f"uint{8 * n}", "u", n) for n in (1, 2, 4, 8))
FLOAT16, FLOAT32, FLOAT64 = (ScalarType(f"float{8 * n}", "f", n) for n in (2, 4, 8))
BFLOAT16 = ScalarType("bfloat16", "f", 2)
FLOAT8_E4M3FN, FLOAT8_E5M2 = (ScalarType(f"float8_{name}", "f", 1) for name in ("e4m3fn", "e5m2"))
COMPLEX64, COMPLEX128 = (ScalarType(f"complex{8 * n}", "c", n) for n in (8, 16))

_STRONG = {BOOL: BOOL_, INT: INT64, FLOAT: FLOAT64, COMPLEX: COMPLEX128}
_SIZED = {
    (t.kind, t.size): t
    for t in (
        *(BOOL_, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64),
        *(FLOAT16, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128),
    )
}
ML_FLOATS = {t.name: t for t in (BFLOAT16, FLOAT8_E4M3FN, FLOAT8_E5M2)}
"""The types whose dtypes come from the package ml_dtypes."""
SCALAR_TYPES = {t.name: t for t in (*_STRONG, *_SIZED.values())} | ML_FLOATS
VECTOR_BYTES = (4, 8, 16)
PYTHON_TYPES: dict[type, ScalarType] = {bool: BOOL, int: INT, float: FLOAT, complex: COMPLEX}


def sized(kind: str, size: int) -> ScalarType:
    """Returns the NumPy type of a dtype kind and a size in bytes."""
    return _SIZED[kind, size]  # pyright: ignore[reportArgumentType]


def scalar_of_dtype(dtype: np.dtype[Any]) -> ScalarType | None:
    """Returns the scalar type of `dtype`, or None if a device cannot hold it."""
    if not dtype.isnative:
        return None
    if found := _SIZED.get((dtype.kind, dtype.itemsize)):  # pyright: ignore[reportArgumentType]
        return found
    return ML_FLOATS.get(dtype.type.__name__)


def scalar_of_value(value: object) -> ScalarType | None:
    """Returns the type of a Python number or a NumPy scalar, or None for anything else."""
    if isinstance(value, np.generic):
        return scalar_of_dtype(cast(Any, value).dtype)
    return PYTHON_TYPES.get(type(value))


@dataclass(frozen=True)
class Field:
    """One field of a record. It is a small array if it has a `shape`."""

    name: str
    type: ElementType
    offset: int
    shape: tuple[int, ...] = ()


@dataclass(frozen=True)
class RecordType:
    """An element of a structured array. With a `cls`, elements are values of that class."""

    size: int
    alignment: int
    fields: tuple[Field, ...] = ()
    cls: type | None = None
    foreign: np.dtype[Any] | None = None
    """For a field of a dtype that no device can hold, that dtype. A kernel can only copy it."""

    @property
    def name(self) -> str:
        return self.cls.__name__ if self.cls else f"record{self.size}"


ElementType: TypeAlias = ScalarType | RecordType


class Space(StrEnum):
    """Where an array's elements live. `GENERIC` is global or shared, decided at run time."""

    GLOBAL = "global"
    SHARED = "shared"
    LOCAL = "local"
    GENERIC = "generic"


@dataclass(frozen=True)
class ArrayType:
    """What is known of an array at compile time.

    An extent of `None` is a run-time value. Along `unit_axis` elements are adjacent. `alignment`
    divides every element's address.
    """

    element: ElementType
    shape: tuple[int | None, ...]
    unit_axis: int | None
    alignment: int
    readonly: bool = False
    space: Space = Space.GLOBAL

    @classmethod
    def dense(cls, element: ElementType, shape: tuple[int, ...], space: Space) -> ArrayType:
        """Returns the type of a C-ordered array of known shape."""
        return cls(
            element, shape, len(shape) - 1 if shape else None, element.alignment, False, space
        )

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        """The size in bytes of an array whose shape is known."""
        return math.prod(extent or 0 for extent in self.shape) * self.element.size

    def widened_to_hold(self, other: ArrayType) -> ArrayType | None:
        """Returns the most specific type that describes arrays of both types, if there is one."""
        spaces = {self.space, other.space}
        if (self.element, self.ndim) != (other.element, other.ndim):
            return None
        if len(spaces) > 1 and Space.LOCAL in spaces:
            return None
        return replace(
            self,
            shape=tuple(
                a if a == b else None for a, b in zip(self.shape, other.shape, strict=True)
            ),
            unit_axis=self.unit_axis if self.unit_axis == other.unit_axis else None,
            alignment=min(self.alignment, other.alignment),
            readonly=self.readonly or other.readonly,
            space=self.space if len(spaces) == 1 else Space.GENERIC,
        )

    def __str__(self) -> str:
        axes = ", ".join(
            _axis_text(extent, axis == self.unit_axis, axis == self.ndim - 1)
            for axis, extent in enumerate(self.shape)
        )
        words = ["const"] * self.readonly + [self.space] * (self.space is not Space.GLOBAL)
        words.append(f"{'bool' if self.element is BOOL_ else self.element.name}[{axes}]")
        natural = self.element.alignment if isinstance(self.element, ScalarType) else None
        if self.alignment != natural:
            words.append(f"align {self.alignment}")
        return " ".join(words)


def holds_floats(type: object) -> bool:
    """Returns whether `type` is that of an array of floats, complex numbers or records."""
    return isinstance(type, ArrayType) and getattr(type.element, "kind", "f") in "fc"


def _axis_text(extent: int | None, is_unit: bool, is_last: bool) -> str:
    """A plain number means a unit stride on the last axis, and any stride on another."""
    if extent is None:
        return "::1" if is_unit else ":"
    return str(extent) if is_unit == is_last else f"{extent}::1" if is_unit else f"{extent}::"


ParameterType: TypeAlias = ScalarType | ArrayType


@lru_cache(maxsize=256)
def dense_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    """Returns the byte strides of a C-ordered array."""
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def alignment_of(*numbers: int, most: int) -> int:
    """Returns the largest power of two, at most `most`, that divides all the numbers."""
    return math.gcd(most, *numbers)
