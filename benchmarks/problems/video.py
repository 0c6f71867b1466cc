"""Steps of a video encoder: removing noise, finding motion, and transforming tiles."""

import numpy as np
from harness.data import covering, integers, sample, zeros
from harness.problem import Problem, Sample, benchmark
from numpy.lib.stride_tricks import sliding_window_view


def frame(shape, seed=0):
    """Returns a grey picture of smooth waves with noise."""
    waves = np.outer(*(np.float32(np.sin(np.arange(n) / 23)) for n in shape))
    return np.uint8(108 + 100 * waves) + integers(shape, 0, 40, seed, np.uint8)


@benchmark(small=(21, 45), gpu=(1080, 1920))
def median_filter(shape):
    height, width = shape
    image, i = frame(shape), sample(height, 64)
    windows = sliding_window_view(np.pad(image, 2, "edge"), (5, 5))[i]
    arguments = {"image": image, "out": zeros(shape, np.uint8)}
    expected = {"out": Sample((i,), np.median(windows, axis=(2, 3)))}
    sizes = {"height": height, "width": width}
    return Problem(*covering(shape, (32, 8)), arguments, sizes, expected)


@benchmark(small=(48, 64), gpu=(2160, 3840))
def motion_search(shape):
    """The second frame is the first one moved by a few pixels, with more noise."""
    height, width = shape
    tile, reach = 16, 8
    rows, columns = height // tile, width // tile
    previous = frame(shape)
    current = np.roll(previous, (3, -5), (0, 1)) + integers(shape, 0, 8, 1, np.uint8)
    i, j = sample(rows, 16), sample(columns, 16)
    windows = sliding_window_view(np.pad(previous, reach, "edge"), (tile, tile))
    best = zeros((len(i), len(j), 2), np.int32)
    for a, top in enumerate(i * tile):
        for b, left in enumerate(j * tile):
            wanted = np.int32(current[top : top + tile, left : left + tile])
            candidates = windows[top : top + 2 * reach, left : left + 2 * reach]
            costs = np.abs(candidates - wanted).sum((2, 3))
            best[a, b] = np.unravel_index(costs.argmin(), costs.shape)
    arguments = {"current": current, "previous": previous}
    arguments["vectors"] = zeros((rows, columns, 2), np.int32)
    expected = {"vectors": Sample((i, j), best - reach)}
    sizes = {"height": height, "width": width}
    return Problem((columns, rows), (tile, tile), arguments, sizes, expected)


@benchmark(small=(24, 64), gpu=(4320, 7680))
def tile_dct(shape):
    """The frame is a whole number of blocks. A value halfway between two steps may take either."""
    height, width = shape
    image, k = frame(shape), np.arange(8)
    basis = np.cos(np.outer(k, 2 * k + 1) * np.pi / 16) / 2
    basis[0] /= np.sqrt(2)
    steps = 5.0 + 2 * np.add.outer(k, k)
    i = (8 * sample(height // 8, 16)[:, None] + k).ravel()
    tiles = (image[i] - 128.0).reshape(-1, 8, width // 8, 8).swapaxes(1, 2)
    levels = np.rint(basis @ tiles @ basis.T / steps).swapaxes(1, 2).reshape(-1, width)
    arguments = {"image": image, "basis": np.float32(basis), "steps": np.float32(steps)}
    arguments["out"] = zeros(shape, np.int32)
    expected = {"out": Sample((i,), levels)}
    return Problem(*covering(shape, (32, 8)), arguments, {"width": width}, expected, outliers=0.003)
