"""Video kernels in fencepost."""

import numpy as np

import fencepost as fp

RADIUS = 2
NEIGHBOURS = (2 * RADIUS + 1) ** 2
TILE = 16
REACH = TILE // 2
WINDOW = TILE + 2 * REACH
CANDIDATES = TILE * TILE
SIDE = 8
STRIP = 4 * SIDE


def clamp(x, low, high):
    return min(max(x, low), high)


@fp.kernel
def median_filter(image, out):
    """The median of the 5 by 5 pixels around each one, by insertion sort."""
    i, j = fp.global_idx.y, fp.global_idx.x
    height, width = image.shape
    if i < height and j < width:
        ordered = fp.local(NEIGHBOURS, np.uint8)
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


@fp.kernel
def motion_search(current, previous, vectors):
    """Finds where each tile was in the previous frame, by the sum of absolute differences.

    A block takes a tile, and a thread one displacement.
    """
    tile = fp.shared((TILE, TILE), np.uint8)
    window = fp.shared((WINDOW, WINDOW), np.uint8)
    best = fp.shared(1, np.int32)
    height, width = current.shape
    y, x = fp.thread_idx.y, fp.thread_idx.x
    row, column = fp.block_idx.y, fp.block_idx.x
    top, left = row * TILE, column * TILE
    t = y * TILE + x
    tile[y, x] = current[top + y, left + x]
    for k in range(t, WINDOW * WINDOW, CANDIDATES):
        a, b = k // WINDOW, k % WINDOW
        i, j = clamp(top + a - REACH, 0, height - 1), clamp(left + b - REACH, 0, width - 1)
        window[a, b] = previous[i, j]
    if t == 0:
        best[0] = 2**31 - 1
    fp.block.sync()
    cost = 0
    for a in range(TILE):
        for b in range(TILE):
            cost += abs(int(tile[a, b]) - int(window[y + a, x + b]))
    fp.atomic.min(best, 0, cost * CANDIDATES + t, order="relaxed", scope="block")
    fp.block.sync()
    if t == 0:
        winner = best[0] % CANDIDATES
        vectors[row, column, 0] = winner // TILE - REACH
        vectors[row, column, 1] = winner % TILE - REACH


@fp.kernel
def tile_dct(image, basis, steps, out):
    """The quantised cosine transform of each 8 by 8 tile, as in JPEG. A block takes four tiles."""
    pixels = fp.shared((SIDE, STRIP), np.float32)
    partial = fp.shared((SIDE, STRIP), np.float32)
    i, j = fp.global_idx.y, fp.global_idx.x
    y, x = fp.thread_idx.y, fp.thread_idx.x
    left, u = x // SIDE * SIDE, x % SIDE
    pixels[y, x] = int(image[i, j]) - 128
    fp.block.sync()
    total = np.float32(0)
    for k in range(SIDE):
        total += basis[u, k] * pixels[y, left + k]
    partial[y, x] = total
    fp.block.sync()
    total = np.float32(0)
    for k in range(SIDE):
        total += basis[y, k] * partial[k, x]
    out[i, j] = round(total / steps[y, u])
