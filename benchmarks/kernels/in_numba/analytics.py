"""Analytics kernels for numba-cuda."""

import math

from numba import cuda
from numpy import float32, int32, int64, uint32

ZERO, NINE, MINUS, POINT = b"09-."
SHOPS = 200
CONTEXT = 512
FEATURES = 128
WARPS = FEATURES // 32
SCALE = 1 / math.sqrt(FEATURES)


@cuda.jit
def parse_decimals(text, starts, values, valid):
    f = cuda.grid(1)
    if f < len(values):
        start, end = starts[f], starts[f + 1]
        negative = start < end and text[start] == MINUS
        if negative:
            start += 1
        digits, divisor = 0, 1.0
        after_point = good = False
        for k in range(start, end):
            c = text[k]
            if ZERO <= c <= NINE:
                digits = digits * 10 + int64(c) - ZERO
                good = True
                if after_point:
                    divisor *= 10
            elif c == POINT and not after_point:
                after_point = True
            else:
                good = False
                break
        value = digits / divisor if good else 0.0
        values[f] = -value if negative else value
        valid[f] = good


@cuda.jit
def grouped_totals(day, shop, quantity, price, discount, first_day, last_day, units, revenue):
    block_units = cuda.shared.array(SHOPS, int32)
    block_revenue = cuda.shared.array(SHOPS, float32)
    for s in range(cuda.threadIdx.x, SHOPS, cuda.blockDim.x):
        block_units[s] = 0
        block_revenue[s] = 0
    cuda.syncthreads()
    for i in range(cuda.grid(1), len(day), cuda.gridsize(1)):
        if first_day <= day[i] <= last_day:
            amount = float32(quantity[i]) * price[i] * (float32(1) - discount[i])
            cuda.atomic.add(block_units, shop[i], quantity[i])
            cuda.atomic.add(block_revenue, shop[i], amount)
    cuda.syncthreads()
    for s in range(cuda.threadIdx.x, SHOPS, cuda.blockDim.x):
        cuda.atomic.add(units, s, block_units[s])
        cuda.atomic.add(revenue, s, block_revenue[s])


@cuda.jit
def bootstrap_means(values, seeds, means):
    r, n = cuda.grid(1), len(values)
    if r < len(means):
        state = seeds[r]
        total = float32(0)
        for _ in range(n):
            state = uint32(state ^ (state << 13))
            state = uint32(state ^ (state >> 17))
            state = uint32(state ^ (state << 5))
            total += values[state % n]
        means[r] = total / float32(n)


@cuda.jit(device=True)
def warp_sum(x):
    for step in range(5):
        x += cuda.shfl_xor_sync(0xFFFFFFFF, x, 16 >> step)
    return x


@cuda.jit
def token_attention(queries, keys, values, lengths, out):
    query = cuda.shared.array(FEATURES, float32)
    weights = cuda.shared.array(CONTEXT, float32)
    maxima = cuda.shared.array(WARPS, float32)
    totals = cuda.shared.array(WARPS, float32)
    head, t = cuda.blockIdx.x, cuda.threadIdx.x
    warp, lane = t // 32, t % 32
    length = lengths[head]
    query[t] = queries[head, t] * float32(SCALE)
    cuda.syncthreads()
    largest = float32(-math.inf)
    for token in range(warp, length, WARPS):
        score = float32(0)
        for f in range(lane, FEATURES, 32):
            score += query[f] * keys[head, token, f]
        score = warp_sum(score)
        largest = max(largest, score)
        if lane == 0:
            weights[token] = score
    if lane == 0:
        maxima[warp] = largest
    cuda.syncthreads()
    for w in range(WARPS):
        largest = max(largest, maxima[w])
    total = float32(0)
    for token in range(t, length, FEATURES):
        weight = math.exp(weights[token] - largest)
        weights[token] = weight
        total += weight
    total = warp_sum(total)
    if lane == 0:
        totals[warp] = total
    cuda.syncthreads()
    total = float32(0)
    for w in range(WARPS):
        total += totals[w]
    mixed = float32(0)
    for token in range(length):
        mixed += weights[token] * values[head, token, t]
    out[head, t] = mixed / total
