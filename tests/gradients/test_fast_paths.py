"""The shortcuts of derived kernels: each gives the right gradient, and is taken only if it may."""

import numpy as np
import pytest
from gradient_support import RNG, taped

import fencepost as fp

WIDTH = 32


def derived_ir(kernel, launch, *arrays):
    names = list(kernel.__wrapped__.__code__.co_varnames[: len(arrays)])
    compiled = fp.vjp(kernel)[launch].compile(*arrays, adjoints=names, target="sm_90")
    return compiled.stage("differentiate").ir


@fp.kernel
def squared_sums(x, w, out):
    """The forward sweep has to run too, since the last line needs `total`."""
    me, tile, total = fp.thread_idx.x, fp.shared((WIDTH, 3), np.float64), 0.0
    for start in range(0, len(x), WIDTH):
        for k in range(3):
            tile[me, k] = 2 * x[start + me, k]
        fp.block.sync()
        for j in range(WIDTH):
            total += tile[j, 0] * tile[j, 1] * w[me] + tile[j, 2] ** 2
        fp.block.sync()
    out[me] = total * total


def test_a_tile_that_each_iteration_fills_is_not_saved(each_kind_of_code):
    x, w, seed = RNG(0).random((2 * WIDTH, 3)), RNG(1).random(WIDTH), RNG(2).random(WIDTH)
    products = 4 * x[:, 0] @ x[:, 1]
    by_total = 2 * (products * w + 4 * x[:, 2] @ x[:, 2]) * seed
    by_x, by_w, _ = taped(squared_sums[1, WIDTH], [x, w, seed], seed=seed)
    expected = 4 * x[:, [1, 0, 2]] * [by_total @ w, by_total @ w, 2 * by_total.sum()]
    np.testing.assert_allclose(by_x, expected, 1e-12)
    np.testing.assert_allclose(by_w, by_total * products, 1e-12)
    ir = derived_ir(squared_sums, (1, WIDTH), x, w, seed)
    assert "scratch" not in ir and ir.count("kernel.alloc") == 2
    with fp.check():
        taped(squared_sums[1, WIDTH], [x, w, seed], seed=seed)


@pytest.mark.parametrize("kind", ["a moving index", "a condition", "an earlier read"])
def test_a_tile_that_keeps_older_values_is_saved(device, kind):
    @fp.kernel
    def older(x, out):
        me, tile, total = fp.thread_idx.x, fp.shared(4, np.float64), 0.0
        for step in range(len(x)):
            if kind == "an earlier read":
                total += tile[me] ** 2 if step else 0.0
            if kind != "a condition" or step != 2:
                tile[me + 2 * (step % 2 if kind == "a moving index" else 0)] = x[step, me]
            fp.block.sync()
            if kind == "a condition":
                total += tile[1 - me] ** 2
            elif kind == "a moving index" and step:
                total += tile[1 - me + 2 * (1 - step % 2)] ** 2
            fp.block.sync()
        out[me] = total

    x, reads = RNG(3).random((4, 2)), [1, 2, 0, 1] if kind == "a condition" else [1, 1, 1, 0]
    found = taped(older[1, 2], [x, np.zeros(2)])[0]
    np.testing.assert_allclose(found, 2 * x * np.array(reads)[:, None], 1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("threads", [32, 45])
def test_a_warp_sums_several_adjoints_together(each_kind_of_code, dtype, threads):
    @fp.kernel
    def layer(w, rows, x, out):
        """In the last line the lanes differ, though nothing in its index shows that."""
        i, total = fp.global_idx.x, x[0] * 0
        for k in range(12):
            total += w[k] * x[i] * (k + 1)
        row, third = rows[fp.block_idx.x], fp.local(1, np.int64)
        third[0] = i % 3
        out[i] = total + (row[0] + 2 * row[2] + 3 * row[4]) * x[i] + w[third[0]]

    count = 2 * threads
    w, rows, x, seed = (RNG(4).random(n).astype(dtype) for n in (12, (2, 5), count, count))
    by_w, by_rows, *_ = taped(layer[2, threads], [w, rows, x, seed], seed=seed)
    expected = x @ seed * np.arange(1, 13) + np.bincount(np.arange(count) % 3, seed, 12)
    tolerance = 100 * np.finfo(dtype).eps
    np.testing.assert_allclose(by_w, expected, tolerance)
    by_block = (x * seed).reshape(2, -1).sum(1)
    np.testing.assert_allclose(by_rows, np.outer(by_block, [1, 0, 2, 0, 3]), tolerance)


@pytest.mark.parametrize("is_own", [True, False])
def test_only_a_true_grid_stride_loop_does_without_atomics(each_kind_of_code, is_own):
    @fp.kernel
    def strided(x, out):
        total, step = 0.0, fp.global_dim.x if is_own else fp.block_dim.x
        for i in range(fp.global_idx.x, len(x), step):
            total += x[i] ** 2
        out[fp.global_idx.x] = total

    x, out = RNG(5).random(1000), np.zeros(8)
    readers = 1 if is_own else 1 + (np.arange(1000) >= 4)
    np.testing.assert_allclose(taped(strided[2, 4], [x, out])[0], 2 * x * readers, 1e-12)
    assert ("atomic" not in derived_ir(strided, (2, 4), x, out)) == is_own
