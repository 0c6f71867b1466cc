"""Bit-level operations and inline assembly. Apart from `asm`, these also work outside a kernel."""

from typing import Any

import numpy as np

from .device_only import device_only


def bitcast(x: Any, dtype: Any) -> Any:
    """Returns the number of type `dtype` that has the bits of `x`. Python numbers have 64 bits."""
    number = np.asarray(x)[()]
    if number.itemsize != np.dtype(dtype).itemsize:
        raise TypeError(f"{number.dtype} and {np.dtype(dtype)} differ in size: convert `x` first")
    return number.view(dtype)


def _unsigned(x: Any) -> tuple[int, int]:
    """Returns the bits of an integer as a non-negative int, and the width of its type."""
    number = np.asarray(x)
    return int(number) % (1 << 8 * number.itemsize), 8 * number.itemsize


def leading_zeros(x: Any) -> int:
    """Counts the zero bits above an integer's highest set bit. For 0, that is its type's width."""
    bits, width = _unsigned(x)
    return width - bits.bit_length()


def trailing_zeros(x: Any) -> int:
    """Counts the zero bits below an integer's lowest set bit. For 0, that is its type's width."""
    bits, width = _unsigned(x)
    return (bits & -bits).bit_length() - 1 if bits else width


def asm(code: str, result: Any, *arguments: Any, pure: bool = False) -> Any:
    """Runs inline PTX, as in `fp.asm("brev.b32 %0, %1;", np.uint32, x)`, on NVIDIA targets only.

    `result` is a number type, a tuple of them, or None. In `code`, `%0`, `%1` and so on name the
    results and then the arguments, and `%%` is `%`. An array argument is passed as its address.
    `pure=True` promises that the code touches no memory, so the compiler may merge or delete it.
    """
    raise device_only("asm")
