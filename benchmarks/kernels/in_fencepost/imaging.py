"""Imaging kernels in fencepost."""

import math
import operator

import numpy as np

import fencepost as fp

THREADS = 256


@fp.kernel
def box_filter(image, out):
    i, j = fp.global_idx.y, fp.global_idx.x
    height, width = image.shape
    if 2 <= i < height - 2 and 2 <= j < width - 2:
        total = np.float32(0)
        for a in range(-2, 3):
            for b in range(-2, 3):
                total += image[i + a, j + b]
        out[i, j] = total / 25


@fp.kernel
def convolution(image, w, out):
    i, j = fp.global_idx.y, fp.global_idx.x
    height, width = image.shape
    if i < height and j < width:
        total = np.float32(0)
        for a in range(w.shape[0]):
            for b in range(w.shape[1]):
                y = min(max(i + a - w.shape[0] // 2, 0), height - 1)
                x = min(max(j + b - w.shape[1] // 2, 0), width - 1)
                total += w[a, b] * image[y, x]
        out[i, j] = total


@fp.kernel
def mandelbrot(left, top, spacing, limit, out):
    i, j = fp.global_idx.y, fp.global_idx.x
    if i < out.shape[0] and j < out.shape[1]:
        cx, cy = left + j * spacing, top + i * spacing
        x = y = np.float32(0)
        steps = 0
        while steps < limit and x * x + y * y <= 4:
            x, y = x * x - y * y + cx, 2 * x * y + cy
            steps += 1
        out[i, j] = steps


@fp.kernel
def row_prefix_sums(image, out):
    """The first pass of a summed-area table. A block takes a row."""
    last = fp.shared(1, np.float32)
    row, t = fp.block_idx.x, fp.thread_idx.x
    width = image.shape[1]
    carry = np.float32(0)
    for start in range(0, width, THREADS):
        j = start + t
        value = image[row, j] if j < width else 0.0
        total = carry + fp.block.scan(operator.add, value)
        if j < width:
            out[row, j] = total
        if t == THREADS - 1:
            last[0] = total
        fp.block.sync()
        carry = last[0]


@fp.kernel
def mri_q(voxels, frequencies, magnitudes, real, imaginary):
    """A Fourier sum over scattered frequencies, as in the reconstruction of an MRI scan."""
    i = fp.global_idx.x
    if i < len(voxels):
        x, y, z = voxels[i]
        cosines = sines = np.float32(0)
        for k in range(len(frequencies)):
            kx, ky, kz = frequencies[k]
            phase = 2 * math.pi * (kx * x + ky * y + kz * z)
            cosines += magnitudes[k] * math.cos(phase)
            sines += magnitudes[k] * math.sin(phase)
        real[i] = cosines
        imaginary[i] = sines
