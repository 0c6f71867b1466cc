"""Video kernels for numba-cuda."""

from numba import cuda
from numpy import float32, int32, uint8

RADIUS = 2
NEIGHBOURS = (2 * RADIUS + 1) ** 2
TILE = 16
REACH = TILE // 2
WINDOW = TILE + 2 * REACH
CANDIDATES = TILE * TILE
SIDE = 8
STRIP = 4 * SIDE


@cuda.jit(device=True)
def clamp(x, low, high):
    return min(max(x, low), high)


@cuda.jit
def median_filter(image, out):
    j, i = cuda.grid(2)
    height, width = image.shape
    if i < height and j < width:
        ordered = cuda.local.array(NEIGHBOURS, uint8)
        count = 0
        for a in range(-RADIUS, RADIUS + 1):
            for b in range(-RADIUS, RADIUS + 1):
                value = image[clamp(i + a, 0, height - 1), clamp(j + b, 0, width - 1)]
                k = count
                while k > 0 and ordered[k - 1] > value:
                    ordered[k] = ordered[k - 1]
                    k -= 1
                ordered[k] = value
                count += 1
        out[i, j] = ordered[NEIGHBOURS // 2]


@cuda.jit
def motion_search(current, previous, vectors):
    tile = cuda.shared.array((TILE, TILE), uint8)
    window = cuda.shared.array((WINDOW, WINDOW), uint8)
    best = cuda.shared.array(1, int32)
    height, width = current.shape
    y, x = cuda.threadIdx.y, cuda.threadIdx.x
    row, column = cuda.blockIdx.y, cuda.blockIdx.x
    top, left = row * TILE, column * TILE
    t = y * TILE + x
    tile[y, x] = current[top + y, left + x]
    for k in range(t, WINDOW * WINDOW, CANDIDATES):
        a, b = k // WINDOW, k % WINDOW
        i, j = clamp(top + a - REACH, 0, height - 1), clamp(left + b - REACH, 0, width - 1)
        window[a, b] = previous[i, j]
    if t == 0:
        best[0] = 2**31 - 1
    cuda.syncthreads()
    cost = 0
    for a in range(TILE):
        for b in range(TILE):
            cost += abs(int32(tile[a, b]) - int32(window[y + a, x + b]))
    cuda.atomic.min(best, 0, int32(cost * CANDIDATES + t))
    cuda.syncthreads()
    if t == 0:
        winner = best[0] % CANDIDATES
        vectors[row, column, 0] = winner // TILE - REACH
        vectors[row, column, 1] = winner % TILE - REACH


@cuda.jit
def tile_dct(image, basis, steps, out):
    pixels = cuda.shared.array((SIDE, STRIP), float32)
    partial = cuda.shared.array((SIDE, STRIP), float32)
    j, i = cuda.grid(2)
    y, x = cuda.threadIdx.y, cuda.threadIdx.x
    left, u = x // SIDE * SIDE, x % SIDE
    pixels[y, x] = int32(image[i, j]) - 128
    cuda.syncthreads()
    total = float32(0)
    for k in range(SIDE):
        total += basis[u, k] * pixels[y, left + k]
    partial[y, x] = total
    cuda.syncthreads()
    total = float32(0)
    for k in range(SIDE):
        total += basis[y, k] * partial[k, x]
    out[i, j] = round(total / steps[y, u])
