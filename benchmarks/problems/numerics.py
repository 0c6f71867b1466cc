"""Smoke carried by a flow, many tridiagonal systems, and the inverses of many small matrices."""

import itertools

import numpy as np
from harness.data import covering, floats, sample, zeros
from harness.problem import Problem, Sample, benchmark


@benchmark(small=(7, 10, 37), gpu=(256, 256, 256))
def advection(shape):
    """The flow is a field of eddies, which moves the smoke by up to three cells in a step."""
    depth, height, width = shape
    density, velocity, dt = floats(shape), zeros((3, *shape)), np.float32(0.25)
    z, y, x = np.ix_(*(np.arange(n) / 11 for n in shape))
    for axis, (a, b) in enumerate([(y, x), (x, z), (z, y)]):
        velocity[axis] = 6 * (np.sin(a) + np.cos(b))
    cells = tuple(sample(n, 48) for n in shape)
    at, lows, fractions = np.ix_(*cells), [], []
    for index, speed, n in zip(at, velocity, shape, strict=True):
        origin = np.clip(index - dt * np.float64(speed[at]), 0, n - 1)
        lows.append(np.minimum(origin.astype(int), n - 2))
        fractions.append(origin - lows[-1])
    total = 0
    for corner in itertools.product((0, 1), repeat=3):
        weight = np.prod([f if c else 1 - f for f, c in zip(fractions, corner, strict=True)], 0)
        total += weight * density[tuple(low + c for low, c in zip(lows, corner, strict=True))]
    arguments = {"density": density, "velocity": velocity, "dt": dt, "out": zeros(shape)}
    sizes = {"depth": depth, "height": height, "width": width}
    expected = {"out": Sample(cells, total)}
    return Problem(*covering(shape, (32, 4, 2)), arguments, sizes, expected, 2e-4)


@benchmark(small=150, gpu=200_000)
def tridiagonal_solve(systems):
    """Each column of the arrays is one diagonally dominant system, as in implicit diffusion."""
    unknowns, j = 64, sample(systems, 256)
    shape, k = (unknowns, systems), np.arange(unknowns)
    ranges = {"lower": (-1, 0), "diagonal": (2.5, 4), "upper": (-1, 0), "right": (-1, 1)}
    arguments = {
        name: floats(shape, *limits, seed, np.float64)
        for seed, (name, limits) in enumerate(ranges.items())
    }
    lower, diagonal, upper, right = (a[:, j].T for a in arguments.values())
    dense = zeros((len(j), unknowns, unknowns), np.float64)
    dense[:, k, k] = diagonal
    dense[:, k[1:], k[:-1]] = lower[:, 1:]
    dense[:, k[:-1], k[1:]] = upper[:, :-1]
    arguments["out"] = zeros(shape, np.float64)
    expected = {"out": Sample((k, j), np.linalg.solve(dense, right[..., None])[..., 0].T)}
    return Problem(*covering(systems, 128), arguments, {"systems": systems}, expected, 1e-12)


@benchmark(small=3, gpu=10_000)
def matrix_inverse(count):
    """Each row has one large entry, in a random column, so the elimination has to swap rows."""
    order, i = 32, sample(count, 256)
    matrices = floats((count, order, order), -1, 1)
    columns = floats((count, order), seed=1).argsort()
    matrices[np.arange(count)[:, None], np.arange(order), columns] += 12
    arguments = {"matrices": matrices, "out": zeros(matrices.shape)}
    expected = {"out": Sample((i,), np.linalg.inv(np.float64(matrices[i])))}
    return Problem(count, 2 * order, arguments, {}, expected, 1e-4, scale=0.1)
