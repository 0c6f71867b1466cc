"""Counter-based random numbers: Philox 4x32-10, as published by Salmon and others in 2011.

A result depends only on `seed`, `counter` and `stream`, which are ints taken modulo 2**64, so there
is no state to keep. Give each thread its own `counter`, and each of its draws a different `stream`.
These functions are plain Python, and also work outside a kernel.
"""

import math
from typing import Any

import numpy as np

from .compile_time import static_range

__all__ = ["bits", "integer", "normal", "uniform"]

_LOW = 0xFFFFFFFF


def _is_integer(x: Any) -> bool:
    return isinstance(x, (int, np.integer))


def _halves(x: Any) -> tuple[Any, Any]:
    """Returns the low and the high 32 bits of an integer, each as a uint64."""
    if not _is_integer(x):
        raise TypeError("a seed, a counter and a stream are integers")
    if isinstance(x, int):
        return np.uint64(x & _LOW), np.uint64(x >> 32 & _LOW)
    return np.uint64(x) & _LOW, np.uint64(x) >> 32


def bits(seed: Any, counter: Any, stream: Any = 0) -> tuple[Any, Any, Any, Any]:
    """Returns four independent random uint32 values."""
    (key0, key1), (a, b), (c, d) = _halves(seed), _halves(counter), _halves(stream)
    for _ in static_range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = second >> 32 ^ b ^ key0, second & _LOW, first >> 32 ^ d ^ key1, first & _LOW
        key0, key1 = key0 + 0x9E3779B9 & _LOW, key1 + 0xBB67AE85 & _LOW
    return np.uint32(a), np.uint32(b), np.uint32(c), np.uint32(d)


def _fraction(high: Any, low: Any, dtype: Any) -> Any:
    """Turns two random words into a float in [0, 1), with as many bits as `dtype` holds exactly."""
    kind = np.dtype(dtype).type
    precision = np.finfo(dtype).nmant + 1
    if precision <= 32:
        return kind(np.float32(high >> 32 - precision) * 2.0**-precision)
    return kind((np.uint64(high) << 32 | low) >> 64 - precision) * 2.0**-precision


def _require_float(dtype: Any) -> None:
    if np.dtype(dtype).kind != "f":
        raise TypeError("`dtype` must be float16, float32 or float64")


def uniform(seed: Any, counter: Any, stream: Any = 0, dtype: Any = np.float32) -> Any:
    """Returns a random float that is uniform in [0, 1)."""
    _require_float(dtype)
    a, b, _, _ = bits(seed, counter, stream)
    return _fraction(a, b, dtype)


def normal(seed: Any, counter: Any, stream: Any = 0, dtype: Any = np.float32) -> Any:
    """Returns a normally distributed float with mean 0 and standard deviation 1.

    Its last bits depend on the device's `log` and `cos`.
    """
    _require_float(dtype)
    a, b, c, d = bits(seed, counter, stream)
    wide = np.float64 if np.dtype(dtype).itemsize == 8 else np.float32
    radius = np.sqrt(-2 * np.log(1 - _fraction(a, b, wide)))
    return np.dtype(dtype).type(radius * np.cos(math.tau * _fraction(c, d, wide)))


def integer(seed: Any, counter: Any, stream: Any = 0, *, below: Any) -> int:
    """Returns a random int from 0 to `below - 1`, uniform to within `below / 2**64`."""
    if not _is_integer(below) or not 0 <= int(below) - 1 < 2**63 - 1:
        raise ValueError("`below` must be an int from 1 to 2**63 - 1")
    a, b, _, _ = bits(seed, counter, stream)
    return int((np.uint64(a) << 32 | b) % np.uint64(below))
