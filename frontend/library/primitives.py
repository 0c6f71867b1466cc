"""Builtins that only the library calls."""

from typing import Any


def pair(real: Any, imag: Any) -> Any:
    """The complex number with these parts, which have one float type."""
    return real + 1j * imag
