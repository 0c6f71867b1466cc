"""The usual first kernels of a GPU course, for numba-cuda.

Constants are float32, as a careful user's are: Numba would otherwise compute in float64.
"""

import math

from numba import cuda
from numpy import float32, int32, uint32

TILE = 32
PADDED = TILE + 1


@cuda.jit
def saxpy(a, x, y):
    i = cuda.grid(1)
    if i < len(y):
        y[i] = a * x[i] + y[i]


@cuda.jit
def stencil(u, out):
    j, i = cuda.grid(2)
    if 0 < i < u.shape[0] - 1 and 0 < j < u.shape[1] - 1:
        out[i, j] = float32(0.25) * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


@cuda.jit
def transpose(a, out):
    tile = cuda.shared.array((TILE, PADDED), float32)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    left, top = cuda.blockIdx.x * TILE, cuda.blockIdx.y * TILE
    for k in range(0, TILE, 8):
        tile[y + k, x] = a[top + y + k, left + x]
    cuda.syncthreads()
    for k in range(0, TILE, 8):
        out[left + y + k, top + x] = tile[x, y + k]


@cuda.jit
def matrix_product(a, b, out):
    a_tile = cuda.shared.array((TILE, TILE), float32)
    b_tile = cuda.shared.array((TILE, TILE), float32)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    column, row = cuda.grid(2)
    total = float32(0)
    for start in range(0, a.shape[1], TILE):
        a_tile[y, x] = a[row, start + x]
        b_tile[y, x] = b[start + y, column]
        cuda.syncthreads()
        for k in range(TILE):
            total += a_tile[y, k] * b_tile[k, x]
        cuda.syncthreads()
    out[row, column] = total


@cuda.jit
def warp_reduction(x, out):
    total = float32(0)
    for i in range(cuda.grid(1), len(x), cuda.gridsize(1)):
        total += x[i]
    for distance in (16, 8, 4, 2, 1):
        total += cuda.shfl_down_sync(0xFFFFFFFF, total, distance)
    if cuda.threadIdx.x % 32 == 0:
        cuda.atomic.add(out, 0, total)


@cuda.jit
def histogram(data, counts):
    local = cuda.shared.array(256, int32)
    local[cuda.threadIdx.x] = 0
    cuda.syncthreads()
    for i in range(cuda.grid(1), len(data), cuda.gridsize(1)):
        cuda.atomic.add(local, data[i], 1)
    cuda.syncthreads()
    cuda.atomic.add(counts, cuda.threadIdx.x, local[cuda.threadIdx.x])


@cuda.jit(device=True)
def normal_cdf(d):
    return float32(0.5) * (float32(1) + math.erf(d * float32(0.7071067811865476)))


@cuda.jit
def black_scholes(price, strike, years, rate, volatility, call, put):
    i = cuda.grid(1)
    if i < len(price):
        s, k, t = price[i], strike[i], years[i]
        spread = volatility * math.sqrt(t)
        d1 = (math.log(s / k) + (rate + float32(0.5) * volatility * volatility) * t) / spread
        n1, n2 = normal_cdf(d1), normal_cdf(d1 - spread)
        discounted = k * math.exp(-rate * t)
        call[i] = s * n1 - discounted * n2
        put[i] = discounted * (float32(1) - n2) - s * (float32(1) - n1)


@cuda.jit
def n_body(bodies, pull):
    tile = cuda.shared.array((256, 4), float32)
    i, t = cuda.grid(1), cuda.threadIdx.x
    x, y, z = bodies[i, 0], bodies[i, 1], bodies[i, 2]
    ax = ay = az = float32(0)
    for start in range(0, len(bodies), 256):
        for k in range(4):
            tile[t, k] = bodies[start + t, k]
        cuda.syncthreads()
        for j in range(256):
            dx, dy, dz = tile[j, 0] - x, tile[j, 1] - y, tile[j, 2] - z
            inverse = float32(1) / math.sqrt(dx * dx + dy * dy + dz * dz + float32(0.01))
            scale = tile[j, 3] * inverse * inverse * inverse
            ax += dx * scale
            ay += dy * scale
            az += dz * scale
        cuda.syncthreads()
    pull[i, 0], pull[i, 1], pull[i, 2] = ax, ay, az


@cuda.jit
def sparse_product(starts, columns, values, x, y):
    row = cuda.grid(1)
    if row < len(y):
        total = float32(0)
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        y[row] = total


@cuda.jit
def hash_insertion(keys, table):
    i = cuda.grid(1)
    if i < len(keys):
        key, mask = keys[i], uint32(len(table) - 1)
        slot = uint32(uint32(key * uint32(2654435761)) >> uint32(5)) & mask
        while True:
            old = cuda.atomic.cas(table, slot, uint32(0), key)
            if old == 0 or old == key:
                return
            slot = uint32(slot + uint32(1)) & mask


@cuda.jit
def add(a, b, c):
    """For the cost of a launch."""
    i = cuda.grid(1)
    if i < len(c):
        c[i] = a[i] + b[i]
