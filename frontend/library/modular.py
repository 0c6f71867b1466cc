"""Modular arithmetic on Python ints, which gives Python's exact result with 64-bit operations.

Like `%` in a kernel, each function returns 0 for a modulus of 0.
"""

from typing import Any

import numpy as np

from .primitives import as_signed, as_unsigned

_HALF = 32
_LOW = (1 << _HALF) - 1


def add(a: int, b: int, modulus: int) -> int:
    return subtract(a, modulus - b % modulus, modulus)


def subtract(a: int, b: int, modulus: int) -> int:
    return (a % modulus - b % modulus) % modulus


def multiply(a: int, b: int, modulus: int) -> int:
    if modulus == 0:
        return 0
    high, low = _wide_product(_magnitude(a), _magnitude(b))
    rest = as_signed(_wide_remainder(high, low, _magnitude(modulus)))
    return (-rest if (a < 0) != (b < 0) else rest) % modulus


def power(base: int, exponent: int, modulus: int) -> int:
    """Returns `base**exponent % modulus`, or 0 for a negative exponent, like a negative shift."""
    result = int(exponent >= 0) % modulus
    while exponent > 0:
        if exponent & 1:
            result = multiply(result, base, modulus)
        base = multiply(base, base, modulus)
        exponent >>= 1
    return result


def can_scale(modulus: int, factor: int) -> bool:
    """Whether `modulus * factor` fits in int64, for a positive `factor`."""
    most = (2**63 - 1) // factor
    return -most <= modulus <= most


def scale(modulus: int, factor: int) -> int:
    return modulus * factor


def divide(rest: int, divisor: int, modulus: int) -> int:
    """Returns `x // divisor % modulus`, given `rest = x % (divisor * modulus)`."""
    return rest // divisor % modulus


def _magnitude(x: int) -> Any:
    return np.uint64(as_unsigned(abs(x)))


def _wide_product(a: Any, b: Any) -> tuple[Any, Any]:
    """Returns the high and the low 64 bits of the 128-bit product of two uint64 values."""
    middle = (a >> _HALF) * (b & _LOW) + ((a & _LOW) * (b & _LOW) >> _HALF)
    carry = (a & _LOW) * (b >> _HALF) + (middle & _LOW) >> _HALF
    return (a >> _HALF) * (b >> _HALF) + (middle >> _HALF) + carry, a * b


def _wide_remainder(high: Any, low: Any, divisor: Any) -> Any:
    """Returns `(high * 2**64 + low) % divisor`.

    It does long division in 32-bit digits, with the divisor scaled so that its top bit is set.
    """
    shift = np.uint64(as_unsigned(64 - divisor.bit_length()))
    scaled = divisor << shift
    rest = (high % divisor) << shift | low >> 64 - shift
    digits = low << shift
    rest = _bring_down(rest, digits >> _HALF, scaled)
    return _bring_down(rest, digits & _LOW, scaled) >> shift


def _bring_down(rest: Any, digit: Any, divisor: Any) -> Any:
    """Returns `(rest * 2**32 + digit) % divisor`, for a `rest` that is below the divisor."""
    estimate, top = divmod(rest, divisor >> _HALF)
    have, taken = top << _HALF | digit, estimate * (divisor & _LOW)
    if have >= taken:
        return have - taken
    # The estimate of the quotient was too large, by at most 2.
    missing = taken - have
    return divisor - missing if missing <= divisor else divisor - (missing - divisor)
