"""The shortcuts of derived kernels: each gives the right gradient, and is taken only if it may."""

import numpy as np
import pytest
from gradient_support import RNG, agrees_with_duals, taped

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


MANY = 1 << 16
"""So many threads add to copies of a small array's adjoint."""


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("is_over", [True, False])
def test_blocks_add_to_copies_of_a_small_adjoint(device, dtype, is_over):
    """`table` has gaps and a negative stride, and `first` overlaps it."""

    @fp.kernel
    def look_up(table, first, keys, out):
        i = fp.index() if is_over else fp.global_idx.x
        out[i] = table[keys[i], 0] * table[keys[i], 1] + 3 * first[i % 3]

    def program(whole, out):
        launch = look_up.over(MANY) if is_over else look_up[MANY // 128, 128]
        launch(whole[::-2, 1:], whole[-1], fp.asarray(keys), out)

    whole, keys = RNG(6).random((40, 3)).astype(dtype), RNG(7).integers(0, 20, MANY)
    seed, expected = (RNG(8).random(MANY) / 64).astype(dtype), np.zeros((40, 3))
    expected[::-2, 1:] = np.bincount(keys, seed)[:, None] * whole[::-2, :0:-1]
    expected[-1] += 3 * np.bincount(np.arange(MANY) % 3, seed)
    found = taped(program, [whole, seed], seed=seed)[0]
    np.testing.assert_allclose(found, expected, max(4 * np.finfo(dtype).eps, 1e-5))


def test_only_a_small_array_that_is_only_read_gets_copies():
    @fp.kernel
    def scale(factors, x, sums):
        i = fp.global_idx.x
        fp.atomic.add(sums, i % 4, factors[i % 4] * x[i], order="relaxed")

    names = "factors,x,sums"
    options = f"differentiate{{adjoints={names} small={names} axes=1}}"
    pipeline = scale.pipeline.insert_before("expand-gradients", options)
    compiled = scale.options(pipeline=pipeline).compile(*np.zeros((3, 4)), target="sm_90")
    ranks = {name: f"d_{name}.shape[1]" in str(compiled.layout) for name in names.split(",")}
    assert ranks == {"factors": True, "x": False, "sums": False}


@pytest.mark.parametrize(("width", "start"), [(4, 0), (4, 1), (2, 0), (6, 1), (3, 0)])
def test_adds_to_a_row_may_become_vectors_at_any_alignment(device, width, start):
    @fp.kernel
    def rows(table, keys, out):
        i, total = fp.global_idx.x, np.float32(0)
        for k in range(width):
            total += (k + 1) * table[keys[i], k]
        out[i] = total

    whole, keys = np.ones((9, 8), np.float32), RNG(9).integers(0, 9, 64)
    seed, expected = RNG(10).random(64, np.float32), np.zeros((9, 8))
    expected[:, start : start + width] = np.outer(np.bincount(keys, seed), 1 + np.arange(width))

    def program(whole, out):
        rows[2, 32](whole[:, start : start + width], fp.asarray(keys), out)

    np.testing.assert_allclose(taped(program, [whole, seed], seed=seed)[0], expected, 1e-5)


def test_a_loop_that_only_sums_is_reversed_without_checkpoints(device):
    def wander(x, out):
        at, before, total = 1, 0, 0.0
        for step in range(40, 3, -3):
            at, before = (5 * at + before + step) % len(x), at
            total += x[at] * x[before] * step
            if at == 2:
                break
        while at:
            at -= 1
            total += x[at] ** 3
        out[0] = total

    agrees_with_duals(wander, RNG(11).random(13), [0])
    assert "kernel.alloc" not in derived_ir(fp.kernel(wander), (1, 1), np.ones(13), np.ones(1))


@pytest.mark.parametrize("length", [0, 50])
def test_a_loop_sums_the_adjoint_of_a_fixed_element_in_a_register(device, length):
    """A loop of no iterations must not touch the element, which then does not exist."""

    @fp.kernel
    def spread(x, centre, out):
        i, total = fp.global_idx.x, 0.0
        for k in range(len(x)):
            total += (x[k] - centre[i // 2]) ** 2
        out[i] = total

    x, centre, seed = RNG(12).random(length), RNG(13).random(length and 2), RNG(14).random(4)
    expected = 2 * (length * centre - x.sum()) * seed.reshape(2, 2).sum(1)[: len(centre)]
    np.testing.assert_allclose(
        taped(spread[2, 2], [x, centre, seed], seed=seed)[1], expected, 1e-12
    )
