"""NumPy's ufuncs on complex numbers. The arguments of each function have the same type."""

from typing import Any

import numpy as np

from .primitives import pair

UFUNCS = (
    *("add", "subtract", "multiply", "divide", "negative", "conjugate", "absolute", "power"),
    *("equal", "not_equal", "isnan", "isinf", "isfinite"),
    *("sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tan", "sinh", "cosh", "tanh"),
)


def add(a: Any, b: Any) -> Any:
    return pair(a.real + b.real, a.imag + b.imag)


def subtract(a: Any, b: Any) -> Any:
    return pair(a.real - b.real, a.imag - b.imag)


def multiply(a: Any, b: Any) -> Any:
    return pair(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def divide(a: Any, b: Any) -> Any:
    # Smith's method, which does not overflow where the result would not.
    if abs(b.real) >= abs(b.imag):
        if b.real == 0:
            return pair(a.real / abs(b.real), a.imag / abs(b.real))
        ratio = b.imag / b.real
        scale = 1 / (b.real + b.imag * ratio)
        return pair((a.real + a.imag * ratio) * scale, (a.imag - a.real * ratio) * scale)
    ratio = b.real / b.imag
    scale = 1 / (b.imag + b.real * ratio)
    return pair((a.real * ratio + a.imag) * scale, (a.imag * ratio - a.real) * scale)


def negative(z: Any) -> Any:
    return pair(-z.real, -z.imag)


def conjugate(z: Any) -> Any:
    return pair(z.real, -z.imag)


def absolute(z: Any) -> Any:
    return np.hypot(z.real, z.imag)


def equal(a: Any, b: Any) -> Any:
    return (a.real == b.real) & (a.imag == b.imag)


def not_equal(a: Any, b: Any) -> Any:
    return (a.real != b.real) | (a.imag != b.imag)


def isnan(z: Any) -> Any:
    return np.isnan(z.real) | np.isnan(z.imag)


def isinf(z: Any) -> Any:
    return np.isinf(z.real) | np.isinf(z.imag)


def isfinite(z: Any) -> Any:
    return np.isfinite(z.real) & np.isfinite(z.imag)


def power(a: Any, b: Any) -> Any:
    one = a.dtype.type(1)
    if b == 0:
        return one
    if a == 0:
        return one * (0 if b.real > 0 else complex(np.nan, np.nan))
    if b.imag != 0 or b.real != np.rint(b.real) or abs(b.real) >= 100:
        return exp(b * log(a))
    # A small integer power is computed by repeated squaring, which avoids `exp` and `log`.
    count = int(abs(b.real))
    while count & 1 == 0:
        a, count = a * a, count >> 1
    result = a
    while count := count >> 1:
        a *= a
        if count & 1:
            result *= a
    return one / result if b.real < 0 else result


def sqrt(z: Any) -> Any:
    if np.isinf(z.imag):
        return pair(abs(z.imag), z.imag)
    if z == 0:
        return pair(abs(z.real), z.imag)
    larger = np.sqrt(abs(z.real) / 2 + np.hypot(z.real / 2, z.imag / 2))
    smaller = abs(z.imag) / (2 * larger)
    if z.real >= 0:
        return pair(larger, np.copysign(smaller, z.imag))
    return pair(smaller, np.copysign(larger, z.imag))


def exp(z: Any) -> Any:
    size = np.exp(z.real)
    return pair(size * np.cos(z.imag), z.imag if z.imag == 0 else size * np.sin(z.imag))


def log(z: Any) -> Any:
    return pair(np.log(absolute(z)), np.arctan2(z.imag, z.real))


def log2(z: Any) -> Any:
    return _scaled(log(z), 1.4426950408889634)


def log10(z: Any) -> Any:
    return _scaled(log(z), 0.4342944819032518)


def _scaled(z: Any, factor: float) -> Any:
    return pair(z.real * factor, z.imag * factor)


def sinh(z: Any) -> Any:
    imag = z.imag if z.imag == 0 else np.cosh(z.real) * np.sin(z.imag)
    return pair(np.sinh(z.real) * np.cos(z.imag), imag)


def cosh(z: Any) -> Any:
    imag = z.imag * np.copysign(1, z.real) if z.imag == 0 else np.sinh(z.real) * np.sin(z.imag)
    return pair(np.cosh(z.real) * np.cos(z.imag), imag)


def tanh(z: Any) -> Any:
    # Written in tanh and tan, so that a large real part does not overflow.
    a, b, c = np.tanh(z.real), np.tan(z.imag), 1 / np.cosh(z.real)
    scale = 1 + a * a * b * b
    return pair(a * (1 + b * b) / scale, b * c * c / scale)


def sin(z: Any) -> Any:
    w = sinh(pair(-z.imag, z.real))
    return pair(w.imag, -w.real)


def cos(z: Any) -> Any:
    return cosh(pair(-z.imag, z.real))


def tan(z: Any) -> Any:
    w = tanh(pair(-z.imag, z.real))
    return pair(w.imag, -w.real)
