"""Layers of neural networks for numba-cuda."""

import math

from numba import cuda
from numpy import float32

THREADS = 256
WARPS = THREADS // 32
EPSILON = float32(1e-5)


@cuda.jit
def nchw_to_nhwc(x, out):
    i = cuda.grid(1)
    batch, channels, height, width = x.shape
    if i < batch * channels * height * width:
        c = i % channels
        w = i // channels % width
        h = i // (channels * width) % height
        n = i // (channels * width * height)
        out[n, h, w, c] = x[n, c, h, w]


@cuda.jit(device=True)
def block_sum(value, partials):
    for distance in (16, 8, 4, 2, 1):
        value += cuda.shfl_down_sync(0xFFFFFFFF, value, distance)
    if cuda.threadIdx.x % 32 == 0:
        partials[cuda.threadIdx.x // 32] = value
    cuda.syncthreads()
    value = partials[0]
    for k in range(1, WARPS):
        value += partials[k]
    return value


@cuda.jit(device=True)
def block_max(value, partials):
    for distance in (16, 8, 4, 2, 1):
        value = max(value, cuda.shfl_down_sync(0xFFFFFFFF, value, distance))
    if cuda.threadIdx.x % 32 == 0:
        partials[cuda.threadIdx.x // 32] = value
    cuda.syncthreads()
    value = partials[0]
    for k in range(1, WARPS):
        value = max(value, partials[k])
    return value


@cuda.jit
def softmax(x, out):
    maxima, sums = cuda.shared.array(WARPS, float32), cuda.shared.array(WARPS, float32)
    row, t = cuda.blockIdx.x, cuda.threadIdx.x
    width = x.shape[1]
    largest = float32(-math.inf)
    for j in range(t, width, THREADS):
        largest = max(largest, x[row, j])
    largest = block_max(largest, maxima)
    total = float32(0)
    for j in range(t, width, THREADS):
        total += math.exp(x[row, j] - largest)
    total = block_sum(total, sums)
    for j in range(t, width, THREADS):
        out[row, j] = math.exp(x[row, j] - largest) / total


@cuda.jit
def layer_norm(x, gain, bias, out):
    sums, square_sums = cuda.shared.array(WARPS, float32), cuda.shared.array(WARPS, float32)
    row, t = cuda.blockIdx.x, cuda.threadIdx.x
    width = x.shape[1]
    total = float32(0)
    for j in range(t, width, THREADS):
        total += x[row, j]
    mean = block_sum(total, sums) / float32(width)
    squares = float32(0)
    for j in range(t, width, THREADS):
        difference = x[row, j] - mean
        squares += difference * difference
    scale = float32(1) / math.sqrt(block_sum(squares, square_sums) / float32(width) + EPSILON)
    for j in range(t, width, THREADS):
        out[row, j] = (x[row, j] - mean) * scale * gain[j] + bias[j]


@cuda.jit
def max_pool(x, out):
    j, i, c = cuda.grid(3)
    if c < out.shape[0] and i < out.shape[1] and j < out.shape[2]:
        largest = float32(-math.inf)
        for a in range(3):
            for b in range(3):
                largest = max(largest, x[c, 2 * i + a, 2 * j + b])
        out[c, i, j] = largest


@cuda.jit
def bias_relu(x, bias, out):
    j, i = cuda.grid(2)
    if i < out.shape[0] and j < out.shape[1]:
        out[i, j] = max(x[i, j] + bias[j], float32(0))
