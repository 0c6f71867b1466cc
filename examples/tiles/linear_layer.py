"""A matrix product on tensor cores, with a bias and an activation in the same kernel."""

import math

import numpy as np

import fencepost as fp

ROWS, COLUMNS, DEPTH = 128, 256, 64


def gelu(x):
    return 0.5 * x * (1 + math.erf(x * 0.7071067811865476))


@fp.kernel
def linear(x, weights, bias, out):
    """Each block computes one tile of `gelu(x @ weights + bias)`."""
    i, j = ROWS * fp.block_idx.y, COLUMNS * fp.block_idx.x
    total = fp.tile.zeros((ROWS, COLUMNS), np.float32)
    for k in range(0, len(weights), DEPTH):
        left = fp.tile.load(x, (i, k), (ROWS, DEPTH))
        total += left @ fp.tile.load(weights, (k, j), (DEPTH, COLUMNS))
    fp.tile.store(out, (i, j), fp.tile.map(gelu, total + fp.tile.load(bias, j, COLUMNS)))


def layer(x, weights, bias):
    out = fp.empty((len(x), len(bias)), x.dtype)
    linear[(math.ceil(len(bias) / COLUMNS), math.ceil(len(x) / ROWS)), 256](x, weights, bias, out)
    return out


def main(rows=100, depth=136, columns=264):
    rng = np.random.default_rng(0)
    shapes = (rows, depth), (depth, columns), columns
    x, weights, bias = (rng.normal(0, 0.3, shape).astype(fp.bfloat16) for shape in shapes)
    out = layer(*map(fp.asarray, (x, weights, bias))).numpy()
    expected = np.vectorize(gelu)(np.float64(x) @ np.float64(weights) + np.float64(bias))
    np.testing.assert_allclose(np.float64(out), expected, 2**-8, 1e-5)
    print(f"the layer's {out.size:,} outputs agree with float64")


if __name__ == "__main__":
    main()
