"""A binary search, the assignment step of Rodinia's k-means, and PolyBench's covariance."""

import numpy as np
from harness.data import covering, floats, integers, sample, zeros
from harness.problem import Problem, Sample, benchmark


@benchmark(small=300, gpu=1 << 24)
def binary_search(n):
    table, keys = np.sort(floats(n // 16 + 1)), floats(n, -0.01, 1.01, seed=1)
    i = sample(n, 1 << 18)
    arguments = {"table": table, "keys": keys, "places": zeros(n, np.int32)}
    expected = {"places": Sample((i,), np.searchsorted(table, keys[i]))}
    return Problem(*covering(n, 256), arguments, {"table_length": len(table), "n": n}, expected)


@benchmark(small=300, cpu=1 << 19, gpu=1 << 22)
def k_means(n):
    """The coordinates are multiples of 1/256, so distances are exact and rounding breaks no tie."""
    clusters, features = 10, 14
    points = integers((features, n), 0, 256, dtype=np.uint8) / np.float32(256)
    centres = integers((clusters, features), 0, 256, seed=1, dtype=np.uint8) / np.float32(256)
    i = sample(n, 1 << 16)
    nearest = np.square(points[:, i] - centres[..., None]).sum(1).argmin(0)
    arguments = {"points": points, "centres": centres, "labels": zeros(n, np.int32)}
    sizes = {"n": n, "clusters": clusters, "features": features}
    return Problem(*covering(n, 256), arguments, sizes, {"labels": Sample((i,), nearest)})


@benchmark(small=(50, 44), gpu=(1400, 1200))
def covariance(shape):
    samples, features = shape
    data, square = floats(shape, dtype=np.float64), (features, features)
    arguments = {"data": data, "means": data.mean(0), "out": zeros(square, np.float64)}
    sizes, expected = {"samples": samples, "features": features}, np.cov(data, rowvar=False)
    return Problem(*covering(square, (32, 8)), arguments, sizes, {"out": expected}, 1e-13)
