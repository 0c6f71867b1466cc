"""The usual first kernels of a GPU course, in fencepost."""

import math

import numpy as np

import fencepost as fp

TILE = 32


@fp.kernel
def saxpy(a, x, y):
    i = fp.global_idx.x
    if i < len(y):
        y[i] = a * x[i] + y[i]


@fp.kernel
def stencil(u, out):
    i, j = fp.global_idx.y, fp.global_idx.x
    if 0 < i < u.shape[0] - 1 and 0 < j < u.shape[1] - 1:
        out[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


@fp.kernel
def transpose(a, out):
    tile = fp.shared((TILE, TILE + 1), np.float32)
    x, y = fp.thread_idx.x, fp.thread_idx.y
    left, top = fp.block_idx.x * TILE, fp.block_idx.y * TILE
    for k in range(0, TILE, 8):
        tile[y + k, x] = a[top + y + k, left + x]
    fp.block.sync()
    for k in range(0, TILE, 8):
        out[left + y + k, top + x] = tile[x, y + k]


@fp.kernel
def matrix_product(a, b, out):
    a_tile, b_tile = fp.shared((TILE, TILE), np.float32), fp.shared((TILE, TILE), np.float32)
    x, y = fp.thread_idx.x, fp.thread_idx.y
    row, column = fp.global_idx.y, fp.global_idx.x
    total = np.float32(0)
    for start in range(0, a.shape[1], TILE):
        a_tile[y, x] = a[row, start + x]
        b_tile[y, x] = b[start + y, column]
        fp.block.sync()
        for k in range(TILE):
            total += a_tile[y, k] * b_tile[k, x]
        fp.block.sync()
    out[row, column] = total


@fp.kernel
def warp_reduction(x, out):
    total = np.float32(0)
    for i in range(fp.global_idx.x, len(x), fp.global_dim.x):
        total += x[i]
    for distance in (16, 8, 4, 2, 1):
        total += fp.warp.shuffle_down(total, distance)
    if fp.warp.lane == 0:
        fp.atomic.add(out, 0, total, order="relaxed")


@fp.kernel
def histogram(data, counts):
    local = fp.shared(256, np.int32)
    local[fp.thread_idx.x] = 0
    fp.block.sync()
    for i in range(fp.global_idx.x, len(data), fp.global_dim.x):
        fp.atomic.add(local, data[i], 1, order="relaxed", scope="block")
    fp.block.sync()
    fp.atomic.add(counts, fp.thread_idx.x, local[fp.thread_idx.x], order="relaxed")


def normal_cdf(d):
    return 0.5 * (1 + math.erf(d * 0.7071067811865476))


@fp.kernel
def black_scholes(price, strike, years, rate, volatility, call, put):
    i = fp.global_idx.x
    if i < len(price):
        s, k, t = price[i], strike[i], years[i]
        spread = volatility * math.sqrt(t)
        d1 = (math.log(s / k) + (rate + 0.5 * volatility * volatility) * t) / spread
        n1, n2 = normal_cdf(d1), normal_cdf(d1 - spread)
        discounted = k * math.exp(-rate * t)
        call[i] = s * n1 - discounted * n2
        put[i] = discounted * (1 - n2) - s * (1 - n1)


@fp.kernel
def n_body(bodies, pull):
    tile = fp.shared((256, 4), np.float32)
    i, t = fp.global_idx.x, fp.thread_idx.x
    x, y, z = bodies[i, 0], bodies[i, 1], bodies[i, 2]
    ax = ay = az = np.float32(0)
    for start in range(0, len(bodies), 256):
        for k in range(4):
            tile[t, k] = bodies[start + t, k]
        fp.block.sync()
        for j in range(256):
            dx, dy, dz = tile[j, 0] - x, tile[j, 1] - y, tile[j, 2] - z
            inverse = 1 / math.sqrt(dx * dx + dy * dy + dz * dz + 0.01)
            scale = tile[j, 3] * inverse * inverse * inverse
            ax += dx * scale
            ay += dy * scale
            az += dz * scale
        fp.block.sync()
    pull[i, 0], pull[i, 1], pull[i, 2] = ax, ay, az


@fp.kernel
def sparse_product(starts, columns, values, x, y):
    row = fp.global_idx.x
    if row < len(y):
        total = np.float32(0)
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        y[row] = total


@fp.kernel
def hash_insertion(keys, table):
    i = fp.global_idx.x
    if i < len(keys):
        key, mask = keys[i], len(table) - 1
        slot = (key * 2654435761 >> 5) & mask
        while True:
            old = fp.atomic.compare_exchange(table, slot, 0, key, order="relaxed").old
            if old == 0 or old == key:
                return
            slot = (slot + 1) & mask
