"""Counter-based random numbers: Philox 4x32-10, as published by Salmon and others in 2011.

A result depends only on `seed`, `counter` and `stream`, which are ints taken modulo 2**64, so there
is no state to keep. Give each thread its own `counter`, and each of its draws a different `stream`,
or let a `Generator` count the draws. All of this is plain Python, and also work outside a kernel.
"""

import math
from typing import Any

import numpy as np

from .compile_time import static_range

__all__ = ["Generator", "bits", "integer", "normal", "uniform"]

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


def _working_type(dtype: Any) -> Any:
    return np.float64 if np.dtype(dtype).itemsize == 8 else np.float32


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
    wide = _working_type(dtype)
    radius = np.sqrt(-2 * np.log(1 - _fraction(a, b, wide)))
    return np.dtype(dtype).type(radius * np.cos(math.tau * _fraction(c, d, wide)))


def integer(seed: Any, counter: Any, stream: Any = 0, *, below: Any) -> int:
    """Returns a random int from 0 to `below - 1`, uniform to within `below / 2**64`."""
    a, b, _, _ = bits(seed, counter, stream)
    return _below(below, a, b)


def _below(below: Any, high: Any, low: Any) -> int:
    if not _is_integer(below) or not 0 <= int(below) - 1 < 2**63 - 1:
        raise ValueError("`below` must be an int from 1 to 2**63 - 1")
    return int((np.uint64(high) << 32 | low) % np.uint64(below))


class Generator:
    """A sequence of random numbers for one `seed` and `counter`. Each draw advances it.

    It takes the words of `bits(seed, counter, 0)`, `bits(seed, counter, 1)` and so on in turn. In a
    kernel, make one in each thread, with the thread's index as its `counter`.
    """

    def __init__(self, seed: Any, counter: Any) -> None:
        if not (_is_integer(seed) and _is_integer(counter)):
            raise TypeError("a seed, a counter and a stream are integers")
        self._seed, self._counter = seed, counter
        self._taken = 0
        self._words = (np.uint32(0),) * 3

    def _word(self) -> Any:
        if self._taken % 4 == 0:
            word, a, b, c = bits(self._seed, self._counter, self._taken // 4)
        else:
            word, a, b = self._words
            c = b
        self._words, self._taken = (a, b, c), self._taken + 1
        return word

    def uniform(self, low: Any = 0, high: Any = 1, *, dtype: Any = np.float32) -> Any:
        """Returns a float that is uniform from `low` to `high`, by default in [0, 1)."""
        return np.dtype(dtype).type(low + (high - low) * self._unit(dtype))

    def _unit(self, dtype: Any) -> Any:
        _require_float(dtype)
        high = self._word()
        return _fraction(high, self._word() if np.dtype(dtype).itemsize == 8 else high, dtype)

    def normal(self, loc: Any = 0, scale: Any = 1, *, dtype: Any = np.float32) -> Any:
        """Returns a normally distributed float with mean `loc` and standard deviation `scale`."""
        _require_float(dtype)
        wide = _working_type(dtype)
        radius = np.sqrt(2 * self.exponential(dtype=wide))
        return np.dtype(dtype).type(loc + scale * radius * np.cos(math.tau * self._unit(wide)))

    def exponential(self, scale: Any = 1, *, dtype: Any = np.float32) -> Any:
        """Returns an exponentially distributed float with mean `scale`."""
        _require_float(dtype)
        return np.dtype(dtype).type(0 - scale * np.log(1 - self._unit(_working_type(dtype))))

    def integer(self, below: Any) -> int:
        """Returns an int from 0 to `below - 1`, uniform to within `below / 2**64`."""
        return _below(below, self._word(), self._word())

    def poisson(self, mean: Any) -> int:
        """Returns an int from the Poisson distribution with this mean, which is at most 1e15."""
        rate = float(mean)
        if not 0 <= rate <= 1e15:
            raise ValueError("the mean of a Poisson distribution must be from 0 to 1e15")
        if rate >= 10:
            return self._poisson_by_rejection(rate)
        count, term, rest = 0, math.exp(-rate), float(self.uniform(dtype=np.float64))
        while rest >= term > 0:  # it inverts the cumulative distribution
            count, rest = count + 1, rest - term
            term *= rate / count
            if count > rate and term < 2.0**-60:  # only rounding errors are left
                break
        return count

    def _poisson_by_rejection(self, rate: float) -> int:
        """The transformed rejection method with squeeze, which Hörmann published in 1993."""
        b = 0.931 + 2.53 * math.sqrt(rate)
        a = -0.059 + 0.02483 * b
        while True:
            u = float(self.uniform(dtype=np.float64)) - 0.5
            v = 1 - float(self.uniform(dtype=np.float64))
            edge = 0.5 - abs(u)
            if edge == 0 or (edge < 0.013 and v > edge):
                continue
            count = math.floor((2 * a / edge + b) * u + rate + 0.43)
            if edge >= 0.07 and v <= 0.9277 - 3.6224 / (b - 2):
                return count
            height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / edge**2 + b)
            if count >= 0 and math.log(height) <= _log_of_poisson(count, rate):
                return count


def _log_of_poisson(count: int, rate: float) -> float:
    """Returns the logarithm of a probability. For large counts, it avoids terms that cancel."""
    if count < 1000:
        return count * math.log(rate) - rate - math.lgamma(count + 1)
    excess = count - rate
    stirling = 0.5 * math.log(math.tau * count) + 1 / (12.0 * count)
    return excess - count * math.log1p(excess / rate) - stirling
