"""Lattice Boltzmann, Life, PolyBench's heat equation in three dimensions, and Rodinia's Hotspot."""

import numpy as np
from harness.data import covering, floats, integers, sample, zeros
from harness.problem import Problem, Sample, benchmark


@benchmark(small=44, cpu=1024, gpu=3072)
def lattice_boltzmann(size):
    n, m = size - 3, size
    velocities = np.array([[0, 1, 0, -1, 0, 1, -1, -1, 1], [0, 0, 1, 0, -1, 1, 1, -1, -1]]).T
    weights = np.array([4 / 9, *[1 / 9] * 4, *[1 / 36] * 4])[:, None, None]
    f, omega, rows = floats((9, n, m), 0.8, 1.2), np.float32(1.7), sample(n, 128)
    f *= np.float32(weights)
    cells = np.array([np.roll(f[q, (rows - y) % n], x, 1) for q, (x, y) in enumerate(velocities)])
    density = cells.sum(0)
    u = np.einsum("qd,qij->dij", velocities, cells) / density
    cu = np.einsum("qd,dij->qij", velocities, u)
    equilibrium = weights * density * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * (u**2).sum(0))
    expected = {"out": Sample((np.arange(9), rows), cells + omega * (equilibrium - cells))}
    arguments = {"f": f, "omega": omega, "out": zeros(f.shape)}
    return Problem(*covering((n, m), (32, 8)), arguments, {"n": n, "m": m}, expected, 1e-5)


@benchmark(small=44, cpu=1536, gpu=8192)
def life(size):
    n, m = shape = size - 3, size
    u = integers(shape, 0, 2, dtype=np.int8)
    lines = u + np.roll(u, 1, 0) + np.roll(u, -1, 0)
    neighbours = lines + np.roll(lines, 1, 1) + np.roll(lines, -1, 1) - u
    alive = np.int32((neighbours == 3) | ((neighbours == 2) & (u == 1)))
    arguments = {"u": np.int32(u), "out": zeros(shape, np.int32)}
    return Problem(*covering(shape, (32, 8)), arguments, {"n": n, "m": m}, {"out": alive})


@benchmark(small=14, gpu=320)
def heat_3d(n):
    depth, height, width = shape = n - 5, n - 3, n
    u, expected = floats(shape, dtype=np.float64), zeros(shape, np.float64)
    inner = expected[1:-1, 1:-1, 1:-1]
    for ends in (slice(None, -2), slice(2, None)):
        inner += u[ends, 1:-1, 1:-1]
        inner += u[1:-1, ends, 1:-1]
        inner += u[1:-1, 1:-1, ends]
    inner[...] = inner / 8 + u[1:-1, 1:-1, 1:-1] / 4
    arguments = {"u": u, "out": zeros(shape, np.float64)}
    sizes = {"depth": depth, "height": height, "width": width}
    return Problem(*covering(shape, (32, 4, 2)), arguments, sizes, {"out": expected}, 1e-13)


@benchmark(small=44, gpu=6144)
def hotspot(n):
    height, width = shape = n - 3, n
    own, power = floats(shape, 60, 100), floats(shape, seed=1)
    conduction, cooling = np.float32(0.2), np.float32(0.05)
    padded = np.pad(own, 1, mode="edge")
    around = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
    expected = {"out": own + power + conduction * (around - 4 * own) + cooling * (80 - own)}
    arguments = {"temperature": own, "power": power, "conduction": conduction, "cooling": cooling}
    arguments["out"] = zeros(shape)
    sizes = {"height": height, "width": width}
    return Problem(*covering(shape, (16, 16)), arguments, sizes, expected, 1e-5)
