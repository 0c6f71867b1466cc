"""Builtins that only the library calls."""

from typing import Any


def pair(real: Any, imag: Any) -> Any:
    """The complex number with these parts, which have one float type."""
    return real + 1j * imag


def lane() -> int:
    """`fp.warp.lane`."""
    raise NotImplementedError


def ballot(mask: int, p: Any) -> int:
    """`kernel.warp.ballot`, with a mask that has been checked."""
    raise NotImplementedError


def take(mask: int, v: Any, lane: int) -> Any:
    """`kernel.warp.shuffle`, of every number in `v`."""
    raise NotImplementedError


def slots_like(v: Any, count: int) -> Any:
    """Shared arrays that together hold `count` values like `v`."""
    raise NotImplementedError


def put(slots: Any, i: int, v: Any) -> None:
    raise NotImplementedError


def get(slots: Any, i: int, like: Any) -> Any:
    raise NotImplementedError
