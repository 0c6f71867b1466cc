"""The ten benchmark problems: each kernel's data and grid, and the answer according to NumPy."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import fencepost as fp


@dataclass
class Problem:
    grid: object
    block: object
    arguments: tuple
    """The kernel's arguments, as NumPy scalars and arrays. Outputs hold their initial values."""
    size: int
    """The problem size, which the CUDA C++ and Triton kernels take as a last argument."""
    expected: dict
    """Each output's expected values, or just the first of them, by its position in `arguments`."""
    tolerance: float = 0.0
    seen_as: Callable = lambda array: array
    """Converts an output to the form in which it is compared with `expected`."""
    starts_afresh: bool = False
    """Whether each timed launch clears its output first, since it would otherwise do less work."""


def floats(shape, low=0.0, high=1.0, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32) * (high - low) + low


def saxpy(n=1 << 27):
    x, y = floats((2, n))
    return Problem(n // 256, 256, (np.float32(2.5), x, y), n, {2: 2.5 * x + y}, 1e-6)


def stencil(n=8192):
    u, out, expected = floats((n, n)), *np.zeros((2, n, n), np.float32)
    expected[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return Problem((n // 32, n // 8), (32, 8), (u, out), n, {1: expected}, 1e-6)


def transpose(n=8192):
    a = floats((n, n))
    return Problem((n // 32, n // 32), (32, 8), (a, np.zeros_like(a)), n, {1: a.T})


def matrix_product(n=4096):
    a, b = floats((2, n, n))
    return Problem((n // 32, n // 32), (32, 32), (a, b, np.zeros_like(a)), n, {2: a @ b}, 1e-4)


def warp_reduction(n=1 << 28):
    x = floats(n)
    total = np.float32([x.sum(dtype=np.float64)])
    return Problem(max(1, n >> 17), 256, (x, np.zeros(1, np.float32)), n, {1: total}, 1e-4)


def histogram(n=1 << 28):
    data = np.frombuffer(bytearray(np.random.default_rng(0).bytes(n)), np.uint8)
    counts = sum(np.bincount(part, minlength=256) for part in data.reshape(256, -1))
    return Problem(max(1, n >> 17), 256, (data, np.zeros(256, np.int32)), n, {1: counts})


def black_scholes(n=1 << 26):
    s, k, t = floats(n, 5, 30), floats(n, 1, 100, 1), floats(n, 0.25, 10, 2)
    rate, volatility = np.float32(0.02), np.float32(0.3)
    arguments = s, k, t, rate, volatility, *np.zeros((2, n), np.float32)
    s, k, t = (each[:100_000].astype(np.float64) for each in (s, k, t))
    spread, discounted = volatility * np.sqrt(t), k * np.exp(-rate * t)
    d1 = (np.log(s / k) + (rate + volatility**2 / 2) * t) / spread
    n1, n2 = (0.5 + 0.5 * np.vectorize(math.erf)(d / math.sqrt(2)) for d in (d1, d1 - spread))
    expected = {5: s * n1 - discounted * n2, 6: discounted * (1 - n2) - s * (1 - n1)}
    return Problem(n // 256, 256, arguments, n, expected, 1e-4)


def n_body(n=1 << 17):
    """The work grows as the square of the data, so this problem's data does fit in the cache."""
    bodies = floats((n, 4))
    apart = bodies[:, :3] - bodies[:64, None, :3].astype(np.float64)
    scales = bodies[:, 3] * (np.square(apart).sum(2) + 0.01) ** -1.5
    expected = (apart * scales[..., None]).sum(1) / n
    arguments = bodies, np.zeros((n, 3), np.float32)
    return Problem(n // 256, 256, arguments, n, {1: expected}, 1e-3, lambda a: a.numpy() / n)


def sparse_product(n=1 << 22):
    """Rows have 1 to 15 entries, within 2,000 columns of the diagonal."""
    random = np.random.default_rng(0)
    lengths = random.integers(1, 16, n)
    starts, rows = np.append(0, np.cumsum(lengths)), np.repeat(np.arange(n), lengths)
    columns = (rows + random.integers(-2000, 2000, len(rows))) % n
    values, x = floats(len(rows)), floats(n)
    expected = np.add.reduceat(values * x[columns], starts[:-1])
    arguments = starts.astype(np.int32), columns.astype(np.int32), values, x, np.zeros_like(x)
    return Problem(n // 256, 256, arguments, n, {4: expected}, 1e-5)


def hash_insertion(n=1 << 24):
    keys = np.random.default_rng(0).integers(1, 2**32, n, np.uint32)
    ordered = np.sort(keys)
    distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]

    def contents(table):
        return np.sort((slots := table.numpy())[slots != 0])

    arguments = keys, np.zeros(2 * n, np.uint32)
    return Problem(n // 256, 256, arguments, n, {1: distinct}, 0, contents, starts_afresh=True)


PROBLEMS = (
    *(saxpy, stencil, transpose, matrix_product, warp_reduction),
    *(histogram, black_scholes, n_body, sparse_product, hash_insertion),
)


class OnDevice:
    """A problem's arrays on the GPU, which all contenders share."""

    def __init__(self, problem):
        self.problem = problem
        self.arguments = [fp.asarray(a) if a.ndim else a for a in problem.arguments]
        self._initial = {at: fp.asarray(self.arguments[at], copy=True) for at in problem.expected}
        self._expected = {at: fp.asarray(values) for at, values in problem.expected.items()}

    def clear(self):
        for at in self._initial:
            self.arguments[at][...] = 0

    def is_right(self, launch):
        """Resets the outputs, calls `launch`, and returns whether they have the expected values."""
        for at, initial in self._initial.items():
            self.arguments[at][...] = initial
        launch()
        tolerance = self.problem.tolerance
        for at, expected in self._expected.items():
            actual = fp.asarray(self.problem.seen_as(self.arguments[at]))[: len(expected)]
            if actual.shape != expected.shape:
                return False
            close = fp.map(
                lambda a, b: a == b or abs(a - b) <= tolerance * max(abs(b), 1), actual, expected
            )
            if not fp.reduce(np.logical_and, close):
                return False
        return True
