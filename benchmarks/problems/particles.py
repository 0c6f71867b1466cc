"""Forces through neighbour lists, as in molecular dynamics, and a particle-in-cell deposit."""

import numpy as np
from harness.data import covering, floats, integers, sample, zeros
from harness.problem import Problem, Sample, benchmark


@benchmark(small=7, cpu=56, gpu=104)
def lennard_jones(side):
    """Particles sit near a cubic lattice. Each lists 32 to 56 of those up to two sites away."""
    n = side**3
    sites = np.indices((side,) * 3).reshape(3, n).T
    # With multiples of 1/256, squared distances are exact, so rounding never decides the cutoff.
    positions = np.ascontiguousarray(sites + integers((n, 3), -24, 25) / 256, np.float32)
    offsets = (np.indices((5, 5, 5)).reshape(3, -1).T - 2) @ [side * side, side, 1]
    offsets = np.int32(offsets[offsets != 0] % n)
    own = np.arange(n, dtype=np.int32)
    # As in a real list, a particle's neighbours are distinct and come in the order of the lattice.
    neighbours = np.empty((56, n), np.int32)
    for k, row in enumerate(neighbours):
        row[:] = (own + offsets[6 + 2 * k + integers(n, 0, 2, seed=k, dtype=np.uint8)]) % n
    counts, i = integers(n, 32, 57, seed=100), sample(n, 16384)
    apart = np.float64(positions[i]) - positions[neighbours[:, i]]
    squared = np.square(apart).sum(2)
    acts = (np.arange(56)[:, None] < counts[i]) & (squared < 2.5**2)
    forces = ((acts * (48 * squared**-7 - 24 * squared**-4))[..., None] * apart).sum(0)
    arguments = {"positions": positions, "counts": counts, "neighbours": neighbours}
    arguments["forces"] = zeros((n, 3))
    expected = {"forces": Sample((i,), forces)}
    return Problem(*covering(n, 256), arguments, {"n": n}, expected, 1e-4, scale=10)


@benchmark(small=25, gpu=1024)
def charge_deposit(size):
    """There are 12 particles for each cell, in no order."""
    n, m = size - 3, size
    count = 12 * n * m
    x, y, charge = (
        floats(count, 0, m - 0.01),
        floats(count, 0, n - 0.01, 1),
        floats(count, -1, 1, 2),
    )
    dy, dx = y - np.floor(y), x - np.floor(x)
    cells, mesh = np.intp(y) * m + np.intp(x), zeros((n, m), np.float64)
    for a, b in np.ndindex(2, 2):
        shares = charge * (dy if a else 1 - dy) * (dx if b else 1 - dx)
        mesh += np.roll(np.bincount(cells, shares, n * m).reshape(n, m), (a, b), (0, 1))
    arguments = {"x": x, "y": y, "charge": charge, "mesh": zeros((n, m))}
    sizes = {"particles": count, "n": n, "m": m}
    return Problem(*covering(count, 256), arguments, sizes, {"mesh": mesh}, 1e-5)
