"""The usual first kernels of a GPU course."""

import math

import numpy as np
from harness.data import banded_matrix, floats, integers, sample, zeros
from harness.problem import Problem, Sample, benchmark


@benchmark(small=512, gpu=1 << 26)
def saxpy(n):
    x, y = floats((2, n))
    arguments = {"a": np.float32(2.5), "x": x, "y": y}
    return Problem(n // 256, 256, arguments, {"n": n}, {"y": 2.5 * x + y}, 1e-6)


@benchmark(small=128, gpu=8192)
def stencil(n):
    u, expected = floats((n, n)), zeros((n, n))
    expected[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    arguments = {"u": u, "out": zeros((n, n))}
    return Problem((n // 32, n // 8), (32, 8), arguments, {"n": n}, {"out": expected}, 1e-6)


@benchmark(small=64, gpu=8192)
def transpose(n):
    a = floats((n, n))
    arguments, expected = {"a": a, "out": zeros((n, n))}, np.ascontiguousarray(a.T)
    return Problem((n // 32, n // 32), (32, 8), arguments, {"n": n}, {"out": expected})


@benchmark(small=64, gpu=2048)
def matrix_product(n):
    a, b = floats((2, n, n))
    arguments = {"a": a, "b": b, "out": zeros((n, n))}
    return Problem((n // 32, n // 32), (32, 32), arguments, {"n": n}, {"out": a @ b}, 1e-4)


@benchmark(small=9479, gpu=1 << 28)
def warp_reduction(n):
    x = floats(n)
    arguments, total = {"x": x, "out": zeros(1)}, x.sum(dtype=np.float64, keepdims=True)
    return Problem(max(2, n >> 17), 256, arguments, {"n": n}, {"out": total}, 1e-4)


@benchmark(small=9479, gpu=1 << 28)
def histogram(n):
    data = integers(-(-n // 8), 0, 2**64, dtype=np.uint64).view(np.uint8)[:n]
    counts = sum(np.bincount(part, minlength=256) for part in np.array_split(data, 64))
    arguments = {"data": data, "counts": zeros(256, np.int32)}
    return Problem(max(2, n >> 17), 256, arguments, {"n": n}, {"counts": counts})


@benchmark(small=512, gpu=1 << 25)
def black_scholes(n):
    s, k, t = floats(n, 5, 30), floats(n, 1, 100, 1), floats(n, 0.25, 10, 2)
    rate, volatility = np.float32(0.02), np.float32(0.3)
    arguments = {"price": s, "strike": k, "years": t, "rate": rate, "volatility": volatility}
    arguments |= {"call": zeros(n), "put": zeros(n)}
    i = sample(n, 100_000)
    s, k, t = (each[i].astype(np.float64) for each in (s, k, t))
    spread, discounted = volatility * np.sqrt(t), k * np.exp(-rate * t)
    d1 = (np.log(s / k) + (rate + volatility**2 / 2) * t) / spread
    n1, n2 = (0.5 + 0.5 * np.vectorize(math.erf)(d / math.sqrt(2)) for d in (d1, d1 - spread))
    expected = {
        "call": Sample((i,), s * n1 - discounted * n2),
        "put": Sample((i,), discounted * (1 - n2) - s * (1 - n1)),
    }
    return Problem(n // 256, 256, arguments, {"n": n}, expected, 1e-4)


@benchmark(small=512, gpu=1 << 16)
def n_body(n):
    """A launch is longer than the others, since fewer bodies would leave multiprocessors idle."""
    bodies, i = floats((n, 4)), sample(n, 64)
    apart = bodies[:, :3] - bodies[i, None, :3].astype(np.float64)
    scales = bodies[:, 3] * (np.square(apart).sum(2) + 0.01) ** -1.5
    expected = {"pull": Sample((i,), (apart * scales[..., None]).sum(1))}
    arguments = {"bodies": bodies, "pull": zeros((n, 3))}
    return Problem(n // 256, 256, arguments, {"n": n}, expected, 1e-3, scale=n)


@benchmark(small=512, gpu=1 << 22)
def sparse_product(n):
    (starts, columns, values), x = banded_matrix(n), floats(n)
    expected = np.add.reduceat(values * x[columns], starts[:-1])
    arguments = {"starts": starts, "columns": columns, "values": values, "x": x, "y": zeros(n)}
    return Problem(n // 256, 256, arguments, {"n": n}, {"y": expected}, 1e-5)


@benchmark(small=512, gpu=1 << 24)
def hash_insertion(n):
    keys = integers(n, 1, 2**32, dtype=np.uint32)
    ordered = np.sort(keys)
    expected = {"table": ordered[np.append(True, ordered[1:] != ordered[:-1])]}

    def contents(table):
        return np.sort(np.compress(table != 0, table))

    arguments = {"keys": keys, "table": zeros(2 * n, np.uint32)}
    return Problem(
        n // 256, 256, arguments, {"n": n}, expected, seen_as=contents, starts_afresh=True
    )
