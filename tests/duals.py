"""Dual numbers, which give the derivatives of a function as CPython runs it."""

import math
import operator
from types import SimpleNamespace

import numpy as np


class Dual:
    """A float, with its derivative by each input."""

    __array_priority__ = -1

    def __init__(self, value, slope):
        self.value, self.slope = float(value), slope

    def _chain(self, value, factor):
        return Dual(value, factor * self.slope)

    def __neg__(self):
        return self._chain(-self.value, -1.0)

    def __abs__(self):
        return self._chain(abs(self.value), np.sign(self.value))

    def __pow__(self, n):
        return self._chain(self.value**n, n * self.value ** (n - 1))

    def __float__(self):
        return self.value


def parts(x):
    return (x.value, x.slope) if isinstance(x, Dual) else (float(x), 0.0)


def _add_operator(name, rule):
    def forward(a, b):
        return NotImplemented if isinstance(b, np.ndarray) else Dual(*rule(*parts(a), *parts(b)))

    setattr(Dual, f"__{name}__", forward)
    setattr(Dual, f"__r{name}__", lambda b, a: Dual(*rule(*parts(a), *parts(b))))


_add_operator("add", lambda a, da, b, db: (a + b, da + db))
_add_operator("sub", lambda a, da, b, db: (a - b, da - db))
_add_operator("mul", lambda a, da, b, db: (a * b, da * b + a * db))
_add_operator("truediv", lambda a, da, b, db: (a / b, (da - a / b * db) / b))
for _test in (operator.lt, operator.le, operator.gt, operator.ge):
    setattr(Dual, f"__{_test.__name__}__", lambda a, b, test=_test: test(a.value, float(b)))


def _lifted(function, derivative):
    def call(x):
        value, slope = parts(x)
        return Dual(function(value), derivative(value) * slope)

    return call


def _of_two(function, derivatives):
    def call(a, b):
        (x, dx), (y, dy) = parts(a), parts(b)
        by_x, by_y = derivatives(x, y)
        return Dual(function(x, y), by_x * dx + by_y * dy)

    return call


MATH = SimpleNamespace(
    sin=_lifted(math.sin, math.cos),
    cos=_lifted(math.cos, lambda x: -math.sin(x)),
    tanh=_lifted(math.tanh, lambda x: 1 / math.cosh(min(abs(x), 300)) ** 2),
    atan=_lifted(math.atan, lambda x: 1 / (1 + x * x)),
    erf=_lifted(math.erf, lambda x: 2 / math.sqrt(math.pi) * math.exp(-x * x)),
    exp=_lifted(math.exp, math.exp),
    log=_lifted(math.log, lambda x: 1 / x),
    sqrt=_lifted(math.sqrt, lambda x: 0.5 / math.sqrt(x)),
    hypot=_of_two(math.hypot, lambda x, y: (x / math.hypot(x, y), y / math.hypot(x, y))),
    atan2=_of_two(math.atan2, lambda y, x: (x / (x * x + y * y), -y / (x * x + y * y))),
    pow=_of_two(math.pow, lambda x, y: (y * x ** (y - 1), x**y * math.log(x))),
)
"""Stands in for the module `math`."""


def as_inputs(arrays):
    """Returns arrays of duals, in which each element is an input of its own."""
    basis = iter(np.eye(sum(array.size for array in arrays)))
    return [
        np.array([Dual(x, next(basis)) for x in array.flat], object).reshape(array.shape)
        for array in arrays
    ]


def gradient(outputs, seeds, like):
    """Returns the gradient of the seeded sum of arrays of duals, as arrays with shapes `like`."""
    total = np.zeros(sum(array.size for array in like))
    for output, seed in zip(outputs, seeds, strict=True):
        for x, weight in zip(output.flat, seed.flat, strict=True):
            total += weight * parts(x)[1]
    pieces = np.split(total, np.cumsum([array.size for array in like])[:-1])
    return [piece.reshape(array.shape) for piece, array in zip(pieces, like, strict=True)]
