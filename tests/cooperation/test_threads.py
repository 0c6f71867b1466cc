"""Thread indices, shared arrays and the block barrier."""

import numpy as np
import pytest
from support import example

import fencepost as fp

pytestmark = pytest.mark.usefixtures("device")


def test_each_thread_sees_its_own_coordinates():
    @fp.kernel
    def where(out):
        cell = out[fp.global_idx.z, fp.global_idx.y, fp.global_idx.x]
        for k, each in enumerate(
            (fp.thread_idx, fp.block_idx, fp.block_dim, fp.grid_dim, fp.global_dim)
        ):
            cell[k, 0], cell[k, 1], cell[k, 2] = each.x, each.y, each.z

    grid, block = (3, 2, 4), (5, 3, 2)
    out = fp.full((8, 6, 15, 5, 3), -1, np.int32)
    where[grid, block](out)
    found = out.numpy()
    position = np.stack(np.indices((8, 6, 15))[::-1], axis=-1)
    np.testing.assert_array_equal(found[..., 0, :], position % block)
    np.testing.assert_array_equal(found[..., 1, :], position // block)
    assert (found[..., 2:, :] == [block, grid, (15, 6, 8)]).all()


def test_global_index_passes_32_bits():
    @fp.kernel
    def index(out):
        if fp.block_idx.x == 5_000_000 and fp.thread_idx.x == 3:
            out[0] = fp.global_idx.x

    out = fp.zeros(1, np.int64)
    index[5_000_001, 512](out)
    assert out.item() == 2_560_000_003


@pytest.mark.parametrize("size", [0, 1, 255, 100_003])
def test_histogram_matches_bincount(size):
    data = np.random.default_rng(size).integers(0, 256, size, np.uint8)
    counts = fp.zeros(256, np.int32)
    example("histogram")["histogram"][37, 256](fp.asarray(data), counts)
    np.testing.assert_array_equal(counts.numpy(), np.bincount(data, minlength=256))


@pytest.mark.parametrize("checked", [True, False])
def test_tiled_transpose(checked):
    @fp.kernel(checked=checked)
    def transpose(a, out):
        tile = fp.shared((16, 17), a.dtype)
        x, y = fp.thread_idx.x, fp.thread_idx.y
        if fp.global_idx.y < a.shape[0] and fp.global_idx.x < a.shape[1]:
            tile[y, x] = a[fp.global_idx.y, fp.global_idx.x]
        fp.block.sync()
        row, column = fp.block_idx.x * 16 + y, fp.block_idx.y * 16 + x
        if row < out.shape[0] and column < out.shape[1]:
            out[row, column] = tile[x, y]

    a = np.random.default_rng(0).random((37, 53), np.float32)
    out = fp.empty((53, 37), np.float32)
    transpose[(4, 3), (16, 16)](fp.asarray(a), out)
    np.testing.assert_array_equal(out.numpy(), a.T)


def block_sum(value):
    scratch = fp.shared(128, np.int64)
    scratch[fp.thread_idx.x] = value
    half = 64
    while half > 0:
        fp.block.sync()
        if fp.thread_idx.x < half:
            scratch[fp.thread_idx.x] += scratch[fp.thread_idx.x + half]
        half //= 2
    fp.block.sync()
    return scratch[0]


def test_barrier_in_a_loop_in_a_helper():
    @fp.kernel
    def sums(a, out):
        x = a[fp.global_idx.x]
        out[fp.global_idx.x] = block_sum(x) - block_sum(x * x)

    a = np.random.default_rng(1).integers(-99, 99, (5, 128))
    out = fp.empty(a.size, np.int64)
    sums[5, 128](fp.asarray(a.ravel()), out)
    np.testing.assert_array_equal(out.numpy(), np.repeat((a - a * a).sum(axis=1), 128))


def test_each_call_of_a_helper_makes_its_own_array():
    def filled(value):
        array = fp.shared(4, np.int32)
        array[0] = value
        return array

    @fp.kernel
    def both(out):
        first, second = filled(1), filled(2)
        out[0], out[1] = first[0], second[0]

    out = fp.zeros(2, np.int32)
    both[1, 1](out)
    assert out.numpy().tolist() == [1, 2]


def test_threads_that_returned_count_as_arrived():
    @fp.kernel
    def meet(out):
        seen = fp.shared(128, np.int32)
        i = fp.thread_idx.x
        if i % 4 == 3:
            return
        if i % 2:
            seen[i] = -i
        else:
            seen[i] = i
        fp.block.sync()
        out[fp.block_idx.x, i] = seen[(i + 36) % 128]

    out = fp.zeros((3, 128), np.int32)
    meet[3, 128](out)
    source = (np.arange(128) + 36) % 128
    expected = np.where(source % 4 == 3, 0, np.where(source % 2, -source, source))
    np.testing.assert_array_equal(out.numpy(), np.tile(expected, (3, 1)))


def test_shared_memory_may_fill_the_limit():
    @fp.kernel
    def reverse(a):
        everything = fp.shared(12 * 1024, np.int32)
        for i in range(fp.thread_idx.x, len(a), fp.block_dim.x):
            everything[i] = a[i]
        fp.block.sync()
        for i in range(fp.thread_idx.x, len(a), fp.block_dim.x):
            a[i] = everything[-1 - i]

    a = fp.asarray(np.arange(12 * 1024, dtype=np.int32))
    reverse[1, 1024](a)
    np.testing.assert_array_equal(a.numpy(), np.arange(12 * 1024)[::-1])


def test_local_arrays_survive_a_barrier():
    @fp.kernel
    def keep(out, picks):
        own = fp.local((3, 5), np.float64)
        for i in range(3):
            for j in range(5):
                own[i, j] = fp.thread_idx.x * 100 + i * 10 + j
        fp.block.sync()
        out[fp.thread_idx.x] = own[picks[0], picks[1]]

    out = fp.empty(70)
    keep[1, 70](out, fp.asarray([2, -2]))
    np.testing.assert_array_equal(out.numpy(), np.arange(70) * 100 + 23)


def test_shared_buffers_can_be_swapped():
    @fp.kernel
    def prefix_sums(a):
        now, then = fp.shared(64, np.int64), fp.shared(64, np.int64)
        i = fp.thread_idx.x
        now[i] = a[i]
        for step in range(6):
            fp.block.sync()
            then[i] = now[i] + (now[i - 2**step] if i >= 2**step else 0)
            now, then = then, now
        a[i] = now[i]

    a = fp.asarray(np.arange(64) ** 2)
    prefix_sums[1, 64](a)
    np.testing.assert_array_equal(a.numpy(), np.cumsum(np.arange(64) ** 2))
