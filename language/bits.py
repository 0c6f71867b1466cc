"""The bits of numbers. Apart from `asm`, these also work outside a kernel."""

from typing import Any

import numpy as np

from .device_only import device_only


def bitcast(x: Any, dtype: Any) -> Any:
    """The number of type `dtype` that has the bits of `x`. Python numbers have 64 bits."""
    number = np.asarray(x)[()]
    if number.itemsize != np.dtype(dtype).itemsize:
        raise TypeError(f"{number.dtype} and {np.dtype(dtype)} differ in size: convert `x` first")
    return number.view(dtype)


def _unsigned(x: Any) -> tuple[int, int]:
    number = np.asarray(x)
    return int(number) % (1 << 8 * number.itemsize), 8 * number.itemsize


def leading_zeros(x: Any) -> int:
    """How many of an integer's highest bits are 0, out of all that its type has."""
    bits, width = _unsigned(x)
    return width - bits.bit_length()


def trailing_zeros(x: Any) -> int:
    """How many of an integer's lowest bits are 0; for 0, all that its type has."""
    bits, width = _unsigned(x)
    return (bits & -bits).bit_length() - 1 if bits else width


def asm(code: str, result: Any, *arguments: Any, pure: bool = False) -> Any:
    """Inline PTX, as in `fp.asm("brev.b32 %0, %1;", np.uint32, x)`. The CPU refuses it.

    `result` is a number type, a tuple of them, or None. `%0` and so on are the results and then the
    arguments, `%%` is `%`, and an array stands for its address. Code that is `pure` touches no
    memory, so it may be merged or dropped.
    """
    raise device_only("asm")
