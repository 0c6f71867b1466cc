"""Lattice kernels for Numba on the CPU."""

import numpy as np
from numba import njit, prange
from numpy import float32

CX = (0, 1, 0, -1, 0, 1, -1, -1, 1)
CY = (0, 0, 1, 0, -1, 1, 1, -1, -1)
WEIGHTS = tuple(float32(w) for w in (4 / 9, *[1 / 9] * 4, *[1 / 36] * 4))


@njit(parallel=True)
def lattice_boltzmann(f, omega, out):
    _, n, m = f.shape
    for i in prange(n):
        cell = np.empty(9, float32)
        for j in range(m):
            density = ux = uy = float32(0)
            for q in range(9):
                cell[q] = f[q, (i - CY[q]) % n, (j - CX[q]) % m]
                density += cell[q]
                ux += float32(CX[q]) * cell[q]
                uy += float32(CY[q]) * cell[q]
            ux /= density
            uy /= density
            for q in range(9):
                cu = float32(3) * (float32(CX[q]) * ux + float32(CY[q]) * uy)
                speed = ux * ux + uy * uy
                series = float32(1) + cu + float32(0.5) * cu * cu - float32(1.5) * speed
                out[q, i, j] = cell[q] + omega * (WEIGHTS[q] * density * series - cell[q])


@njit(parallel=True)
def life(u, out):
    n, m = u.shape
    for i in prange(n):
        for j in range(m):
            neighbours = 0
            for a in range(-1, 2):
                for b in range(-1, 2):
                    if a != 0 or b != 0:
                        neighbours += u[(i + a) % n, (j + b) % m]
            out[i, j] = 1 if neighbours == 3 or (neighbours == 2 and u[i, j] == 1) else 0
