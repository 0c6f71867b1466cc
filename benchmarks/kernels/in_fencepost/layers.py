"""Layers of neural networks in fencepost."""

import math
import operator

import numpy as np

import fencepost as fp

THREADS = 256
EPSILON = 1e-5


@fp.kernel
def nchw_to_nhwc(x, out):
    i = fp.global_idx.x
    batch, channels, height, width = x.shape
    if i < batch * channels * height * width:
        c = i % channels
        w = i // channels % width
        h = i // (channels * width) % height
        n = i // (channels * width * height)
        out[n, h, w, c] = x[n, c, h, w]


@fp.kernel
def softmax(x, out):
    """A block takes a row."""
    row, t = fp.block_idx.x, fp.thread_idx.x
    width = x.shape[1]
    largest = np.float32(-np.inf)
    for j in range(t, width, THREADS):
        largest = max(largest, x[row, j])
    largest = fp.block.reduce(max, largest)
    total = np.float32(0)
    for j in range(t, width, THREADS):
        total += math.exp(x[row, j] - largest)
    total = fp.block.reduce(operator.add, total)
    for j in range(t, width, THREADS):
        out[row, j] = math.exp(x[row, j] - largest) / total


@fp.kernel
def layer_norm(x, gain, bias, out):
    """A block takes a row."""
    row, t = fp.block_idx.x, fp.thread_idx.x
    width = x.shape[1]
    total = np.float32(0)
    for j in range(t, width, THREADS):
        total += x[row, j]
    mean = fp.block.reduce(operator.add, total) / width
    squares = np.float32(0)
    for j in range(t, width, THREADS):
        squares += (x[row, j] - mean) ** 2
    scale = 1 / math.sqrt(fp.block.reduce(operator.add, squares) / width + EPSILON)
    for j in range(t, width, THREADS):
        out[row, j] = (x[row, j] - mean) * scale * gain[j] + bias[j]


@fp.kernel
def max_pool(x, out):
    """The windows are 3 by 3, with a stride of 2."""
    c, i, j = fp.index()
    largest = np.float32(-np.inf)
    for a in range(3):
        for b in range(3):
            largest = max(largest, x[c, 2 * i + a, 2 * j + b])
    out[c, i, j] = largest


@fp.kernel
def bias_relu(x, bias, out):
    i, j = fp.index()
    out[i, j] = max(x[i, j] + bias[j], 0)
