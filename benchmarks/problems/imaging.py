"""Filters, a fractal, a summed-area table's first pass, and Parboil's MRI reconstruction."""

import numpy as np
from harness.data import covering, floats, sample, zeros
from harness.problem import Problem, Sample, benchmark


@benchmark(small=44, cpu=3072, gpu=8192)
def box_filter(n):
    height, width = shape = n - 3, n
    image, means = floats(shape), zeros(shape)
    lines = sum(image[a : height - 4 + a] for a in range(5))
    means[2:-2, 2:-2] = sum(lines[:, b : width - 4 + b] for b in range(5)) / 25
    arguments, sizes = {"image": image, "out": zeros(shape)}, {"height": height, "width": width}
    return Problem(*covering(shape, (32, 8)), arguments, sizes, {"out": means}, 1e-5)


@benchmark(small=44, cpu=1024, gpu=6144)
def convolution(n):
    height, width = shape = n - 3, n
    image, w, rows = floats(shape), floats((7, 7), -1, 1, seed=1), sample(height, 256)
    padded = np.pad(image, 3, mode="edge")
    totals = sum(w[a, b] * padded[rows + a, b : b + width] for a, b in np.ndindex(w.shape))
    arguments = {"image": image, "w": w, "out": zeros(shape)}
    sizes = {"height": height, "width": width, "w_height": 7, "w_width": 7}
    expected = {"out": Sample((rows,), totals)}
    return Problem(*covering(shape, (32, 8)), arguments, sizes, expected, 1e-5)


@benchmark(small=44, gpu=4096)
def mandelbrot(n):
    height, width = shape = n - 3, n
    left, top, spacing, limit = np.float32(-2), np.float32(-1.25), np.float32(2.5 / n), 256
    i, j = sample(height, 256), sample(width, 256)
    c = left + np.float32(j) * spacing + 1j * (top + np.float32(i[:, None]) * spacing)
    z, steps = np.zeros_like(c), zeros(c.shape, np.int32)
    for _ in range(limit):
        inside = z.real**2 + z.imag**2 <= 4
        steps += inside
        z = np.where(inside, z * z + c, z)
    arguments = {"left": left, "top": top, "spacing": spacing, "limit": limit}
    arguments["out"] = zeros(shape, np.int32)
    sizes, expected = {"height": height, "width": width}, {"out": Sample((i, j), steps)}
    return Problem(*covering(shape, (32, 8)), arguments, sizes, expected, outliers=0.01)


@benchmark(small=(5, 600), gpu=(8192, 8000))
def row_prefix_sums(shape):
    image = floats(shape)
    arguments, expected = {"image": image, "out": zeros(shape)}, {"out": np.cumsum(image, axis=1)}
    return Problem(len(image), 256, arguments, {"width": shape[1]}, expected, 1e-4)


@benchmark(small=300, gpu=1 << 19)
def mri_q(n):
    samples, i = min(n // 8, 768), sample(n, 1024)
    voxels, frequencies = floats((n, 3), -0.5, 0.5), floats((samples, 3), -32, 32, seed=1)
    magnitudes = floats(samples, seed=2)
    q = np.exp(2j * np.pi * (np.float64(voxels[i]) @ frequencies.T)) @ magnitudes
    arguments = {"voxels": voxels, "frequencies": frequencies, "magnitudes": magnitudes}
    arguments |= {"real": zeros(n), "imaginary": zeros(n)}
    sizes = {"n": n, "samples": samples}
    expected = {"real": Sample((i,), q.real), "imaginary": Sample((i,), q.imag)}
    return Problem(*covering(n, 256), arguments, sizes, expected, 1e-5, scale=samples)
