"""Two matrix products: in tiles of shared memory, and on tensor cores."""

import numpy as np

import fencepost as fp

TILE = 16


@fp.kernel(max_threads=TILE * TILE)
def tiled(a, b, c):
    """A block computes one tile of `c`, a thread one element. Any sizes will do."""
    left, right = fp.shared((TILE, TILE), a.dtype), fp.shared((TILE, TILE), b.dtype)
    x, y, column, row = fp.thread_idx.x, fp.thread_idx.y, fp.global_idx.x, fp.global_idx.y
    total = c.dtype.type(0)
    for start in range(0, len(b), TILE):
        left[y, x] = a[row, start + x] if row < len(a) and start + x < len(b) else 0
        right[y, x] = b[start + y, column] if start + y < len(b) and column < b.shape[1] else 0
        fp.block.sync()
        for k in range(TILE):
            total += left[y, k] * right[k, x]
        fp.block.sync()
    if row < len(c) and column < c.shape[1]:
        c[row, column] = total


@fp.kernel(max_threads=32)
def on_tensor_cores(a, b, c):
    """A warp computes 16 by 8 elements of `c`. The sizes are multiples of 16."""
    row, column = 16 * fp.block_idx.y, 8 * fp.block_idx.x
    tile = (np.float32(0),) * 4
    for k in range(0, len(b), 16):
        tile = fp.warp.mma(a[row : row + 16, k : k + 16], b[k : k + 16, column : column + 8], tile)
    fp.warp.store_tile(c[row : row + 16, column : column + 8], tile)


def main():
    rng = np.random.default_rng(0)
    a, b = rng.random((50, 70), np.float32), rng.random((70, 40), np.float32)
    c = fp.empty((50, 40), np.float32)
    tiled[(3, 4), (TILE, TILE)](fp.asarray(a), fp.asarray(b), c)
    np.testing.assert_allclose(c.numpy(), a @ b, rtol=1e-5)

    a, b = a[:48, :64].astype(np.float16), b[:64, :32].astype(np.float16)
    c = fp.empty((48, 32), np.float32)
    on_tensor_cores[(32 // 8, 48 // 16), 32](fp.asarray(a), fp.asarray(b), c)
    np.testing.assert_allclose(c.numpy(), a.astype(np.float32) @ b.astype(np.float32), rtol=1e-5)
    print(f"Both products on {c.device} match NumPy's.")


if __name__ == "__main__":
    main()
