"""Imaging kernels for Numba on the CPU."""

from numba import njit, prange
from numpy import float32


@njit(parallel=True)
def box_filter(image, out):
    height, width = image.shape
    for i in prange(2, height - 2):
        for j in range(2, width - 2):
            total = float32(0)
            for a in range(-2, 3):
                for b in range(-2, 3):
                    total += image[i + a, j + b]
            out[i, j] = total / float32(25)


@njit(parallel=True)
def convolution(image, w, out):
    height, width = image.shape
    for i in prange(height):
        for j in range(width):
            total = float32(0)
            for a in range(w.shape[0]):
                for b in range(w.shape[1]):
                    y = min(max(i + a - w.shape[0] // 2, 0), height - 1)
                    x = min(max(j + b - w.shape[1] // 2, 0), width - 1)
                    total += w[a, b] * image[y, x]
            out[i, j] = total
