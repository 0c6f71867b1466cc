"""Compile-time parameters and unrolled loops."""

from typing import Annotated, TypeAlias, TypeVar

from ..core.abi.call_signature import KNOWN_AT_COMPILE_TIME

T = TypeVar("T")

Const: TypeAlias = Annotated[T, KNOWN_AT_COMPILE_TIME]
"""`n: fp.Const[int]` makes a parameter a compile-time value. Each value is compiled separately."""


def static_range(start: int, stop: int | None = None, step: int = 1, /) -> range:
    """Like `range`, but a loop over it is unrolled, and its variable is a compile-time value."""
    return range(0, start, step) if stop is None else range(start, stop, step)
