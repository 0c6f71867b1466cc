"""Functions of integers and floats, with the results of NumPy or of Python's `math`.

The operands of each function have the same type.
"""

import math
from typing import Any

import numpy as np

from .primitives import fused


def floor_divide(a: Any, b: Any) -> Any:
    # `floor(a / b)` would be wrong where the quotient rounds up to an integer.
    rest = np.fmod(a, b)
    quotient = (a - rest) / b
    if rest != 0 and (rest < 0) != (b < 0):
        quotient -= 1
    if b == 0:
        return a / b
    if quotient == 0:
        return np.copysign(quotient, a / b)
    whole = np.floor(quotient)
    return whole + 1 if quotient - whole > 0.5 else whole


def remainder(a: Any, b: Any) -> Any:
    rest = np.fmod(a, b)
    if rest == 0:
        return np.copysign(rest, b)
    return rest + b if (rest < 0) != (b < 0) else rest


def integer_power(base: Any, exponent: Any) -> Any:
    result = base.dtype.type(1)
    while exponent > 0:
        if exponent & 1:
            result *= base
        base *= base
        exponent >>= 1
    return result


def sign(x: Any) -> Any:
    if x != x:
        return x
    return x.dtype.type(x > 0) - x.dtype.type(x < 0)


def square(x: Any) -> Any:
    return x * x


def reciprocal(x: Any) -> Any:
    return 1 / x


def heaviside(x: Any, at_zero: Any) -> Any:
    if x == 0:
        return at_zero
    return x if x != x else x.dtype.type(x > 0)


def gcd(a: Any, b: Any) -> Any:
    # Unsigned, since the least signed integer has no absolute value.
    x, y = _magnitude(a), _magnitude(b)
    while y != 0:
        x, y = y, x % y
    return a.dtype.type(x)


def lcm(a: Any, b: Any) -> Any:
    return a.dtype.type(_magnitude(a) // _magnitude(gcd(a, b)) * _magnitude(b))


def python_gcd(a: int, b: int) -> int:
    """Implements `math.gcd`. A result of 2**63 wraps to -2**63, which has the same divisors."""
    return int(gcd(np.int64(a), np.int64(b)))


def python_lcm(a: int, b: int) -> int:
    """Implements one step of `math.lcm`, and returns -1 if the result overflows int64.

    If `a` is the -1 of an earlier step, the result is -1 too, unless `b` is 0.
    """
    if a == 0 or b == 0:
        return 0
    x, y = np.uint64(np.int64(a)), _magnitude(np.int64(b))
    factor = x // gcd(x, y)
    return -1 if factor > (2**63 - 1) // y else int(np.int64(factor * y))


def _magnitude(x: Any) -> Any:
    return -np.uint64(x) if x < 0 else np.uint64(x)


def logaddexp(a: Any, b: Any) -> Any:
    if a == b:
        return a + 0.6931471805599453
    return np.maximum(a, b) + np.log1p(np.exp(-abs(a - b)))


def logaddexp2(a: Any, b: Any) -> Any:
    if a == b:
        return a + 1
    return np.maximum(a, b) + np.log1p(np.exp2(-abs(a - b))) * 1.4426950408889634


def round_to(x: Any, digits: int) -> Any:
    """Implements `round(x, digits)`."""
    if digits >= 0:
        return np.rint(x * 10.0**digits) / 10.0**digits
    return np.rint(x / 10.0**-digits) * 10.0**-digits


def is_close(a: Any, b: Any, relative: Any, absolute: Any) -> bool:
    """Implements `math.isclose`."""
    if a == b:
        return True
    gap = abs(a - b)
    return bool(gap < np.inf and (gap <= relative * max(abs(a), abs(b)) or gap <= absolute))


def integer_root(n: int) -> int:
    """Implements `math.isqrt`."""
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = int(np.sqrt(np.float64(n)))
    return root - 1 if np.uint64(root) * np.uint64(root) > n else root


def factorial(n: int) -> int:
    if n < 0:
        raise ValueError("factorial() not defined for negative values")
    if n > 20:
        raise OverflowError(f"factorial({n}) does not fit in 64 signed bits")
    product = 1
    for k in range(2, n + 1):
        product *= k
    return product


def split_exponent(x: Any) -> tuple[Any, int]:
    """Implements `math.frexp`."""
    if x == 0 or not np.isfinite(x):
        return x, 0
    exponent = int(np.floor(np.log2(abs(np.float64(x))))) + 1
    fraction = np.ldexp(x, np.int32(-exponent))
    # The logarithm may have rounded across a power of two.
    if abs(fraction) < 0.5:
        return fraction * 2, exponent - 1
    if abs(fraction) >= 1:
        return fraction / 2, exponent + 1
    return fraction, exponent


def split_whole(x: Any) -> tuple[Any, Any]:
    """Implements `math.modf`."""
    whole = np.trunc(x)
    return np.copysign(0 if np.isinf(x) else x - whole, x), whole


def is_whole(x: Any) -> Any:
    """Implements `float.is_integer`."""
    return np.isfinite(x) and np.trunc(x) == x


def clip(x: Any, low: Any, high: Any) -> Any:
    raised = np.positive(x) if low is None else np.maximum(x, low)
    return raised if high is None else np.minimum(raised, high)


def angle(z: Any) -> Any:
    return np.arctan2(z.imag, z.real)


def round_exactly(x: float, digits: int) -> float:
    """Implements `round` of a Python float, which rounds the float's exact value.

    The power of ten is exact, so a fused product gives the error of scaling, which decides a tie.
    """
    scale = 10.0 ** abs(digits)
    scaled = x * scale if digits >= 0 else x / scale
    if not abs(scaled) < 2.0**53:  # the digit lies beyond the float's precision
        return x
    error = fused(x, scale, -scaled) if digits >= 0 else fused(-scaled, scale, x)
    whole = float(np.rint(scaled))
    if abs(scaled - whole) == 0.5 and error:
        whole = math.copysign(scaled + math.copysign(0.5, error), x)
    return whole / scale if digits >= 0 else whole * scale
