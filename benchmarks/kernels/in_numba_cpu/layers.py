"""Layers of neural networks for Numba on the CPU."""

from numba import njit, prange


@njit(parallel=True)
def nchw_to_nhwc(x, out):
    """On a CPU one writes nested loops, and has no flat index to split."""
    batch, channels, height, width = x.shape
    for n in prange(batch):
        for h in range(height):
            for w in range(width):
                for c in range(channels):
                    out[n, h, w, c] = x[n, c, h, w]
