"""Builtins that only the library and the kernels of `fencepost.algorithms` call."""

from collections.abc import Callable
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])
IN_BOUNDS = "__fencepost_in_bounds__"


def pair(real: Any, imag: Any) -> Any:
    """The complex number with these parts, which have one float type."""
    raise NotImplementedError


def as_unsigned(x: int) -> Any:
    """An int whose true value is from 0 to 2**64 - 1, though it may have wrapped, as `np.uint64`.

    A compile-time int has not wrapped, and stays as it is.
    """
    raise NotImplementedError


def as_signed(x: Any) -> int:
    """The inverse of `as_unsigned`."""
    raise NotImplementedError


def advance(start: int, count: Any, step: int) -> int:
    """`start + count * step`, where that fits in int64 although the product may not."""
    raise NotImplementedError


def fused(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, rounded once."""
    raise NotImplementedError


def choose(condition: Any, then: Any, otherwise: Any) -> Any:
    """`then if condition else otherwise`, with no branch."""
    raise NotImplementedError


def address(array: Any) -> int:
    """The address of an array's first element, in its own address space."""
    raise NotImplementedError


def lane() -> int:
    """`fp.warp.lane`."""
    raise NotImplementedError


def every_lane() -> int:
    """The mask of a whole warp, at compile time."""
    raise NotImplementedError


def ballot(mask: int, p: Any) -> int:
    """`kernel.warp.ballot`, with a mask that has been checked."""
    raise NotImplementedError


def take(mask: int, v: Any, lane: int) -> Any:
    """`kernel.warp.shuffle`, of every number in `v`."""
    raise NotImplementedError


def abandon() -> None:
    """Ends the thread and records nothing. Another thread must have raised an exception."""
    raise NotImplementedError


def slots_like(v: Any, count: int) -> Any:
    """Shared arrays that together hold `count` values like `v`."""
    raise NotImplementedError


def put(slots: Any, i: int, v: Any) -> None:
    raise NotImplementedError


def get(slots: Any, i: int, like: Any) -> Any:
    raise NotImplementedError


def note_result(function: Any, *arguments: Any) -> None:
    """Puts the type of `function(*arguments)` in the kernel's interface, and runs nothing."""
    raise NotImplementedError


def as_element(value: Any, dtype: Any) -> Any:
    """What an array of this dtype would give back for `value`; never a reference."""
    raise NotImplementedError


def in_bounds(function: _F) -> _F:
    """Promises that a function's own indices are in range, and negative only where constant.

    It is compiled as with `checked=False`. What it calls is not, so it must call no builtin that
    a user chose.
    """
    setattr(function, IN_BOUNDS, True)
    return function
