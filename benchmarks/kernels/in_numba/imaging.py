"""Imaging kernels for numba-cuda."""

import math

from numba import cuda
from numpy import float32

THREADS = 256
WARPS = THREADS // 32


@cuda.jit
def box_filter(image, out):
    j, i = cuda.grid(2)
    height, width = image.shape
    if 2 <= i < height - 2 and 2 <= j < width - 2:
        total = float32(0)
        for a in range(-2, 3):
            for b in range(-2, 3):
                total += image[i + a, j + b]
        out[i, j] = total / float32(25)


@cuda.jit
def convolution(image, w, out):
    j, i = cuda.grid(2)
    height, width = image.shape
    if i < height and j < width:
        total = float32(0)
        for a in range(w.shape[0]):
            for b in range(w.shape[1]):
                y = min(max(i + a - w.shape[0] // 2, 0), height - 1)
                x = min(max(j + b - w.shape[1] // 2, 0), width - 1)
                total += w[a, b] * image[y, x]
        out[i, j] = total


@cuda.jit
def mandelbrot(left, top, spacing, limit, out):
    j, i = cuda.grid(2)
    if i < out.shape[0] and j < out.shape[1]:
        cx, cy = left + float32(j) * spacing, top + float32(i) * spacing
        x = y = float32(0)
        steps = 0
        while steps < limit and x * x + y * y <= float32(4):
            x, y = x * x - y * y + cx, float32(2) * x * y + cy
            steps += 1
        out[i, j] = steps


@cuda.jit(device=True)
def block_scan(value):
    """Returns the sum up to this thread and the block's sum. Synchronize before the next call."""
    totals = cuda.shared.array(WARPS, float32)
    warp, lane = cuda.threadIdx.x // 32, cuda.threadIdx.x % 32
    for distance in (1, 2, 4, 8, 16):
        earlier = cuda.shfl_up_sync(0xFFFFFFFF, value, distance)
        if lane >= distance:
            value += earlier
    if lane == 31:
        totals[warp] = value
    cuda.syncthreads()
    whole = float32(0)
    for k in range(WARPS):
        if k == warp:
            value += whole
        whole += totals[k]
    return value, whole


@cuda.jit
def row_prefix_sums(image, out):
    row, t = cuda.blockIdx.x, cuda.threadIdx.x
    width = image.shape[1]
    carry = float32(0)
    for start in range(0, width, THREADS):
        j = start + t
        prefix, whole = block_scan(image[row, j] if j < width else float32(0))
        if j < width:
            out[row, j] = carry + prefix
        carry += whole
        cuda.syncthreads()


@cuda.jit
def mri_q(voxels, frequencies, magnitudes, real, imaginary):
    i = cuda.grid(1)
    if i < len(voxels):
        x, y, z = voxels[i, 0], voxels[i, 1], voxels[i, 2]
        cosines = sines = float32(0)
        for k in range(len(frequencies)):
            kx, ky, kz = frequencies[k, 0], frequencies[k, 1], frequencies[k, 2]
            phase = float32(2 * math.pi) * (kx * x + ky * y + kz * z)
            cosines += magnitudes[k] * math.cos(phase)
            sines += magnitudes[k] * math.sin(phase)
        real[i] = cosines
        imaginary[i] = sines
