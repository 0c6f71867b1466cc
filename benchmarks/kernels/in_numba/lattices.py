"""Lattice and stencil kernels for numba-cuda."""

from numba import cuda
from numpy import float32

CX = (0, 1, 0, -1, 0, 1, -1, -1, 1)
CY = (0, 0, 1, 0, -1, 1, 1, -1, -1)
WEIGHTS = tuple(float32(w) for w in (4 / 9, *[1 / 9] * 4, *[1 / 36] * 4))
TILE = 16
PADDED = TILE + 2
AMBIENT = float32(80)


@cuda.jit
def lattice_boltzmann(f, omega, out):
    j, i = cuda.grid(2)
    _, n, m = f.shape
    if i < n and j < m:
        cell = cuda.local.array(9, float32)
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
            series = float32(1) + cu + float32(0.5) * cu * cu - float32(1.5) * (ux * ux + uy * uy)
            out[q, i, j] = cell[q] + omega * (WEIGHTS[q] * density * series - cell[q])


@cuda.jit
def life(u, out):
    j, i = cuda.grid(2)
    n, m = u.shape
    if i < n and j < m:
        neighbours = 0
        for a in range(-1, 2):
            for b in range(-1, 2):
                if a != 0 or b != 0:
                    neighbours += u[(i + a) % n, (j + b) % m]
        out[i, j] = 1 if neighbours == 3 or (neighbours == 2 and u[i, j] == 1) else 0


@cuda.jit
def heat_3d(u, out):
    k, j, i = cuda.grid(3)
    depth, height, width = u.shape
    if 0 < i < depth - 1 and 0 < j < height - 1 and 0 < k < width - 1:
        centre = u[i, j, k]
        out[i, j, k] = (
            centre
            + 0.125 * (u[i - 1, j, k] - 2 * centre + u[i + 1, j, k])
            + 0.125 * (u[i, j - 1, k] - 2 * centre + u[i, j + 1, k])
            + 0.125 * (u[i, j, k - 1] - 2 * centre + u[i, j, k + 1])
        )


@cuda.jit
def hotspot(temperature, power, conduction, cooling, out):
    tile = cuda.shared.array((PADDED, PADDED), float32)
    height, width = temperature.shape
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    left, top = cuda.blockIdx.x * TILE, cuda.blockIdx.y * TILE
    for k in range(y * TILE + x, PADDED * PADDED, TILE * TILE):
        a, b = k // PADDED, k % PADDED
        row = min(max(top + a - 1, 0), height - 1)
        column = min(max(left + b - 1, 0), width - 1)
        tile[a, b] = temperature[row, column]
    cuda.syncthreads()
    i, j = top + y, left + x
    if i < height and j < width:
        own = tile[y + 1, x + 1]
        around = tile[y, x + 1] + tile[y + 2, x + 1] + tile[y + 1, x] + tile[y + 1, x + 2]
        conducted = conduction * (around - float32(4) * own)
        out[i, j] = own + power[i, j] + conducted + cooling * (AMBIENT - own)
