"""Gradients through shared memory, barriers and collectives, and of random kernels."""

import numpy as np
import pytest
import random_gradients
from gradient_support import RNG, taped
from support import thinned

import fencepost as fp

TILE = 4


@fp.kernel
def tiled_product(a, b, c):
    left, right = fp.shared((TILE, TILE), np.float64), fp.shared((TILE, TILE), np.float64)
    x, y, total = fp.thread_idx.x, fp.thread_idx.y, 0.0
    for start in range(0, a.shape[1], TILE):
        left[y, x], right[y, x] = a[fp.global_idx.y, start + x], b[start + y, fp.global_idx.x]
        fp.block.sync()
        for k in range(TILE):
            total += left[y, k] * right[k, x]
        fp.block.sync()
    c[fp.global_idx.y, fp.global_idx.x] = total


def test_a_tiled_product_of_any_size(each_kind_of_code):
    for inner in (4, 400):
        a, b, seed = (RNG(0).random(shape) for shape in ((8, inner), (inner, 12), (8, 12)))
        by_a, by_b, _ = taped(tiled_product[(3, 2), (TILE, TILE)], [a, b, seed], seed=seed)
        np.testing.assert_allclose(by_a, seed @ b.T, 1e-12)
        np.testing.assert_allclose(by_b, a.T @ seed, 1e-12)


@pytest.mark.compiles_once
def test_a_thread_may_return_between_barriers(device):
    @fp.kernel
    def halving(x, out):
        me, values, width = fp.thread_idx.x, fp.shared(64, np.float64), 32
        values[me] = x[me]
        fp.block.sync()
        while me < width:
            values[me] *= values[me + width]
            fp.block.sync()
            width //= 2
            if width == 0:
                out[0] = values[0]

    x = RNG(1).uniform(0.9, 1.1, 64)
    np.testing.assert_allclose(taped(halving[1, 64], [x, np.zeros(1)])[0], x.prod() / x, 1e-12)
    with fp.check():
        taped(halving[1, 64], [x, np.zeros(1)])


def test_masks_exclusive_scans_and_a_shared_maximum(device):
    @fp.kernel(max_threads=32)
    def mixed(x, out):
        me, peak = fp.thread_idx.x, fp.shared(1, np.float64)
        if me == 0:
            peak[0] = -np.inf
        fp.block.sync()
        fp.atomic.max(peak, 0, x[me], scope="block")
        fp.block.sync()
        if me % 2:
            before = fp.warp.scan(np.multiply, x[me], init=2.0, exclusive=True, mask=0xAAAAAAAA)
            out[me] = before + peak[0]

    x = RNG(2).uniform(0.5, 1.5, 32)
    expected, products = 16.0 * (x == x.max()), 2 * np.cumprod(x[1::2])[:-1]
    expected[1:-1:2] += np.cumsum(products[::-1])[::-1] / x[1:-1:2]
    np.testing.assert_allclose(taped(mixed[1, 32], [x, np.zeros(32)])[0], expected, 1e-12)


def test_a_grid_barrier_and_vector_accesses(device):
    @fp.kernel
    def phases(x, middle, out):
        i = fp.global_idx.x
        a, b = fp.load_vector(x, 2 * i, 2)
        fp.store_vector(middle, 2 * i, (a * b, b))
        fp.grid.sync()
        out[i] = middle[-2 - 2 * i] * middle[2 * i + 1]

    x = np.array([2.0, 3, 5, 7])
    found = taped(phases[2, 1], [x, np.zeros(4), np.zeros(2)])[0]
    assert found.tolist() == [3 * 7, 35 + 14, 21, 15 + 6]


@pytest.mark.compiles_once
@pytest.mark.parametrize("seed", thinned(range(18), 6))
def test_random_kernels_agree_with_dual_numbers(device, seed):
    random_gradients.check(seed, races=seed % 3 == 0 and device == "cpu")
