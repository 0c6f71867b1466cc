"""Lattice and stencil kernels in fencepost."""

import numpy as np

import fencepost as fp

CX = (0, 1, 0, -1, 0, 1, -1, -1, 1)
CY = (0, 0, 1, 0, -1, 1, 1, -1, -1)
WEIGHTS = (4 / 9, 1 / 9, 1 / 9, 1 / 9, 1 / 9, 1 / 36, 1 / 36, 1 / 36, 1 / 36)
TILE = 16
AMBIENT = 80.0


@fp.kernel
def lattice_boltzmann(f, omega, out):
    """One D2Q9 step on a torus: each cell pulls from its neighbours, and then collides."""
    i, j = fp.global_idx.y, fp.global_idx.x
    _, n, m = f.shape
    if i < n and j < m:
        cell = fp.local(9, np.float32)
        density = ux = uy = np.float32(0)
        for q in range(9):
            cell[q] = f[q, (i - CY[q]) % n, (j - CX[q]) % m]
            density += cell[q]
            ux += CX[q] * cell[q]
            uy += CY[q] * cell[q]
        ux /= density
        uy /= density
        for q in range(9):
            cu = 3 * (CX[q] * ux + CY[q] * uy)
            equilibrium = (
                WEIGHTS[q] * density * (1 + cu + 0.5 * cu * cu - 1.5 * (ux * ux + uy * uy))
            )
            out[q, i, j] = cell[q] + omega * (equilibrium - cell[q])


@fp.kernel
def life(u, out):
    i, j = fp.global_idx.y, fp.global_idx.x
    n, m = u.shape
    if i < n and j < m:
        neighbours = 0
        for a in range(-1, 2):
            for b in range(-1, 2):
                if a != 0 or b != 0:
                    neighbours += u[(i + a) % n, (j + b) % m]
        out[i, j] = 1 if neighbours == 3 or (neighbours == 2 and u[i, j] == 1) else 0


@fp.kernel
def heat_3d(u, out):
    i, j, k = fp.global_idx.z, fp.global_idx.y, fp.global_idx.x
    depth, height, width = u.shape
    if 0 < i < depth - 1 and 0 < j < height - 1 and 0 < k < width - 1:
        centre = u[i, j, k]
        out[i, j, k] = (
            centre
            + 0.125 * (u[i - 1, j, k] - 2 * centre + u[i + 1, j, k])
            + 0.125 * (u[i, j - 1, k] - 2 * centre + u[i, j + 1, k])
            + 0.125 * (u[i, j, k - 1] - 2 * centre + u[i, j, k + 1])
        )


@fp.kernel
def hotspot(temperature, power, conduction, cooling, out):
    """One step of a chip's temperature, from a shared tile with a halo of one cell."""
    tile = fp.shared((TILE + 2, TILE + 2), np.float32)
    height, width = temperature.shape
    x, y = fp.thread_idx.x, fp.thread_idx.y
    left, top = fp.block_idx.x * TILE, fp.block_idx.y * TILE
    for k in range(y * TILE + x, (TILE + 2) * (TILE + 2), TILE * TILE):
        a, b = k // (TILE + 2), k % (TILE + 2)
        row = min(max(top + a - 1, 0), height - 1)
        column = min(max(left + b - 1, 0), width - 1)
        tile[a, b] = temperature[row, column]
    fp.block.sync()
    i, j = top + y, left + x
    if i < height and j < width:
        own = tile[y + 1, x + 1]
        around = tile[y, x + 1] + tile[y + 2, x + 1] + tile[y + 1, x] + tile[y + 1, x + 2]
        out[i, j] = own + power[i, j] + conduction * (around - 4 * own) + cooling * (AMBIENT - own)
